"""Searches with a label, which are audited and counted apart."""

import json
import sqlite3

import pytest
from sql_support import column, connect, filled, statistics, vectors

NEAREST = "select rowid from v where embedding match ? and k = 10"
LABELLED = NEAREST + " and query_label = ?"


def of_label(db, label):
    return json.loads(column(db, "select faiss_aps_label_statistics('v', ?)", label)[0])


def test_each_label_is_confirmed_and_saved_by_itself(tmp_path):
    db = filled(vectors(20_000), tmp_path / "db")
    for query in vectors(1000, 2):
        column(db, LABELLED, query, "common")
    for query in vectors(5, 2):  # The same queries, which must not be answered from memory.
        column(db, LABELLED, query, "rare")
    for query in vectors(3, 2):
        column(db, NEAREST, query)
    labels = ["common", "rare", "", "unknown"]
    assert [of_label(db, label)["queries"] for label in labels] == [1000, 5, 3, 0]
    assert [of_label(db, label)["confirmed"] for label in labels] == [True, False, False, False]
    assert statistics(db)["queries"] == 1008

    db.execute("insert into v(command) values ('optimize')")
    db = connect(tmp_path / "db")
    assert of_label(db, "common")["audited"]["queries"] > 100
    assert of_label(db, "rare")["audited"]["queries"] == 5


def test_a_label_can_come_from_a_join_whose_table_has_a_column_named_label():
    db = filled(vectors(2000))
    db.execute("create table questions(label integer, vector)")
    db.executemany(
        "insert into questions values (?, ?)", zip([7, 7, 8], vectors(3, 2), strict=True)
    )
    rows = db.execute(
        "select label, query_label from questions join v"
        " where embedding match vector and k = 1 and query_label = label order by label"
    )
    assert rows.fetchall() == [(7, "7"), (7, "7"), (8, "8")]
    assert of_label(db, 7)["queries"] == of_label(db, "7")["queries"] == 2
    in_main = "select faiss_aps_label_statistics('main', 'v', 8) ->> 'queries'"
    assert column(db, in_main) == [1]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("insert into v(embedding, query_label) values (?, 'a')", "belong to searches"),
        ("insert into v(command, embedding, query_label) values ('calibrate', ?, 1)", "no label"),
        ("select query_label from v where embedding match ?", "query_label = "),
        ("select faiss_aps_label_statistics('v', ?)", "must be text"),
    ],
)
def test_a_misplaced_label_is_refused(sql, words):
    with pytest.raises(sqlite3.Error, match=words):
        column(filled(vectors(10)), sql, vectors(1)[0])
