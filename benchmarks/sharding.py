"""Recall of four shards on two Ray nodes, and the costs behind the sizing model in docs/ray.md.

Run it through cluster.py. Both nodes are on this machine, so no network time is in these figures.
"""

import argparse
import os
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import ray

import faiss_aps
from cluster import two_nodes
from datasets import Matrix, ensure
from faiss_aps.ray import ShardedIndex
from harness import Truth, faiss_metric, header, heap_bytes, row

K = 10
SHARDS = 4
TARGETS = 0.9, 0.99
BATCH = 10_000  # vectors in each add
TIMED = 1000  # queries, after as many others have been audited


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fill(index: faiss_aps.Index | ShardedIndex, base: Matrix) -> None:
    for first in range(0, len(base), BATCH):
        rows = np.arange(first, min(first + BATCH, len(base)))
        index.add_with_ids(base[rows], rows)


def one_shard(name: str) -> None:
    """Measure how one shard's costs grow with its size, on one thread and without Ray."""
    data = ensure(name)
    base, queries = data.load()
    columns = "Heap, B a vector", "File, B a vector", "Add, µs a vector", "Load, µs a vector"
    header(f"One shard of {name}", "Vectors", *columns, *(f"µs a query at {t}" for t in TARGETS))
    sizes, costs = [len(base) // 16, len(base) // 4, len(base)], []
    for n in sizes:
        before = heap_bytes()
        index = faiss_aps.index_factory(
            base.shape[1], "Maintain,IVF,APS", faiss_metric(data.metric)
        )
        adding = seconds(partial(fill, index, base[:n])) + index.maintain().seconds
        heap = heap_bytes() - before
        with tempfile.NamedTemporaryFile() as file:
            faiss_aps.write_index(index, file.name)
            size = Path(file.name).stat().st_size
            loading = seconds(partial(faiss_aps.read_index, file.name))
        index.search(queries[-TIMED:], K)
        searches = [partial(index.search, queries[:TIMED], K, recall_target=t) for t in TARGETS]
        rounds = [[seconds(search) for search in searches] for _ in range(3)]
        costs.append(np.median(rounds, axis=0) * 1e6 / TIMED)
        each = heap / n, size / n, adding * 1e6 / n, loading * 1e6 / n, *costs[-1]
        row(f"{n:,}", *(f"{value:.{1 if value < 10 else 0}f}" for value in each))
        del index, searches
    powers = np.polyfit(np.log(sizes), np.log(costs), 1)[0]
    print("\nSearch time grows as the size to the power", " and ".join(f"{p:.2f}" for p in powers))


def recalls(index: ShardedIndex, name: str, base: Matrix, queries: Matrix, metric: str) -> None:
    header(f"{SHARDS} shards of {name}", "Filter", *(f"Recall at {t}" for t in TARGETS))
    some = np.random.default_rng(0).random(len(base)) < 0.1
    for label, keep in ("none", None), ("a random 10%", some):
        truth = Truth(base, queries, metric, keep)
        # The last third counts: by then the shards have audited such queries, and stopped.
        found = [index.search(queries, K, recall_target=t, sel=keep)[1] for t in TARGETS]
        row(label, *(f"{truth.recalls(labels)[-TIMED:].mean():.3f}" for labels in found))


def overheads(index: ShardedIndex, queries: Matrix) -> None:
    header("Through Ray", "Call", "ms")
    calls: dict[str, Callable[[], object]] = {
        "search, one query": partial(index.search, queries[:1], K, recall_target=TARGETS[0]),
        "add_with_ids, one vector": partial(index.add_with_ids, queries[:1], [2**40]),
    }
    for label, call in calls.items():
        row(label, f"{np.median([seconds(call) for _ in range(200)]) * 1e3:.1f}")
    os.kill(ray.get(index.actors[0].__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
    row("search, just after a shard is killed", f"{seconds(calls['search, one query']) * 1e3:.0f}")


def on_ray(name: str) -> None:
    data = ensure(name)
    base, queries = data.load()
    metric = faiss_metric(data.metric)
    with (
        two_nodes(),
        tempfile.TemporaryDirectory() as storage,
        ShardedIndex(base.shape[1], storage, SHARDS, metric=metric) as index,
    ):
        adding = seconds(partial(fill, index, base))
        recalls(index, name, base, queries, data.metric)
        overheads(index, queries)
        row(f"add_with_ids, {BATCH:,} vectors", f"{adding * 1e3 * BATCH / len(base):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="sift")
    parser.add_argument("--only", choices=["shard", "ray"])
    arguments = parser.parse_args()
    faiss_aps.omp_set_num_threads(1)
    if arguments.only != "ray":
        one_shard(arguments.set)
    if arguments.only != "shard":
        on_ray(arguments.set)
