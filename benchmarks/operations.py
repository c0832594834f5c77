"""Each operation beside the stock index that it replaces, both called from Python in one process.

The stock index is a copy of ours, with nprobe tuned on the true answers for each kind of search.
c_overhead.cc and bindings.py say how C++, C and SQL differ from Python.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import faiss_aps
from datasets import Matrix, ensure
from harness import Labels, header, least, row

QUERIES = 100
SINGLE_WRITES = 200
BULK = 2000
TARGET = 0.9

# Does some calls or rows of an operation, and returns how many.
Work = Callable[[], float]


def enlarged(base: Matrix, rows: int) -> Matrix:
    """Return the first rows, followed by noisy copies if there are too few."""
    rng, noise = np.random.default_rng(1), 0.3 * base[:10_000].std()
    out = np.resize(base, (rows, base.shape[1]))
    for first in range(len(base), rows, len(base)):
        part = out[first : first + len(base)]
        part += noise * rng.standard_normal(part.shape, np.float32)
    return out


def micros(*sides: Work, rounds: int = 5) -> list[float]:
    """Return each side's median time for one unit, from interleaved rounds."""

    def once(work: Work) -> float:
        start = time.perf_counter()
        units = work()
        return 1e6 * (time.perf_counter() - start) / units

    return list(np.median([[once(work) for work in sides] for _ in range(rounds)], axis=0))


def searches(ours: Any, stock: Any, queries: Matrix) -> Iterator[tuple[str, list[float]]]:
    """Recall is against a search of all lists, so the loss of codes is left out on both sides."""
    bits = np.packbits(np.random.default_rng(1).random(ours.ntotal) < 0.05, bitorder="little")
    radius = float(np.median(ours.search(queries, 50)[0][:, -1]))

    def nearest(k: int, index: Any, x: Matrix, params: Any) -> list[Labels]:
        return list(index.search(x, k, params=params)[1])

    def within(index: Any, x: Matrix, params: Any) -> list[Labels]:
        limits, _, labels = index.range_search(x, radius, params=params)
        return np.split(labels, limits[1:-1].astype(np.int64))

    def compare(ask: Callable[..., list[Labels]], filtered: bool) -> list[float]:
        own, theirs = (m.IDSelectorBitmap(bits) if filtered else None for m in (faiss_aps, faiss))
        params = faiss_aps.SearchParametersAPS(sel=own)
        truth = ask(ours, queries, faiss_aps.SearchParametersAPS(sel=own, nprobe=ours.nlist))

        def recall(found: list[Labels]) -> float:
            pairs = zip(truth, found, strict=True)
            return float(np.mean([np.isin(t, f).mean() for t, f in pairs if len(t)]))

        def probing(nprobe: int) -> Any:
            return faiss.SearchParametersIVF(nprobe=nprobe, sel=theirs)

        def singly(index: Any, given: Any) -> int:
            return len([ask(index, query[None], given) for query in queries])

        ask(ours, np.tile(queries, (30, 1)), params)  # The first audits are over after this.
        reached = recall(ask(ours, queries, params))
        enough = cache(lambda nprobe: recall(ask(stock, queries, probing(nprobe))) >= reached)
        tuned = probing(least(ours.nlist, enough, start=8))
        return micros(partial(singly, ours, params), partial(singly, stock, tuned), rounds=3)

    for k in (1, 10, 1000):
        yield f"search, k = {k:,}", compare(partial(nearest, k), False)
    yield "search, 5% pass a filter", compare(partial(nearest, 10), True)
    yield "range search", compare(within, False)


def writes(ours: Any, stock: Any, new: Matrix) -> Iterator[tuple[str, list[float]]]:
    """Both sides have a hash table of ids, as FAISS needs to update and to remove quickly."""
    size = ours.ntotal
    for index in (ours, stock):
        index.set_direct_map_type(faiss.DirectMap.Hashtable)

    def remove(index: Any, _: Matrix, ids: Labels) -> None:
        index.remove_ids(ids)

    def in_rounds(index: Any, write: Callable[..., object], calls: int, rows: int) -> Work:
        firsts = count(size, calls * rows)

        def work() -> int:
            first = next(firsts)
            for at in range(0, calls * rows, rows):
                write(index, new[at : at + rows], np.arange(first + at, first + at + rows))
            return calls * rows

        return work

    kinds: dict[str, Callable[..., object]] = {
        "add": lambda index, x, ids: index.add_with_ids(x, ids),
        "upsert": lambda index, x, ids: index.update_vectors(ids, x),
        "remove": remove,
    }
    for amount, calls, rows in (("one", SINGLE_WRITES, 1), ("many", 1, BULK)):
        for name, write in kinds.items():
            sides = (in_rounds(index, write, calls, rows) for index in (ours, stock))
            yield f"{name} {amount}, per vector", micros(*sides, rounds=3)


def files(ours: Any, stock: Any) -> Iterator[tuple[str, list[float]]]:
    """Both saves are synced to the disk. Ours does that itself."""

    def save(module: Any, index: Any, path: str) -> int:
        module.write_index(index, path)
        with Path(path).open("rb") as file:
            os.fsync(file.fileno())
        return 1

    def load(module: Any, path: str) -> int:
        module.read_index(path)
        return 1

    with tempfile.TemporaryDirectory() as folder:
        sides = [
            (m, i, str(Path(folder) / m.__name__)) for m, i in ((faiss_aps, ours), (faiss, stock))
        ]
        yield "save", micros(*(partial(save, *side) for side in sides), rounds=3)
        yield "load", micros(*(partial(load, m, p) for m, _, p in sides), rounds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="sift")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 5_000_000])
    parser.add_argument("--codes", nargs="+", default=["Flat", "PQ16np"])
    arguments = parser.parse_args()
    base, queries = ensure(arguments.set).load()
    columns: dict[str, dict[str, str]] = {}
    for rows in arguments.rows:
        vectors = enlarged(base, rows)
        for code in arguments.codes:
            ending = f"APS{TARGET}" if code == "Flat" else f"{code},APS"
            ours = faiss_aps.index_factory(base.shape[1], f"IVF{int(np.sqrt(rows))},{ending}")
            ours.train(vectors[:200_000])
            ours.add(vectors)
            stock = faiss_aps.to_faiss(ours)
            ours.max_threads = 1
            faiss.omp_set_num_threads(1)
            parts = (
                searches(ours, stock, queries[:QUERIES]),
                files(ours, stock),
                writes(ours, stock, queries[-BULK:]),
            )
            columns[f"{code}, {rows:,}"] = {
                name: f"{own:,.1f} / {theirs:,.1f}: **{theirs / own:.2f}×**"
                for part in parts
                for name, (own, theirs) in part
            }
    header("Microseconds on one thread, ours / stock", "Operation", *columns)
    for name in next(iter(columns.values())):
        row(name, *(column[name] for column in columns.values()))


if __name__ == "__main__":
    main()
