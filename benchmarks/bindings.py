"""What calling from Python adds to a search, against the same call in C++.

Both load one file, with audits off, so they do the same work and must give the same answers. Python
is timed as it is used: each call converts its arguments and makes its result arrays.
"""

import argparse
import os
import time
from functools import partial

import numpy as np

import faiss_aps
from datasets import Matrix, ensure
from harness import Ours, Result, header, row

K = 10
TARGET = 0.9
QUERIES = 1000
SMALL = 10_000  # rows: a query then takes microseconds, so what Python adds shows most


def python_search(index: faiss_aps.Index, queries: Matrix, single: bool) -> Result:
    calls = np.split(queries, len(queries)) if single else [queries]
    start = time.perf_counter()
    found = [index.search(x, K, recall_target=TARGET)[1] for x in calls]
    seconds = time.perf_counter() - start
    return Result(np.vstack(found), seconds, 0, np.empty(0))


def compare(name: str, rows: int | None, rounds: int) -> None:
    data = ensure(name)
    base, queries = data.load()
    base, queries = base[:rows], queries[:QUERIES]
    nlist = data.nlist if rows is None else int(np.sqrt(rows))
    with Ours() as cpp:
        cpp.call("build", base=base, metric=data.metric, index=f"IVF{nlist},APS", threads=1)
        cpp.call("set", learning=False)
        path = cpp.save()
        cpp.call("load", path=path, threads=1)
        index = faiss_aps.read_index(path)
        cells = []
        for single in False, True:
            theirs = partial(cpp.search, queries, K, target=TARGET, single=single, threads=1)
            ours = partial(python_search, index, queries, single)
            assert (theirs().labels == ours().labels).all()
            pairs = np.array([[theirs().seconds, ours().seconds] for _ in range(rounds)])
            native, python = pairs.T * 1e6 / len(queries)
            gap = f"{np.median(python - native):+.1f}"
            share = f"{np.median(python / native) - 1:+.1%}"
            cells += [f"{np.median(native):.1f}", gap if single else share]
    row(name, f"{len(base):,}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["fashion", "sift", "text"])
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    faiss_aps.omp_set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The runner inherits it.
    columns = "C++ batch, µs a query", "Python", "C++ single, µs", "Python adds, µs"
    header(f"Python against C++, at k = {K} and recall {TARGET}", "Set", "Vectors", *columns)
    for name in arguments.sets:
        for rows in SMALL, None:
            compare(name, rows, arguments.rounds)
