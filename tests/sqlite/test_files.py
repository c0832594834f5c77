"""The database file as the only store: reopening, copies, damage and what stays in it."""

import gzip
import sqlite3
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from sql_support import (
    EXTENSION,
    assert_index_matches,
    column,
    connect,
    filled,
    insert,
    nearest,
    search,
    statistics,
    vectors,
)

ROWS = vectors(3000)
Q = vectors(1, seed=2)[0]
HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    """A table with a saved index, and changes since."""
    db = filled(ROWS[:2900], tmp_path / "db")
    insert(db, ROWS[2900:], first=2900)
    db.close()
    return tmp_path / "db"


def assert_loads(db, table="v"):
    assert search(db, Q, table=table) == nearest(ROWS, Q)
    report = statistics(db, *table.split("."))
    assert (report["rows"], report["loads"], report["builds"]) == (len(ROWS), 1, 0)


def shell(path, script):
    """Run the sqlite3 program."""
    command = ["sqlite3", "-bail", "-cmd", f'.load "{EXTENSION}"', path]
    return subprocess.run(command, input=script, capture_output=True, text=True)


def test_reopening_does_not_rebuild_or_write(path):
    before = path.read_bytes()
    assert_loads(connect(path))
    db = connect(f"file:{path}?mode=ro", uri=True)
    assert_loads(db)
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        db.execute("delete from v")
    assert path.read_bytes() == before
    assert [file.name for file in path.parent.iterdir()] == ["db"]


def test_vacuum_backup_and_attach(path):
    db, copy = connect(path), filled(ROWS[:5])
    assert len(search(copy, Q)) == 5
    db.execute("vacuum")
    assert_loads(db)
    db.backup(copy)
    assert_loads(copy)
    db.execute("vacuum into ?", [f"{path}2"])
    db.execute("attach ? as other", [f"{path}2"])
    db.execute("delete from main.v")
    assert_loads(db, "other.v")


def test_a_dump_restores(path):
    dump = shell(path, ".dump").stdout
    assert shell(f"{path}2", ".dbconfig defensive off\n" + dump).stderr == ""
    assert_loads(connect(f"{path}2"))


def test_defensive_mode_guards_our_tables_and_not_against_us(path):
    done = shell(
        path,
        """.dbconfig defensive on
        insert into v select embedding from v;
        alter table v rename to w;
        create virtual table v using faiss_aps(dim=2);
        drop table v;
        select faiss_aps_statistics('w') ->> 'rows', faiss_aps_statistics('w') ->> 'builds';
        delete from w_vectors;""",
    )
    assert done.stdout.endswith("6000|0\n")
    assert "w_vectors may not be modified" in done.stderr


def test_the_example_runs():
    done = shell(":memory:", (HERE.parent.parent / "examples" / "search.sql").read_text())
    assert done.stderr == ""
    assert done.stdout.startswith("cat|0.0")


def test_a_small_commit_writes_few_pages(path):
    db = connect(path)
    db.execute("pragma journal_mode = wal")
    db.execute("update v set embedding = ? where rowid = 7", [Q])
    assert Path(f"{path}-wal").stat().st_size < 6 * column(db, "pragma page_size")[0]


def test_the_log_stays_short():
    db = filled(ROWS)
    for _ in range(5):
        db.execute("update v set embedding = embedding")
    assert column(db, "select count(*) from v_log")[0] < 2 * len(ROWS)


@pytest.mark.parametrize("rows", [1, len(ROWS)])
def test_a_deleted_vector_leaves_the_file_at_once(tmp_path, rows):
    db = filled(ROWS[:rows], tmp_path / "db")
    db.execute("insert into v(command) values ('optimize')")
    db.execute("pragma secure_delete = on")
    db.execute("vacuum")
    assert ROWS[0].tobytes() in (tmp_path / "db").read_bytes()
    db.execute("delete from v where rowid = 0")
    assert ROWS[0].tobytes() not in (tmp_path / "db").read_bytes()


def test_a_deleted_vector_leaves_a_whole_saved_index_within_the_hour():
    rows = vectors(5000)
    db = filled(rows, options=", index='IVF16,PQ4x4np,Rerank'")

    def is_saved():
        return rows[9].tobytes() in b"".join(column(db, "select bytes from v_index"))

    db.execute("delete from v where rowid = 9")
    assert is_saved()
    db.execute("update v_state set erased_at = erased_at - 3600")
    db.execute("insert into v values (?)", [Q])
    assert not is_saved()


@pytest.mark.parametrize("damage", ["zeroblob(length(bytes))", "substr(bytes, 1, 999)", "x''"])
def test_a_damaged_saved_index_is_rebuilt(path, damage):
    db = connect(path)
    db.execute(f"update v_index set bytes = {damage}")
    assert_index_matches(db, "v", Q)
    assert statistics(db)["builds"] == 1
    db.execute("update v set embedding = embedding where rowid = 1")
    assert_loads(connect(path))


def test_a_damaged_row_is_named_and_can_be_replaced(path):
    db = connect(path)
    db.execute("update v_vectors set embedding = x'00' where id = 12")
    with pytest.raises(sqlite3.DatabaseError, match="damaged: in row 12"):
        search(db, Q)
    db.execute("replace into v(rowid, embedding) values (12, ?)", [ROWS[12]])
    assert_loads(db)


def test_a_later_schema_is_refused_and_can_be_dropped(path):
    db = connect(path)
    db.execute("update v_state set version = 2")
    for statement in ["select * from v", "insert into v values (zeroblob(32))"]:
        with pytest.raises(sqlite3.OperationalError, match="schema version 2"):
            db.execute(statement)
    db.execute("drop table v")
    assert column(db, "select name from sqlite_master") == []


def test_an_interrupt_stops_a_build():
    db = filled([])
    db.execute("begin")
    insert(db, vectors(60_000))
    over = threading.Event()

    def interrupt():  # One that comes between two statements is lost.
        while not over.wait(0.05):
            db.interrupt()

    sender = threading.Thread(target=interrupt)
    sender.start()
    try:
        with pytest.raises(sqlite3.OperationalError, match="interrupted"):
            for _ in range(1000):
                db.execute("insert into v(command) values ('rebuild')")
    finally:
        over.set()
        sender.join()
    assert search(db, Q) == []  # SQLite rolls back a write that is interrupted.


@pytest.mark.parametrize("table", ["flat", "coded"])
def test_the_database_of_schema_1_opens(tmp_path, table):
    """schema_1.sql made the file. Once version 1 is released, it must never be made again."""
    (tmp_path / "db").write_bytes(gzip.decompress((HERE / "schema_1.db.gz").read_bytes()))
    db = connect(tmp_path / "db")
    ids, blobs = zip(*db.execute(f"select rowid, embedding from {table}"), strict=True)
    rows = np.frombuffer(b"".join(blobs), np.float32).reshape(-1, 2)
    query = np.array([500.25, 7.125], np.float32)
    assert search(db, query, 3, table) == [ids[i] for i in nearest(rows, query, 3)]
    report = statistics(db, table)
    assert (report["rows"], report["loads"], report["builds"]) == (len(ids), 1, 0)
    assert report["unsaved_changes"] > 0
    assert report["recall_target"] == pytest.approx(0.9)
