"""What calling from Python adds to each operation, against the same one in C++.

Both load one file, with audits off, so they do the same work. Python is timed as it is used: each
call converts its arguments and makes its result arrays. The steps are those of c_overhead.cc.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import faiss_aps
from datasets import Matrix, ensure
from harness import RUNNER, header, row

K = 10
QUERIES = 200
BATCH = 1000
LISTED = 1000


@dataclass
class Step:
    name: str
    calls: Sequence[tuple[Any, ...]]
    work: Callable[..., object]
    rows_per_call: int = 1
    then: Callable[[], object] = lambda: None

    def micros(self) -> float:
        work = self.work
        start = time.perf_counter()
        for arguments in self.calls:
            work(*arguments)
        self.then()
        return (time.perf_counter() - start) * 1e6 / len(self.calls) / self.rows_per_call


def groups(index: faiss_aps.Index, queries: Matrix, radius: float, path: Path) -> list[list[Step]]:
    n, search = index.ntotal, index.search
    each = [(x,) for x in np.split(queries[:QUERIES], QUERIES)]
    listed, half = np.arange(LISTED) * (n // LISTED), range(n // 2)

    def writes(kind: str, calls: int, rows: int) -> list[Step]:
        ids = np.split(n + np.arange(calls * rows), calls)
        old, new = (np.split(queries[at : at + calls * rows], calls) for at in (0, BATCH))
        works: list[tuple[str, Any, Callable[..., object]]] = [
            ("add", zip(old, ids, strict=True), index.add_with_ids),
            ("upsert", zip(new, ids, strict=True), index.upsert),
            ("remove", zip(ids), index.remove_ids),
        ]
        return [
            Step(f"{name} {kind}", list(given), work, rows, lambda: search(queries[0], K))
            for name, given, work in works
        ]

    return [
        [Step("search a batch", [(queries[:QUERIES], K)], search, QUERIES)],
        [Step("search", each, lambda x: search(x, K, recall_target=0.95))],
        [Step("search among ids", each, lambda x: search(x, K, sel=listed))],
        [Step("search half the ids", each, lambda x: search(x, K, sel=half))],
        [Step("range search", each, lambda x: index.range_search(x, radius))],
        writes("one", QUERIES, 1),
        writes("many", 1, BATCH),
        [
            Step("save", [(index, path)], faiss_aps.write_index),
            Step("load", [(path,)], faiss_aps.read_index),
        ],
    ]


def compare(name: str, rows: int, rounds: int, path: Path) -> None:
    data = ensure(name)
    program, folder = RUNNER.with_name("c_overhead"), data.path("base").parent
    command = [str(part) for part in (program, folder, rows, path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cxx:
        assert cxx.stdin and cxx.stdout
        radius = float(cxx.stdout.readline())
        index = faiss_aps.read_index(path)
        header(f"{name}, {index.ntotal:,} rows", "", "C++, µs", "Python / C++", "Python adds, µs")
        for group in groups(index, np.load(data.path("queries")), radius, path):
            native, python = [], []
            for _ in range(5 if group[0].name == "save" else rounds):
                print(group[0].name, file=cxx.stdin, flush=True)
                native.append([float(word) for word in cxx.stdout.readline().split()])
                python.append([step.micros() for step in group])
            for step, a, b in zip(group, np.array(native).T, np.array(python).T, strict=True):
                figures = np.median([a, b / a, b - a], axis=1)
                row(step.name, *map(format, figures, [".1f", ".3f", "+.1f"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="sift")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    faiss_aps.omp_set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The other side inherits it.
    with tempfile.TemporaryDirectory() as folder:
        for rows in arguments.rows:
            compare(arguments.set, rows, arguments.rounds, Path(folder) / "index")
