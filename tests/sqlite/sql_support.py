"""Connections, seeded vectors and exact answers."""

import json
import os
import sqlite3

import numpy as np

EXTENSION = os.environ["FAISS_APS_SQLITE"]
DIM = 8


def connect(path=":memory:", **settings):
    """Open a database in which transactions are ours to begin."""
    db = sqlite3.connect(path, isolation_level=None, **settings)
    db.enable_load_extension(True)
    db.load_extension(EXTENSION)
    db.execute("pragma synchronous = off")
    return db


def vectors(n, seed=1):
    return np.random.default_rng(seed).standard_normal((n, DIM), dtype=np.float32)


def insert(db, rows, first=0, table="v"):
    db.execute("savepoint adding")
    db.executemany(f"insert into {table}(rowid, embedding) values (?, ?)", enumerate(rows, first))
    db.execute("release adding")


def filled(rows, path=":memory:", options=""):
    db = connect(path)
    db.execute(f"create virtual table v using faiss_aps(dim={DIM}{options})")
    insert(db, rows)
    return db


def column(db, sql, *values):
    return [row[0] for row in db.execute(sql, values)]


def search(db, query, k=10, table="v"):
    """Search exactly."""
    return column(
        db, f"select rowid from {table} where embedding match ? and k = ? and recall = 1", query, k
    )


def nearest(rows, query, k=10, among=None):
    among = np.arange(len(rows)) if among is None else np.asarray(among)
    return among[np.argsort(np.square(rows[among] - query).sum(axis=1))[:k]].tolist()


def statistics(db, *names):
    names = names or ("v",)
    marks = ", ".join("?" * len(names))
    return json.loads(column(db, f"select faiss_aps_statistics({marks})", *names)[0])


def assert_index_matches(db, table, query):
    """Compare every distance in the index with those to the rows of `table`."""
    rows = db.execute(f"select rowid, embedding from {table} order by rowid").fetchall()
    sql = "select rowid, distance from v where embedding match ? and k = 1e9 order by rowid"
    found = db.execute(sql, [query]).fetchall()
    assert [row[0] for row in found] == [row[0] for row in rows]
    stored = np.frombuffer(b"".join(row[1] for row in rows), np.float32).reshape(-1, DIM)
    exact = np.linalg.norm(stored - query, axis=1)
    np.testing.assert_allclose([row[1] for row in found], exact, rtol=1e-5)
