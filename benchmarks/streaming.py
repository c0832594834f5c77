"""Seeded streams of adds, removes and queries: ours beside a fresh build, and beside peers."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from datasets import Matrix, ensure
from harness import (
    CORES,
    Labels,
    Ours,
    Truth,
    Values,
    faiss_metric,
    header,
    interleave,
    probes_for,
    row,
    stock_search,
)

K = 10
TARGET = 0.9
BATCH = 1000
UPDATE = 10_000
START = 100_000
NONE: Labels = np.empty(0, np.int64)


@dataclass
class Step:
    """Rows of the base to add, rows to remove, or a batch of queries with its exact answers."""

    add: Labels = field(default_factory=lambda: NONE)
    remove: Labels = field(default_factory=lambda: NONE)
    truth: Truth | None = None


class Stream:
    """The steps of one workload. The first adds the starting vectors. Ids are rows of `base`."""

    def __init__(self, name: str, workload: str) -> None:
        data = ensure(name)
        rows, _ = data.load()
        self.name, self.metric = f"{name}, {workload}", data.metric
        self.rng = np.random.default_rng(1)
        # A tenth of the rows are held out as queries, so that no query comes often.
        self.pool, self.base = rows[: len(rows) // 10], rows[len(rows) // 10 :][: 3 * START]
        self.live = np.zeros(len(self.base), np.bool_)
        self.steps = list(WORKLOADS[workload](self))
        self.last = next(step.truth for step in reversed(self.steps) if step.truth)

    def change(self, add: Labels = NONE, remove: Labels = NONE) -> Step:
        self.live[add], self.live[remove] = True, False
        return Step(add, remove)

    def ask(self, among: Labels | None = None) -> Step:
        queries = self.pool[
            self.rng.choice(len(self.pool) if among is None else among, BATCH, replace=False)
        ]
        return Step(truth=Truth(self.base, queries, self.metric, self.live.copy()))

    def near(self, rows: Matrix, among: Labels, count: int) -> Labels:
        """Return the `count` of `among` that are nearest to a random one of them."""
        distances = np.square(rows[among] - rows[self.rng.choice(among)]).sum(axis=1)
        return among[np.argsort(distances)[:count]]


def growth(stream: Stream) -> Iterator[Step]:
    for rows in np.array_split(np.arange(len(stream.base)), 10):
        yield stream.change(rows)
        yield stream.ask()
        yield stream.ask()


def window(stream: Stream) -> Iterator[Step]:
    """A window that sweeps along the data's first principal axis, with the queries inside it."""
    axis = np.linalg.eigh(np.cov(stream.base[:20_000], rowvar=False))[1][:, -1]
    along, asked = stream.base @ axis, stream.pool @ axis
    order = np.argsort(along)
    width = len(order) // 3
    yield stream.change(order[:width])
    for first in range(0, len(order) - width - UPDATE + 1, UPDATE):
        yield stream.change(order[first + width :][:UPDATE], order[first:][:UPDATE])
        inside = along[stream.live]
        yield stream.ask(np.flatnonzero((asked >= inside.min()) & (asked <= inside.max())))


def mix(stream: Stream, skewed: bool) -> Iterator[Step]:
    """Quake's mix: 30% inserts, 20% deletes, 50% query batches, with clustered updates."""
    yield stream.change(np.arange(START))
    hot = (
        stream.near(stream.pool, np.arange(len(stream.pool)), len(stream.pool) // 8)
        if skewed
        else None
    )
    for kind in [*stream.rng.permutation(list("iiiddqqqqq" * 5)), "q"]:
        if kind == "q":
            yield stream.ask(hot)
        elif kind == "i":
            yield stream.change(add=stream.near(stream.base, np.flatnonzero(~stream.live), UPDATE))
        else:
            yield stream.change(
                remove=stream.near(stream.base, np.flatnonzero(stream.live), UPDATE)
            )


WORKLOADS: dict[str, Callable[[Stream], Iterator[Step]]] = {
    "growth": growth,
    "window": window,
    "mix": partial(mix, skewed=False),
    "skewed": partial(mix, skewed=True),
}


@dataclass
class Run:
    """Seconds leave out the first build."""

    search: float = 0
    update: float = 0
    recalls: list[float] = field(default_factory=list)
    micros: list[float] = field(default_factory=list)

    @property
    def total(self) -> float:
        return self.search + self.update

    def record(self, recall: float, seconds: float) -> None:
        self.search += seconds
        self.recalls.append(recall)
        self.micros.append(1e6 * seconds / BATCH)


def run_ours(ours: Ours, stream: Stream, **options: object) -> Run:
    first = stream.steps[0].add
    ours.call(
        "build",
        base=stream.base[first],
        ids=first,
        metric=stream.metric,
        index=f"Maintain,IVF,APS{TARGET}",
        **options,
    )
    run = Run()
    for step in stream.steps[1:]:
        if step.truth:
            result = ours.search(step.truth.queries, K)
            run.record(step.truth.recalls(result.labels).mean(), result.seconds)
            continue
        if len(step.remove):
            run.update += ours.call("remove", ids=step.remove)["seconds"]
        if len(step.add):
            run.update += ours.call("add", add=stream.base[step.add], ids=step.add)["seconds"]
    return run


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def stock_index(stream: Stream, rows: Labels) -> Any:
    lists = int(2 * np.sqrt(len(rows)))
    index = faiss.index_factory(
        stream.base.shape[1], f"IVF{lists},Flat", faiss_metric(stream.metric)
    )
    index.cp.max_points_per_centroid = 64  # Training on more would only make its rebuilds dearer.
    index.train(stream.base[rows])
    index.add_with_ids(stream.base[rows], rows)
    return index


def run_stock(stream: Stream, recall: float, rebuild_after: float) -> Run:
    """The wheel's IndexIVFFlat, rebuilt after that share of change. Tuning nprobe is free."""
    live = np.zeros(len(stream.base), np.bool_)
    live[stream.steps[0].add] = True
    index, changed, run = stock_index(stream, np.flatnonzero(live)), 0, Run()
    for step in stream.steps[1:]:
        if step.truth is None:
            live[step.add], live[step.remove] = True, False
            changed += len(step.add) + len(step.remove)
            run.update += timed(partial(index.add_with_ids, stream.base[step.add], step.add))
            if len(step.remove):
                run.update += timed(partial(index.remove_ids, step.remove))
            continue
        if changed >= rebuild_after * live.sum():
            start = time.perf_counter()
            index, changed = stock_index(stream, np.flatnonzero(live)), 0
            run.update += time.perf_counter() - start
        params, scale = probes_for(index, step.truth, K, recall)
        run.record(recall, scale * stock_search(index, step.truth.queries, K, params).seconds)
    return run


class Hnswlib:
    """Its effort is ef."""

    def __init__(self, stream: Stream) -> None:
        import hnswlib

        self.base = stream.base
        self.graph = hnswlib.Index("l2" if stream.metric == "l2" else "ip", self.base.shape[1])
        self.graph.init_index(len(self.base), M=16, ef_construction=64)

    def add(self, rows: Labels) -> None:
        self.graph.add_items(self.base[rows], rows)

    def remove(self, rows: Labels) -> None:
        list(map(self.graph.mark_deleted, rows.tolist()))

    def search(self, queries: Matrix, effort: int) -> Labels:
        self.graph.set_ef(effort)
        return np.asarray(self.graph.knn_query(queries, K)[0], np.int64)


class Rabitqlib:
    """Its IVF index, with the centroids of its first vectors. Its effort is nprobe."""

    def __init__(self, stream: Stream) -> None:
        import rabitqlib

        self.base, first = stream.base, stream.steps[0].add
        lists, metric = int(np.sqrt(len(first))), "l2" if stream.metric == "l2" else "ip"
        self.index = rabitqlib.IvfIndex(self.base.shape[1], lists, nbits=32, metric=metric, seed=1)
        self.index.train(self.base[stream.rng.permutation(first)[: 64 * lists]])
        self.rows, self.ids = NONE, np.empty(len(self.base), np.int64)  # It names its own ids.

    def add(self, rows: Labels) -> None:
        self.ids[rows] = self.index.add(self.base[rows], fast_quantization=True)
        self.rows = np.concatenate([self.rows, rows])

    def remove(self, rows: Labels) -> None:
        self.index.remove(self.ids[rows])

    def search(self, queries: Matrix, effort: int) -> Labels:
        found = self.index.search(queries, K, effort, num_threads=CORES)[0]
        return np.where(found >= 0, self.rows[found], -1)


def run_peer(stream: Stream, recall: float, peer: Hnswlib | Rabitqlib) -> Run:
    """At each step its effort is tuned free, and its time is scaled down to exactly `recall`."""
    peer.add(stream.steps[0].add)
    run, effort = Run(), 16

    def answer(truth: Truth, effort: int) -> tuple[float, float]:
        start = time.perf_counter()
        labels = peer.search(truth.queries, effort)
        return time.perf_counter() - start, float(truth.recalls(labels).mean())

    for step in stream.steps[1:]:
        if step.truth is None:
            for change, rows in ((peer.remove, step.remove), (peer.add, step.add)):
                run.update += timed(partial(change, rows)) if len(rows) else 0
            continue
        tried = [answer(step.truth, effort)]
        short = tried[0][1] < recall
        while (tried[-1][1] < recall) == short and (effort < 4096 if short else effort > 1):
            effort = int(np.ceil(1.3 * effort) if short else effort / 1.3)
            tried.append(answer(step.truth, effort))
        seconds, recalls = np.transpose(sorted(tried[-2:], key=lambda pair: pair[1]))
        run.record(recall, float(np.interp(recall, recalls, seconds)))
    return run


def at_equal_recall(files: list[Path], truth: Truth) -> Values:
    """Time is close to a power of the share missed, so two targets give it at exactly TARGET."""
    runs = []
    with ExitStack() as stack:
        for path in files:
            index = stack.enter_context(Ours())
            index.call("load", path=path)
            index.call("set", learning=False)
            search = partial(index.search, truth.queries, K, threads=1)
            runs += [partial(search, target=target) for target in (TARGET - 0.02, TARGET + 0.02)]
        missed = np.log([1 - truth.recalls(run().labels).mean() for run in runs]).reshape(-1, 2)
        seconds = np.log(interleave(runs, pause=0)).reshape(-1, 2)
    lines = map(partial(np.polyfit, deg=1), missed, seconds)
    return np.exp([np.polyval(line, np.log(1 - TARGET)) for line in lines])


def beside_fresh(ours: Ours, stream: Stream) -> tuple[Values, int, float]:
    """Compare with a fresh build at its best nlist, as the writes left ours and after maintain().

    Return our two speeds over its, its nlist, and its build time for one vector.
    """
    rows = np.flatnonzero(stream.live)
    queries = np.concatenate([step.truth.queries for step in stream.steps if step.truth][-2:])
    truth = Truth(stream.base, queries, stream.metric, stream.live)
    counts = [int(factor * np.sqrt(len(rows))) for factor in (1, 2, 4)]
    files, seconds = [ours.save("left")], []
    ours.call("maintenance", finish=True)
    files.append(ours.save("finished"))
    build = partial(ours.call, "build", base=stream.base[rows], ids=rows, metric=stream.metric)
    for lists in counts:
        seconds.append(build(index=f"IVF{lists},APS")["seconds"])
        files.append(ours.save(str(lists)))
    # The last index to be loaded can be several percent faster for that alone.
    times = np.sqrt(at_equal_recall(files, truth) * at_equal_recall(files[::-1], truth)[::-1])
    best = int(np.argmin(times[2:]))
    return times[2 + best] / times[:2], counts[best], seconds[best] / len(rows)


def rebuilding_time(stream: Stream, seconds_per_vector: float) -> float:
    """Return what rebuilding after each 10% of change would take, at most once for each update."""
    size, changed, total = len(stream.steps[0].add), 0, 0.0
    for step in stream.steps[1:]:
        size += len(step.add) - len(step.remove)
        changed += len(step.add) + len(step.remove)
        if changed >= size / 10:
            changed, total = 0, total + seconds_per_vector * size
    return total


def plot(runs: dict[str, dict[str, Run]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        2, len(runs), figsize=(3.2 * len(runs), 5), squeeze=False, sharey="row"
    )
    for (name, by_index), top, bottom in zip(runs.items(), *axes, strict=True):
        top.set_title(name)
        top.plot(by_index["faiss-aps"].recalls)
        top.axhline(TARGET, color="grey", linestyle=":")
        for label, run in by_index.items():
            bottom.semilogy(run.micros, label=label)
        bottom.set_xlabel("batch of queries")
    axes[0][0].set_ylabel("recall of faiss-aps")
    axes[1][0].set_ylabel(f"µs per query, {CORES} threads")
    axes[1][0].legend(fontsize="small")
    figure.tight_layout()
    figure.savefig(path, dpi=80)


def compare(streams: Iterator[Stream], peers: bool) -> dict[str, dict[str, Run]]:
    header(
        f"At target {TARGET}; the last four columns are their total time over ours",
        "Workload",
        "Recall, least to most",
        "Search + update (s)",
        "Lists",
        "Speed beside fresh, and after maintain() (its lists)",
        "Maintenance / rebuilding",
        *(("Frozen", "Rebuilt", "hnswlib", "rabitqlib") if peers else ()),
    )
    runs = {}
    for stream in streams:
        with Ours() as ours:
            own = run_ours(ours, stream)
            totals = ours.call("maintenance")
            speeds, lists, per_vector = beside_fresh(ours, stream)
        runs[stream.name] = by_index = {"faiss-aps": own}
        if peers:
            recall = float(np.mean(own.recalls))
            by_index["IVFFlat, frozen"] = run_stock(stream, recall, np.inf)
            schedules = (run_stock(stream, recall, share) for share in (0.5, 1))
            by_index["IVFFlat, rebuilt"] = min(schedules, key=lambda run: run.total)
            by_index["hnswlib"] = run_peer(stream, recall, Hnswlib(stream))
            by_index["rabitqlib IVF"] = run_peer(stream, recall, Rabitqlib(stream))
        row(
            stream.name,
            f"{min(own.recalls):.3f} to {max(own.recalls):.3f}",
            f"{own.search:.2f} + {own.update:.2f}",
            totals["lists"],
            f"{speeds[0]:.2f}×, {speeds[1]:.2f}× ({lists})",
            f"{totals['seconds'] / rebuilding_time(stream, per_vector):.2f}",
            *(f"{run.total / own.total:.1f}×" for run in list(by_index.values())[1:]),
        )
    return runs


def ablate(stream: Stream) -> None:
    header(
        f"Policies on {stream.name}",
        "Policy",
        "Lists",
        "Search (s)",
        "Update (s)",
        "Vectors read at the end",
        "Recall",
    )
    policies: dict[str, dict[str, object]] = {
        "none": {"policy": "none"},
        "size thresholds": {"policy": "size"},
        "cost model, α = 0.5": {"alpha": 0.5},
        "cost model, α = 0.9": {"alpha": 0.9},
        "cost model, measured α": {},
    }
    for label, options in policies.items():
        with Ours() as ours:
            run = run_ours(ours, stream, **options)
            vectors = ours.search(stream.last.queries, K).vectors
            row(
                label,
                ours.call("maintenance")["lists"],
                f"{run.search:.2f}",
                f"{run.update:.2f}",
                f"{vectors:.0f}",
                f"{np.mean(run.recalls):.3f}",
            )


def neglect(stream: Stream) -> tuple[str, ...]:
    """Let a stream pass without maintenance, then catch up in the background."""
    with Ours() as ours:
        run_ours(ours, stream, on_writes=False)
        ours.call("set", learning=False)
        before = ours.save("before")

        def latencies() -> Values:
            return ours.search(stream.last.queries, K, single=True, threads=1).latencies

        idle_before = [latencies() for _ in range(3)]
        ours.call("set", background=True)
        during = [latencies()]
        while not (totals := ours.call("maintenance"))["finished"]:
            during.append(latencies())
        ours.call("set", background=False)
        idle_after = [latencies() for _ in range(3)]
        slow, fast = at_equal_recall([before, ours.save("after")], stream.last)
    return (
        stream.name,
        f"{totals['predicted_gain']:.1f}",
        f"{1e6 * (slow - fast) / BATCH:.1f}",
        *(f"{1e6 * np.quantile(t, 0.99):.0f}" for t in (idle_before, during, idle_after)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["sift"])
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--ablate", action="store_true", help="compare policies instead")
    parser.add_argument("--plot", type=Path, help="a picture of recall and latency over time")
    arguments = parser.parse_args()
    streams = (
        Stream(name, workload) for name in arguments.sets for workload in arguments.workloads
    )
    if arguments.ablate:
        caught_up = []
        for stream in streams:
            ablate(stream)
            caught_up.append(neglect(stream))
        columns = ("Predicted gain", "Measured gain", "p99 before", "p99 during", "p99 after")
        header("Catching up, in microseconds", "Workload", *columns)
        for cells in caught_up:
            row(*cells)
        return
    runs = compare(streams, not arguments.no_peers)
    if arguments.plot:
        plot(runs, arguments.plot)


if __name__ == "__main__":
    main()
