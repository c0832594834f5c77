"""The SQLite table on sift: beside sqlite-vec, and what its writes and reopening cost.

With --large, instead a table of over 1 GB. First: cmake --install build --prefix build/prefix
"""

import argparse
import json
import os
import sqlite3
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import sqlite_vec

from datasets import Matrix
from harness import Case, Result, Truth, header, interleave, row, timed

# Only an installed extension loads beside the C++ runtime that NumPy brings.
INSTALLED = Path(__file__).parent.parent / "build" / "prefix" / "lib" / "faiss_aps_sqlite.so"
EXTENSION = os.environ.get("FAISS_APS_SQLITE", str(INSTALLED))
K = 10
SEARCH = f"select rowid, distance from v where embedding match ? and k = {K}"
INSERT = "insert into v(rowid, embedding) values (?, ?)"
SMALL_ROWS = 10_000
PEER_QUERIES = 20  # It reads every row, so its time does not depend on the query.
COMMITS = 500


def connect(path: Path, extension: str = EXTENSION) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None)
    db.enable_load_extension(True)
    db.load_extension(extension)
    db.execute("pragma synchronous = off")  # Our work is what is timed, and not the disk's.
    return db


def fill(db: sqlite3.Connection, module: str, base: Matrix) -> None:
    db.execute(f"create virtual table v using {module}")
    db.execute("begin")
    db.executemany(INSERT, ((i, vector.data) for i, vector in enumerate(base)))
    db.execute("commit")


def search(db: sqlite3.Connection, queries: Matrix) -> Result:
    """Time is per query."""
    blobs = [query.tobytes() for query in queries]
    start = time.perf_counter()
    found = [db.execute(SEARCH, (blob,)).fetchall() for blob in blobs]
    seconds = (time.perf_counter() - start) / len(queries)
    return Result(np.array([[hit[0] for hit in hits] for hits in found]), seconds, 0, np.empty(0))


def search_anew(db: sqlite3.Connection, queries: Matrix) -> Result:
    """A connection keeps its answers until a row is written."""
    db.execute("update v set embedding = embedding where rowid = 0")
    db.execute(SEARCH, (bytes(queries[0].nbytes),)).fetchall()
    return search(db, queries)


def reopen(path: Path, query: Matrix) -> tuple[sqlite3.Connection, float]:
    db = connect(path)
    seconds = search(db, query).seconds
    report = json.loads(db.execute("select faiss_aps_statistics('v')").fetchone()[0])
    assert report["builds"] == 0
    return db, seconds


def write_micros(db: sqlite3.Connection, queries: Matrix, end: str, then_search: bool) -> float:
    def write() -> None:
        for query in queries[:COMMITS]:
            db.execute("begin")
            db.execute("insert into v values (?)", (query.data,))
            if then_search:
                db.execute(SEARCH, (query.data,)).fetchall()
            db.execute(end)

    return 1e6 * timed(write) / COMMITS


def measure(folder: Path, base: Matrix, queries: Matrix) -> dict[str, str]:
    paths = [folder / "ours", folder / "peer"]
    ours, peer = connect(paths[0]), connect(paths[1], sqlite_vec.loadable_path())
    d = base.shape[1]
    our_fill = timed(partial(fill, ours, f"faiss_aps(dim={d}, recall=0.95)", base))
    peer_fill = timed(partial(fill, peer, f"vec0(embedding float[{d}])", base))
    peer.execute(f"pragma mmap_size = {1 << 30}")  # This is its fastest.
    ours.close()
    ours, opening = reopen(paths[0], queries[:1])
    recall = Truth(base, queries, "l2").recalls(search(ours, queries).labels).mean()
    runs = [partial(search_anew, ours, queries), partial(search, peer, queries[:PEER_QUERIES])]
    our_time, peer_time = interleave(runs)
    ours.execute("pragma journal_mode = wal")
    write = partial(write_micros, ours, queries)
    return {
        "Recall": f"{recall:.3f}",
        "Query, us (sqlite-vec)": f"{1e6 * our_time:.0f} ({1e6 * peer_time:.0f})",
        "Times as fast": f"{peer_time / our_time:.0f}",
        "Insert all and commit, s (sqlite-vec)": f"{our_fill:.2f} ({peer_fill:.2f})",
        "File, MB (sqlite-vec)": "{:.0f} ({:.0f})".format(*(p.stat().st_size / 1e6 for p in paths)),
        "First query after reopening, s": f"{opening:.3f}",
        "Insert one and commit, us": f"{write('commit', False):.0f}",
        "Insert one, search and roll back, us": f"{write('rollback', True):.0f}",
    }


def large(folder: Path, base: Matrix, queries: Matrix) -> None:
    """Three copies of the base, moved apart by noise."""
    rng = np.random.default_rng(1)
    base = np.concatenate([base + 20 * rng.standard_normal(base.shape, np.float32) for _ in "123"])
    db = connect(folder / "large")
    filling = timed(partial(fill, db, f"faiss_aps(dim={base.shape[1]})", base))
    db.close()
    db, opening = reopen(folder / "large", queries[:1])
    found = search(db, queries).labels[-500:]
    recall = Truth(base, queries[-500:], "l2").recalls(found).mean()
    header("Over 1 GB", "Rows", "File, MB", "Insert, s", "Reopen, s", "Recall")
    megabytes = (folder / "large").stat().st_size // 10**6
    row(len(base), megabytes, f"{filling:.0f}", f"{opening:.1f}", f"{recall:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    case = Case("sift")
    if parser.parse_args().large:
        with tempfile.TemporaryDirectory() as folder:
            large(Path(folder), case.base, case.queries)
        return
    columns = []
    sizes = [SMALL_ROWS, len(case.base)]
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(Path(folder), case.base[:size], case.queries))
    header(f"SQLite {sqlite3.sqlite_version}", "Rows", *map(str, sizes))
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main()
