"""What a table learns from queries, and what of that a new connection gets."""

import json
import sqlite3

import numpy as np
import pytest
from sql_support import column, connect, filled, vectors

NEAREST = "select rowid from v where embedding match ? and k = 10"
CALIBRATE = "insert into v(command, embedding) select 'calibrate', embedding from questions"


def statistics(db):
    return json.loads(column(db, "select faiss_aps_statistics('v')")[0])


def ask(db, queries):
    db.execute("create table questions(embedding)")
    db.executemany("insert into questions values (?)", ([query] for query in queries))


def test_a_new_connection_keeps_the_promise_on_queries_like_the_sample(tmp_path):
    rows = vectors(20_000)
    db = filled(rows, tmp_path / "db")
    saved = statistics(db)["bytes"]["calibration"]
    ask(db, 3 * vectors(500, 2))
    db.execute(CALIBRATE)
    assert column(db, "select count(*) from v") == [20_000]

    db = connect(tmp_path / "db")
    assert statistics(db)["bytes"]["calibration"] < saved  # that of the smaller sample
    found = 0
    for query in 3 * vectors(1000, 3):
        truth = np.argpartition(((rows - query) ** 2).sum(axis=1), 10)[:10]
        found += len(set(truth) & set(column(db, NEAREST, query)))
    assert found >= 0.94 * 10_000


def test_too_few_queries_are_refused():
    db = filled(vectors(2000))
    ask(db, vectors(5, 2))
    with pytest.raises(sqlite3.Error, match="at least 50 queries"):
        db.execute(CALIBRATE)
    assert len(column(db, NEAREST, vectors(1)[0])) == 10


def test_audits_are_saved_with_the_next_save(tmp_path):
    db = filled(vectors(20_000), tmp_path / "db")
    for query in vectors(1000, 2):
        column(db, NEAREST, query)
    assert statistics(db)["confirmed"]
    db.execute("insert into v(command) values ('optimize')")
    assert statistics(connect(tmp_path / "db"))["audited"]["queries"] > 100
