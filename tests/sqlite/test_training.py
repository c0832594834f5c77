"""SQ and PQ codes are trained again when the rows move away from them."""

import numpy as np
import pytest
from sql_support import column, connect, insert, nearest, statistics


def gauss(n, seed):
    return np.random.default_rng(seed).standard_normal((n, 16), dtype=np.float32)


ROWS = np.concatenate([gauss(4500, 1), 4 * gauss(4000, 2)])
QUERIES = np.concatenate([gauss(150, 3), 4 * gauss(150, 4)])
SEARCH = "select rowid from v where embedding match ? and k = 10"


def table(path, rows, index="Maintain,IVF,SQ8"):
    db = connect(path)
    db.execute(f"create virtual table v using faiss_aps(dim=16, index='{index}')")
    insert(db, rows)
    return db


def recall(db, rows=ROWS, queries=QUERIES):
    found = [set(column(db, SEARCH, query)) & set(nearest(rows, query)) for query in queries]
    return np.mean([len(ids) for ids in found]) / 10


@pytest.mark.parametrize("batch", [4000, 200])
@pytest.mark.parametrize("index", ["Maintain,IVF,SQ8", "IVF,PQ16x4np"])
def test_moved_rows_are_found_as_well_as_in_a_new_table(tmp_path, index, batch):
    writer = table(tmp_path / "db", ROWS[:4500], index)
    reader = connect(tmp_path / "db")
    for first in range(4500, len(ROWS), batch):
        column(reader, SEARCH, QUERIES[0])
        insert(writer, ROWS[first : first + batch], first)
    floor = 0.91 if "SQ8" in index else recall(table(":memory:", ROWS, index)) - 0.04
    fresh = connect(tmp_path / "db")
    for db in [writer, reader, fresh]:
        assert recall(db) >= floor
    assert statistics(reader)["builds"] == statistics(fresh)["builds"] == 0
    assert statistics(writer)["builds"] <= 8


def test_a_few_moved_rows_are_noticed_by_connections_that_each_write_few(tmp_path):
    table(tmp_path / "db", ROWS[:4500]).close()
    for first in range(4500, 4800, 5):
        insert(connect(tmp_path / "db"), ROWS[first : first + 5], first)
    assert recall(connect(tmp_path / "db"), ROWS[:4800], QUERIES[150:]) >= 0.9


def test_a_transaction_searches_new_codes_and_a_rollback_drops_them():
    db = table(":memory:", ROWS[:4500])
    db.execute("begin")
    insert(db, ROWS[4500:5000], 4500)
    assert recall(db, ROWS[:5000], QUERIES[150:]) >= 0.9
    insert(db, 100 * ROWS[5000:5500], 5000)
    column(db, SEARCH, QUERIES[0])
    assert statistics(db)["builds"] == 3
    db.execute("rollback")
    assert recall(db, ROWS[:4500], QUERIES[:150]) >= 0.91


@pytest.mark.parametrize("index", ["IVF,SQ8", "IVF,PQ8x4np", "IVF,PQ8x4np,Rerank"])
def test_steady_rows_are_trained_on_once_as_half_of_them_change(index):
    db = table(":memory:", ROWS[:4500], index)
    for first in range(0, 3000, 100):
        db.execute("delete from v where rowid < ?", [first + 100])
        insert(db, gauss(100, 10 + first), 4500 + first)
    assert statistics(db)["builds"] == 3
    assert column(db, "select count(*) from v_log")[0] < 4500 / 2 + 200
