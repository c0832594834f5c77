"""A table whose index has links."""

import sqlite3

import pytest
from sql_support import assert_index_matches, connect, filled, insert, statistics, vectors


def test_a_new_connection_reads_the_saved_links_and_links_later_rows(tmp_path):
    db = filled(vectors(5000), tmp_path / "db", ", index='IVF,APS,Links16'")
    db.execute("insert into v(command) values ('optimize')")
    (saved,) = db.execute("select sum(length(bytes)) from v_index").fetchone()
    assert saved > 5000 * 16 * 4
    insert(db, vectors(20, 2), 5000)
    db.execute("delete from v where rowid < 20")

    db = connect(tmp_path / "db")
    assert statistics(db)["bytes"]["links"] > 5000 * 16 * 4
    assert statistics(db)["unlinked"] == 0
    assert_index_matches(db, "v", vectors(1, 3)[0])


def test_codes_take_no_links():
    with pytest.raises(sqlite3.Error, match="whole float vectors"):
        filled(vectors(1), options=", index='IVF,SQ8,APS,Links'")
