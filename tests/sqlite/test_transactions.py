"""Transactions, several connections and kills, against a plain table."""

import contextlib
import os
import random
import select
import signal
import sqlite3
import time

import pytest
from sql_support import (
    assert_index_matches,
    column,
    connect,
    filled,
    insert,
    search,
    statistics,
    vectors,
)

POOL = vectors(4000)
Q = vectors(1, seed=2)[0]
JOURNALS = ["wal", "delete"]


def twin_tables(path, journal):
    db = filled([], path)
    db.execute(f"pragma journal_mode = {journal}")
    db.execute("create table plain(embedding not null)")
    db.execute("create table pool(vector)")
    db.execute("begin")
    db.executemany("insert into pool(rowid, vector) values (?, ?)", enumerate(POOL))
    db.execute("commit")
    return db


def random_write(rng):
    conflict = rng.choice(["", "or replace", "or replace", "or ignore", "or fail"])
    first, shift = rng.randrange(3000), rng.randrange(-500, 500)
    rows = f"rowid between {first} and {first + rng.choice([0, 0, 5, 50, 1500])}"
    fresh = f"(select vector from pool where pool.rowid = abs({{0}}.rowid + {shift}) % 4000)"
    adding = f"insert {conflict} into {{0}}(rowid, embedding) select rowid + {shift}"
    return rng.choice(
        [
            f"{adding}, vector from pool where {rows}",
            f"{adding}, vector from pool where {rows}",
            f"{adding}, iif(rowid = {first + 4}, null, vector) from pool where {rows}",
            f"update {{0}} set embedding = {fresh} where {rows}",
            f"update {conflict} {{0}} set rowid = rowid + {shift} where rowid = {first}",
            f"delete from {{0}} where {rows} and rowid % 3",
        ]
    )


def outcome(db, sql):
    try:
        return db.execute(sql).rowcount
    except sqlite3.IntegrityError:
        return "refused"


def assert_same(db):
    rows = "select rowid, embedding from {} order by rowid"
    assert list(db.execute(rows.format("v"))) == list(db.execute(rows.format("plain")))
    assert_index_matches(db, "plain", Q)


@pytest.mark.parametrize("seed", range(4))
def test_random_transactions(tmp_path, seed):
    rng = random.Random(seed)
    path = tmp_path / "db"
    pair = [twin_tables(path, JOURNALS[seed % 2]), connect(path)]
    for _ in range(30):
        rng.shuffle(pair)
        if rng.random() < 0.15:
            pair[0].close()
            pair[0] = connect(path)
        db, other = pair
        db.execute("begin")
        depth = 0
        for _ in range(rng.randrange(12)):
            action = rng.random()
            if action < 0.15:
                depth += 1
                db.execute(f"savepoint s{depth}")
            elif action < 0.3 and depth:
                depth = rng.randint(1, depth)
                db.execute(f"rollback to s{depth}")
            elif action < 0.35 and depth:
                db.execute(f"release s{depth}")
                depth -= 1
            elif action < 0.38:
                db.execute("insert into v(command) values ('optimize')")
            else:
                sql = random_write(rng)
                assert outcome(db, sql.format("v")) == outcome(db, sql.format("plain")), sql
            if rng.random() < 0.4:
                assert_same(db if rng.random() < 0.8 else other)
        db.execute(rng.choice(["commit", "commit", "rollback"]))
        assert_same(rng.choice(pair))


def test_rollbacks_and_other_connections_cause_no_reload(tmp_path):
    filled(POOL[:3000], tmp_path / "db").close()
    db, other = connect(tmp_path / "db"), connect(tmp_path / "db")
    db.execute("begin")
    db.execute("delete from v where rowid = 5")
    assert search(db, POOL[5], 1) != [5]  # It loads inside the transaction.
    db.execute("rollback")
    insert(other, POOL[3000:3001], first=3000)  # This takes the same place in the log.
    assert search(db, POOL[5], 1) + search(db, POOL[3000], 1) == [5, 3000]
    insert(other, vectors(1100, seed=3), first=5000)
    assert statistics(other)["unsaved_changes"] == 0
    assert_index_matches(db, "v", Q)
    assert (statistics(db)["loads"], statistics(db)["builds"]) == (1, 0)


def test_insert_or_rollback_ends_the_transaction():
    db = filled(POOL[:2])
    db.execute("begin")
    db.execute("delete from v where rowid = 0")
    assert search(db, POOL[0]) == [1]
    with pytest.raises(sqlite3.IntegrityError, match=r"UNIQUE constraint failed: v\.rowid"):
        db.execute("insert or rollback into v(rowid, embedding) values (1, ?)", [Q])
    assert not db.in_transaction
    assert search(db, POOL[0]) == [0, 1]


def test_a_reader_keeps_its_snapshot(tmp_path):
    db = filled(POOL[:2000], tmp_path / "db")
    db.execute("pragma journal_mode = wal")
    reader = connect(tmp_path / "db")
    reader.execute("begin")
    assert column(reader, "select count(*) from v") == [2000]
    db.execute("delete from v")
    assert search(reader, POOL[9], 1) == [9]
    reader.execute("commit")
    assert search(reader, POOL[9]) == []


def test_a_busy_commit_can_be_tried_again(tmp_path):
    filled(POOL[:1], tmp_path / "db").close()
    db, reader = connect(tmp_path / "db", timeout=0), connect(tmp_path / "db")
    reader.execute("begin")
    assert search(reader, Q) == [0]
    db.execute("begin")
    insert(db, POOL[1:2000], first=1)
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        db.execute("commit")
    reader.execute("commit")
    db.execute("commit")
    assert search(reader, POOL[1500], 1) == [1500]


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("alter table v rename to w", "w"),
        ("savepoint s; alter table v rename to w; rollback to s", "v"),
        ("savepoint s; drop table v; rollback to s", "v"),
        ("create table t(x); alter table t add column y", "v"),
        (
            "alter table v rename to w; create virtual table v using faiss_aps(dim=2); "
            "insert into v values ('[1, 2]')",
            "w",
        ),
    ],
)
def test_the_schema_changes_in_a_writing_transaction(change, table):
    db = filled(POOL[:10])
    db.execute("begin")
    insert(db, POOL[10:2000], first=10)
    for statement in [*change.split(";"), "commit"]:
        db.execute(statement)
    assert search(db, POOL[1500], 1, table) == [1500]


def test_a_full_disk_loses_nothing(tmp_path):
    db = filled(POOL[:1500], tmp_path / "db")
    for spare in range(0, 60, 3):
        db.execute(f"pragma max_page_count = {column(db, 'pragma page_count')[0] + spare}")
        db.execute("begin")
        with contextlib.suppress(sqlite3.OperationalError):
            for vector in POOL[:1100]:
                db.execute("insert into v values (?)", [vector])
        if db.in_transaction:
            with contextlib.suppress(sqlite3.OperationalError):
                db.execute("commit")
        assert_index_matches(db, "v", Q)
    assert_index_matches(connect(tmp_path / "db"), "v", Q)


def write_until_killed(path, rng, pipe):
    db = connect(path)
    while True:
        db.execute("begin")
        for _ in range(3):
            sql = random_write(rng)
            for table in ["v", "plain"]:
                outcome(db, sql.format(table))
        number = column(db, "update commits set number = number + 1 returning number")[0]
        os.write(pipe, b"-")
        db.execute("commit")
        os.write(pipe, b" %d " % number)


@pytest.mark.parametrize("journal", JOURNALS)
def test_kills_lose_nothing_committed(tmp_path, journal):
    path = tmp_path / "db"
    with contextlib.closing(twin_tables(path, journal)) as db:
        db.execute("create table commits as select 0 as number")
    reported = 0
    for kill in range(50):
        rng = random.Random(kill)
        heard, pipe = os.pipe()
        if (child := os.fork()) == 0:
            try:
                write_until_killed(path, rng, pipe)
            finally:
                os._exit(1)
        os.close(pipe)
        select.select([heard], [], [])
        time.sleep(rng.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        with os.fdopen(heard) as said:
            reported = max([reported, *map(int, said.read().replace("-", "").split())])
        with contextlib.closing(connect(path)) as db:
            assert column(db, "select number from commits")[0] >= reported
            assert_same(db)
    assert reported > 0
    assert column(connect(path), "pragma integrity_check") == ["ok"]


def test_a_search_sees_the_commits_of_another_process(tmp_path):
    db = filled(POOL[:2000], tmp_path / "db")
    assert search(db, POOL[3], 1) == [3]
    if (child := os.fork()) == 0:
        try:
            connect(tmp_path / "db").execute("update v set rowid = ? where rowid = 3", [2**40])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert search(db, POOL[3], 1) == [2**40]
