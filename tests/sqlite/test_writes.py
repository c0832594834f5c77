"""Arguments, vectors, conflicts and names."""

import sqlite3

import numpy as np
import pytest
from sql_support import DIM, column, connect, filled, insert, search, statistics, vectors

ROWS = vectors(20)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "dim is missing"),
        ("dim=0", "1 to 16384"),
        ("dim=16385", "1 to 16384"),
        ("dim=8, dim=8", "twice"),
        ("embedding float[8]", "name=value"),
        ("dim=8, metrik=l2", "no option"),
        ("dim=8, metric=l1", "l2, cosine or ip"),
        ("dim=8, recall=95", "0.95"),
        ("dim=8, recall=nan", "0.95"),
        ("dim=8, index=IVF,APS", "quotes"),
        ("dim=8, index='HNSW32'", "must be IVF"),
        ("dim=8, index='IVF2000000000,APS'", "must be IVF"),
        ("dim=8, index='IVF,PQ3'", "multiple"),
        ("dim=8, index='IVF,APS,Rerank'", "nothing to re-rank"),
    ],
)
def test_bad_arguments_create_nothing(arguments, words):
    db = connect()
    with pytest.raises(sqlite3.OperationalError, match=words):
        db.execute(f"create virtual table v using faiss_aps({arguments})")
    assert column(db, "select name from sqlite_master") == []


def test_arguments_as_people_type_them():
    db = connect()
    db.execute("""create virtual table v using faiss_aps(
        DIM = 8, Metric = 'Cosine', index = "IVF64, Flat", recall = .9, threads=2)""")
    assert statistics(db)["index"] == "Maintain,IVF64,Flat,APS"


@pytest.mark.parametrize(
    ("vector", "words"),
    [
        (np.zeros(DIM), "float64"),
        (b"", "0 bytes"),
        (b"[1,2,3,4,5,6,7,8]", "pass it as text"),
        (np.array([0, 0, np.nan, 0, 0, 0, 0, 0], np.float32), "nan at position 2"),
        (np.full(DIM, 1e30, np.float32), "shorter than"),
        ("[1,2,3,4,5,6,7,1e300]", "position 7"),
        ("[1,2,3]", "3 numbers"),
        ("[[1,2,3,4,5,6,7,8]]", "array at position 0"),
        ("[1 2 3 4 5 6 7 8]", "not a JSON array"),
        ("[\N{MINUS SIGN}1]", "at byte 2"),
        ("[1e999]", "too large"),
        ("{}", "object"),
        (5, "the number 5"),
        (None, "NOT NULL"),
    ],
)
def test_a_bad_vector_undoes_its_whole_statement(vector, words):
    db = filled(ROWS[:1])
    db.execute("begin")
    with pytest.raises(sqlite3.DatabaseError, match=words):
        db.execute("insert into v values (?), (?)", [ROWS[1], vector])
    db.execute("commit")
    assert column(db, "select rowid from v") == search(db, ROWS[1]) == [0]


def test_the_longest_vectors_can_be_searched():
    rows = vectors(2000) * np.float32(1e16)
    assert search(filled(rows), rows[3], 1) == [3]


@pytest.mark.parametrize(
    "statement",
    [
        "insert into v(embedding, distance) values (?, 1)",
        "update v set k = 3 where ? not null",
        "update v set rowid = 'x' where ? not null",
        "insert into v(command) values (?)",
    ],
)
def test_only_rowid_and_embedding_can_be_written(statement):
    with pytest.raises(sqlite3.DatabaseError, match=r"only rowid|mismatch|'optimize'"):
        filled(ROWS).execute(statement, [ROWS[0]])


def test_rowids_are_given_and_reported_as_usual():
    db = filled([])
    assert db.execute("insert into v values (?)", [ROWS[0]]).lastrowid == 1
    insert(db, vectors(2000), first=500)  # Its commit saves the index.
    assert db.execute("delete from v where rowid between 1 and 502").rowcount == 4
    db.execute("insert into v(command) values ('optimize')")
    assert column(db, "select last_insert_rowid()") == [2499]
    assert db.execute("insert into v values (?)", [ROWS[0]]).lastrowid == 2500


def test_a_search_can_choose_the_rows_to_write():
    db = filled(ROWS)
    near = search(db, ROWS[0], 5)
    db.execute("update v set rowid = rowid + 100 where embedding match ? and k = 5", [ROWS[0]])
    assert search(db, ROWS[0], 5) == [i + 100 for i in near]
    db.execute("delete from v where embedding match ? and k = 5", [ROWS[0]])
    assert column(db, "select rowid from v") == sorted(set(range(20)) - set(near))


def test_triggers_keep_a_table_in_step():
    db = filled([])
    db.executescript("""create table docs(id integer primary key, vector);
        create trigger added after insert on docs begin
          insert into v(rowid, embedding) values (new.id, new.vector); end""")
    db.executemany("insert into docs values (?, ?)", enumerate(ROWS))
    assert search(db, ROWS[7], 1) == [7]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "name",
    ['a"; drop table kept; --', "it's", "$log", "%s%n", "k", "select", "表 ü", "a.b_log", " "],
)
def test_odd_names_stay_text(name):
    db = connect()
    db.execute("create table kept(x)")
    db.execute("attach ':memory:' as " + quoted(name))
    table = f"{quoted(name)}.{quoted(name)}"
    db.execute(f"create virtual table {table} using faiss_aps(dim={DIM})")
    insert(db, ROWS, table=table)
    assert statistics(db, name, name)["rows"] == statistics(db, name)["rows"] == len(ROWS)
    db.execute(f"alter table {table} rename to {quoted(name + '$index')}")
    assert search(db, ROWS[3], 1, quoted(name + "$index")) == [3]
    db.execute(f"drop table {quoted(name + '$index')}")
    assert column(db, f"select name from {quoted(name)}.sqlite_master") == []
    assert column(db, "select name from sqlite_master") == ["kept"]


def test_statistics_need_one_of_our_tables():
    db = connect()
    db.execute("create table other(command)")
    with pytest.raises(sqlite3.OperationalError, match="not a faiss_aps table"):
        statistics(db, "other")
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        statistics(db, "missing")


INDEXES = ["IVF,APS", "IVF,SQ8", "IVF,SQfp16", "IVF,PQ8x4np", "IVF,PQ4x4fs", "IVF,PQ4x4np,Rerank"]


@pytest.mark.parametrize("rows", [20, 4200])
@pytest.mark.parametrize("index", INDEXES)
def test_the_ends_of_the_rowids_are_found_saved_and_deleted(tmp_path, index, rows):
    ends = [-(2**63), -(2**63) + 1, -(2**32), -2, -1, 2**31, 2**53 + 1, 2**63 - 2, 2**63 - 1]
    db = filled(vectors(rows), tmp_path / "db", f", index='{index}'")
    db.executemany("insert into v(rowid, embedding) values (?, ?)", [(i, ROWS[0]) for i in ends])
    db.execute("insert into v(command) values ('optimize')")
    sql = "select rowid from v where embedding match ? and k = 10"
    for each in [db, connect(tmp_path / "db")]:
        assert sorted(column(each, sql, ROWS[0])) == sorted([0, *ends])
        for end in ends:
            side = "<=" if end < 0 else ">="
            wanted = [i for i in ends if (i <= end if end < 0 else i >= end)]
            assert sorted(column(each, f"{sql} and rowid {side} ?", ROWS[0], end)) == wanted
            assert column(each, f"{sql} and rowid in (select ?)", ROWS[0], end) == [end]
        found = column(each, f"{sql} and rowid between ? and ?", ROWS[0], ends[1], ends[-2])
        assert set(found) >= set(ends[1:-1])
    db.execute("delete from v where rowid not between 0 and 5000")
    assert not set(column(db, sql, ROWS[0])) & set(ends)
    assert statistics(db)["rows"] == rows


@pytest.mark.parametrize("scale", [1e-15, 1e16])
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("index", ["IVF,APS", "IVF,SQ8", "IVF,PQ8x4np,Rerank"])
def test_the_ends_of_the_values_are_found(index, metric, scale):
    rows = vectors(4200)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) / np.float32(scale)
    db = filled(rows, options=f", index='{index}', metric={metric}")
    sql = "select rowid from v where embedding match ? and k = 3"
    assert sum(i in column(db, sql, rows[i]) for i in range(50)) >= 47


@pytest.mark.parametrize("index", ["IVF,SQfp16", "IVF,PQ4x4np,Rerank(SQfp16)"])
def test_float16_refuses_what_it_cannot_hold_and_opens_what_is_stored(index):
    db = filled(vectors(4200), options=f", index='{index}'")
    large = np.full(DIM, 1e5, np.float32)
    with pytest.raises(sqlite3.OperationalError, match="100000 at position 0, and SQfp16"):
        db.execute("insert into v values (?)", [large])
    db.execute("update v_vectors set embedding = ? where id = 7", [large])
    db.execute("insert into v(command) values ('rebuild')")
    assert column(db, "select rowid from v where embedding match ? and k = 1", large) == [7]
