"""Searches, filters, joins and scans."""

import json
import sqlite3

import numpy as np
import pytest
from sql_support import column, connect, filled, nearest, search, statistics, vectors

ROWS = vectors(8000)
QUERIES = vectors(400, seed=2)
Q = QUERIES[0]


@pytest.fixture(scope="module")
def db():
    db = filled(ROWS)
    db.execute("create table docs(id integer primary key, tag)")
    db.executemany("insert into docs values (?, ?)", [(i, i % 20) for i in range(len(ROWS))])
    db.execute("create index by_tag on docs(tag)")
    return db


def recall(db, sql, k=10, among=None, queries=QUERIES):
    found = 0
    for query in queries:
        ids = column(db, sql, query)
        assert len(ids) == len(set(ids)) == k
        assert among is None or set(ids) <= set(among)
        found += len(set(ids) & set(nearest(ROWS, query, k, among)))
    return found / (k * len(queries))


def confirm(db, sql):
    """Ask the thousand queries after which the promise has an upper bound."""
    for query in vectors(1000, 99):
        column(db, sql, query)


def test_targets_are_met(db):
    sql = "select rowid from v where embedding match ? and k = 10"
    assert recall(db, sql) >= 0.94
    confirm(db, sql + " and recall = 0.8")
    low = recall(db, sql + " and recall = 0.8", queries=vectors(3000, 3))
    assert 0.79 <= low < 0.9
    assert recall(db, sql + " and recall = 0.8 and confidence = 0.95") > low + 0.03
    assert recall(db, sql + " and recall = 1") == 1


def test_the_table_has_a_target_of_its_own():
    db = filled(ROWS, options=", recall=0.8")
    sql = "select rowid from v where embedding match ? and k = 10"
    confirm(db, sql)
    assert 0.79 <= recall(db, sql, queries=vectors(3000, 3)) <= 0.83
    report = statistics(db)
    assert report["recall_target"] == pytest.approx(0.8)
    assert (report["rows"], report["queries"]) == (len(ROWS), 4000)


@pytest.mark.parametrize(
    ("condition", "among"),
    [
        ("rowid in (select id from docs where tag = 3)", range(3, 8000, 20)),
        ("rowid between 100 and 2099.5", range(100, 2100)),
        ("rowid > 4000 and rowid in (select id from docs where tag = 0)", range(4020, 8000, 20)),
    ],
)
def test_filters_meet_the_target(db, condition, among):
    sql = f"select rowid from v where embedding match ? and k = 10 and {condition}"
    assert recall(db, sql, among=among) >= 0.94


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("rowid in (select 7)", [7]),
        ("rowid between 7.0 and 7", [7]),
        ("rowid in (7, '8', 9.5, null, 'x', 7, -3)", [7, 8]),
        ("rowid in (1, 2, 3) and rowid in (2, 3, 4)", [2, 3]),
        ("rowid in (select 1 where 0)", []),
        ("rowid > 5 and rowid < 6", []),
    ],
)
def test_a_filter_with_few_rows_gives_them_all(db, condition, ids):
    sql = f"select rowid from v where embedding match ? and k = 10 and {condition}"
    assert sorted(column(db, sql, Q)) == ids


@pytest.mark.parametrize("k", [1, 10, 25, 100])
@pytest.mark.parametrize("source", ["v", "v join docs on id = v.rowid"])
def test_limit_stands_in_for_k(db, source, k):
    sql = f"select v.rowid from {source} where embedding match ? order by distance limit {k}"
    assert recall(db, sql, k) >= 0.94


def test_limit_counts_rows_after_other_conditions(db):
    sql = """select id from v cross join docs on id = v.rowid
             where embedding match ? and tag = 3 order by distance limit 10"""
    assert recall(db, sql, among=range(3, 8000, 20)) >= 0.94


def test_rows_come_in_order_and_none_is_lost_without_one(db):
    sql = "select distance from v where embedding match ? and recall = 0.7"
    ordered = column(db, sql + " order by distance limit 700", Q)
    assert len(ordered) == 700
    assert ordered == sorted(ordered)
    assert len(column(db, sql, Q)) == len(ROWS)


def test_offset_and_a_bound_on_distance(db):
    sql = "select rowid from v where embedding match ? and recall = 1"
    assert column(db, sql + " order by distance limit 5 offset 20", Q) == nearest(ROWS, Q, 25)[20:]
    inside = np.flatnonzero(np.linalg.norm(ROWS - Q, axis=1) < 2.5).tolist()
    assert len(inside) > 10
    assert sorted(column(db, sql + " and distance < 2.5", Q)) == inside
    assert sorted(column(db, sql + " and distance < 2.5 order by distance", Q)) == inside


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize(("rows", "index"), [(60, "IVF,APS"), (3000, "IVF,APS"), (3000, "IVF,SQ8")])
def test_a_bound_on_distance_holds_at_its_edge(metric, rows, index):
    db = filled(ROWS[:rows], options=f", metric={metric}, index='{index}'")
    sql = "select rowid, distance from v where embedding match ? and rowid > 5"
    ranked = db.execute(sql + " and k = 1e9", [Q]).fetchall()
    exact = " and recall = 1" * (index == "IVF,APS")
    for edge in [-1e300, *(distance for _, distance in ranked[:40]), 1e300]:
        for operator, inside in [("<", edge.__gt__), ("<=", edge.__ge__)]:
            found = db.execute(f"{sql}{exact} and distance {operator} ?", [Q, edge]).fetchall()
            wanted = [row for row in ranked if inside(row[1])]
            if exact:
                assert sorted(found) == sorted(wanted)
            else:
                assert {row[0] for row in found} <= {row[0] for row in wanted}
                assert len(found) >= len(wanted) // 2


def test_a_bound_on_distance_meets_the_target(db):
    queries = vectors(500, seed=3)
    wanted = sum(np.count_nonzero(np.linalg.norm(ROWS - query, axis=1) < 2) for query in queries)
    sql = "select count(*) from v where embedding match ? and distance < 2 and recall = 0.9"
    assert 0.89 <= sum(column(db, sql, query)[0] for query in queries) / wanted < 1


@pytest.mark.parametrize("source", ["v join docs", "docs join v", "v cross join docs"])
def test_a_join_gives_the_same_rows_in_any_order(db, source):
    sql = f"""select id from {source} on id = v.rowid where embedding match ? and k = 100
              and recall = 1 and tag = 3 order by distance"""
    assert column(db, sql, Q) == [i for i in nearest(ROWS, Q, 100) if i % 20 == 3]


def test_without_k_a_join_gives_the_distance_of_any_row(db):
    sql = """select distance from docs left join v on v.rowid = id and embedding match ?
             where id < 3"""
    assert column(db, sql, Q) == pytest.approx(np.linalg.norm(ROWS[:3] - Q, axis=1))


def test_a_join_searches_for_each_row(db):
    pairs = db.execute("""select a.rowid, b.rowid from v b, v a where a.rowid < 3
                          and b.embedding match a.embedding and b.k = 2 and b.recall = 1""")
    assert list(pairs) == [(i, j) for i in range(3) for j in nearest(ROWS, ROWS[i], 2)]


@pytest.mark.parametrize("operator", ["=", "<", "<=", ">", ">="])
def test_scans_compare_rowids_as_a_plain_table_does(operator):
    db = filled([])
    db.execute("create table plain(embedding)")
    ids = [-(2**63), -1, 0, 2, 3, 2**53 + 1, 2**63 - 1]
    for table in ["v", "plain"]:
        sql = f"insert into {table}(rowid, embedding) values (?, ?)"
        db.executemany(sql, zip(ids, ROWS, strict=False))
    for value in [*ids, 2.5, -0.5, 2.0**53, 1e30, -1e30, "2", "x", b"x", None]:
        where = f"where rowid {operator} ? order by rowid desc"
        rows = db.execute(f"select rowid, embedding from plain {where}", [value]).fetchall()
        assert db.execute(f"select rowid, embedding from v {where}", [value]).fetchall() == rows
        where = where.replace("where", "where embedding match ? and k = 9 and")
        assert column(db, f"select rowid from v {where}", Q, value) == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("metric", "distances"),
    [("l2", [2, 3, 5]), ("cosine", [0, 1, 1]), ("ip", [-15, 0, 0])],
)
def test_distances_and_json(metric, distances):
    db = connect()
    db.execute(f"create virtual table v using faiss_aps(dim=2, metric={metric})")
    db.execute("insert into v values ('[5, 0]'), (' [0.0, 0e0] '), ('[0, 4]')")
    sql = "select distance from v where embedding match '[3, 0]' and k = 5"
    assert column(db, sql) == pytest.approx(distances)
    assert column(db, "select faiss_aps_json(embedding) from v") == ["[5,0]", "[0,0]", "[0,4]"]


def test_json_gives_the_same_floats_back(db):
    text = column(db, "select faiss_aps_json(embedding) from v where rowid = 5")[0]
    assert np.array_equal(np.array(json.loads(text), np.float32), ROWS[5])
    assert search(db, text, 1) == [5]


def test_nothing_to_find(db):
    assert search(db, None) == search(db, Q, 0) == search(filled([]), Q) == []


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("embedding match ?1 and k = -1", 'k is "-1"'),
        ("embedding match ?1 and k = 1.5", "whole number"),
        ("embedding match ?1 and recall = 95", "0.95"),
        ("embedding match ?1 and recall = 'high'", "must be a number"),
        ("embedding match ?1 and confidence = 1", "confidence 1"),
        ("embedding match ?1 and query_label = null", "must be text or a whole number"),
        ("embedding match ?1 and query_label = 'a' || char(0) || 'b'", "NUL"),
        ("query_label = 'a' and ?1 not null", "MATCH"),
        ("embedding match substr(?1, 5)", "28 bytes"),
        ("k = 10 and ?1 not null", "MATCH"),
    ],
)
def test_bad_searches_name_the_cause(db, condition, words):
    with pytest.raises(sqlite3.OperationalError, match=words):
        column(db, f"select rowid from v where {condition}", Q)


@pytest.mark.parametrize("index", ["IVF16,Flat", "IVF,SQ8", "IVF32,PQ4x4np,APS,Rerank"])
def test_other_indexes_are_saved_and_meet_the_target(tmp_path, index):
    filled(ROWS, tmp_path / "db", f", index='{index}', recall=0.9").close()
    db = connect(tmp_path / "db")
    assert recall(db, "select rowid from v where embedding match ? and k = 10") >= 0.89
    assert (statistics(db)["loads"], statistics(db)["builds"]) == (1, 0)
