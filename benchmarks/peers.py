"""Ours, given only a target, beside the fastest indexes, each tuned on the true answers.

Each index is built once and kept on disk. A sweep over its knobs finds its best setting for each
cell. Then the peers that come near the fastest race ours, interleaved, at our measured recall.
On one thread the clock is the process's CPU time.
"""

import argparse
import json
import math
import multiprocessing
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from contenders import PEERS, Aps, Contender
from datasets import CACHE, SETS, ensure
from harness import CORES, MAIN_SETS, Case, Labels, Result, Truth, header, interleave, row

KS = (10, 100)
TARGETS = (0.9, 0.95, 0.99)
MODES = {"single": (True, 1), "batch": (False, 1), f"batch, {CORES} threads": (False, CORES)}
OURS = "faiss-aps"
SWEEP_QUERIES = 300
RACE_QUERIES = 1000
EMBEDDINGS = ["text", "headwords", "spans", "passages", "terms"]
NEAR = 1.3  # A peer races if its sweep is within this factor of the fastest.
HOPELESS = 4  # A sweep ends at this factor of the fastest so far.

contender: Contender  # of a worker process


def open_index(kind: type[Contender], setting: Any, name: str, folder: Path) -> float:
    """Load an index in this process, after building it if need be. Return the build's CPU time."""
    global contender
    data = ensure(name)
    contender = kind(setting, data.metric, folder)
    done = folder / "seconds"
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        base, start = data.load()[0], time.process_time()
        contender.build(base)
        done.write_text(str(time.process_time() - start))
    contender.load(np.load(data.path("base"), mmap_mode="r").shape[1])
    return float(done.read_text())


def run_index(queries: Any, k: int, effort: float, depth: float, mode: str) -> Result:
    single, threads = MODES[mode]
    contender.tune(k, effort, depth, threads)
    labels: Labels = np.empty((0, k), np.int64)
    calls = contender.singly(queries) if single else []
    clock = time.process_time if threads == 1 else time.perf_counter
    start = clock()
    for call, arguments in calls:
        call(*arguments)
    if not single:
        labels = contender.search(queries)
    return Result(labels, (clock() - start) / len(queries), 0, np.empty(0))


class Worker(ProcessPoolExecutor):
    """One index in a process of its own."""

    def __init__(self, name: str, peer: str, setting: Any) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.folder = folder_of(name, peer, setting)
        self.opened = self.submit(open_index, PEERS.get(peer, Aps), setting, name, self.folder)

    def run(self, truth: Truth, k: int, effort: float, depth: float, mode: str) -> Result:
        self.opened.result()
        return self.submit(run_index, truth.queries, k, effort, depth, mode).result()

    def recall(self, truth: Truth, k: int, effort: float, depth: float) -> tuple[float, float]:
        """Return the recall of a batch, and its seconds per query."""
        result = self.run(truth, k, effort, depth, "batch")
        return float(truth.recalls(result.labels).mean()), result.seconds


def folder_of(name: str, peer: str, setting: Any) -> Path:
    """Sets that differ only in their queries share an index."""
    base = f"{SETS[name].folder}-{SETS[name].metric}"
    return CACHE / "peers" / base / re.sub(r"\W+", "-", f"{peer} {setting}").strip("-")


def odds(recall: Any) -> Any:
    """The scale of recall on which the logarithm of time is about straight."""
    return -np.log(np.maximum(1 - np.asarray(recall), 1e-4))


@dataclass
class Curve:
    """One build at one k and depth, over rising efforts."""

    peer: str
    setting: Any
    k: int
    depth: float
    points: dict[str, list[float]]  # effort, recall, and the seconds of "single" and "batch"

    def at(self, recall: float, column: str) -> float:
        reached = np.maximum.accumulate(self.points["recall"])
        if reached[-1] < recall:
            return math.inf
        return float(np.exp(np.interp(odds(recall), odds(reached), np.log(self.points[column]))))


def fastest(curves: list[Curve], k: int, recall: float, column: str) -> float:
    return min((c.at(recall, column) for c in curves if c.k == k), default=math.inf)


def sweep(worker: Worker, curve: Curve, truth: Truth, before: list[Curve]) -> Curve:
    """Raise the effort until the highest target is passed, or until that is hopeless."""
    effort = curve.k if PEERS[curve.peer].effort_from_k else 1
    limits = [HOPELESS * fastest(before, curve.k, target, "single") for target in TARGETS]
    recall, seconds = 0.0, 0.0
    while recall < 1 - (1 - TARGETS[-1]) / 1.5 and effort < 5000:
        earlier, (recall, seconds) = recall, worker.recall(truth, curve.k, effort, curve.depth)
        singly = worker.run(truth, curve.k, effort, curve.depth, "single").seconds
        for column, value in zip(curve.points, (effort, recall, singly, seconds), strict=True):
            curve.points[column].append(value)
        stalled = odds(recall) - odds(earlier) < 0.03 and recall > 0.5
        if stalled or (recall < TARGETS[0] and seconds > limits[0]) or seconds > limits[-1]:
            break
        effort = math.ceil(effort * (2.5 if recall < 0.75 else 1.6))
    return curve


def sweep_all(case: Case, peers: list[str], builds: dict[str, list[float]]) -> list[Curve]:
    """Return the curves that are on disk, after sweeping those of `peers` that are not."""
    truth, curves = case.truth[:SWEEP_QUERIES], list[Curve]()
    for peer in PEERS:
        for setting in PEERS[peer].settings(*case.base.shape):
            folder = folder_of(case.name, peer, setting)
            saved = folder / f"curves-{case.name}.json"
            if not saved.exists() and peer not in peers:
                continue
            if not saved.exists():
                with Worker(case.name, peer, setting) as worker:
                    own: list[Curve] = []
                    for k, depth in product(KS, PEERS[peer].depths):
                        columns = {
                            c: list[float]() for c in ("effort", "recall", "single", "batch")
                        }
                        blank = Curve(peer, setting, k, depth, columns)
                        own.append(sweep(worker, blank, truth, curves + own))
                saved.write_text(json.dumps([asdict(curve) for curve in own]))
            curves += [Curve(**c) for c in json.loads(saved.read_text())]
            builds[peer].append(float((folder / "seconds").read_text()))
    return curves


def finalists(curves: list[Curve], k: int, recall: float, column: str) -> list[Curve]:
    """Return the best curve of each peer that is near the fastest."""
    ranked = sorted((c for c in curves if c.k == k), key=lambda c: c.at(recall, column))
    best = {curve.peer: curve for curve in reversed(ranked)}
    return [c for c in best.values() if c.at(recall, column) <= NEAR * ranked[0].at(recall, column)]


@dataclass
class Cell:
    name: str
    k: int
    target: float
    recall: float
    mode: str
    ours: float
    lists: float  # ours without links, at the same target
    peer: str
    theirs: float


def race(case: Case, ours: Worker, lists: Worker, curves: list[Curve]) -> Iterator[Cell]:
    truth = case.truth[:RACE_QUERIES]
    with ExitStack() as stack:
        workers: dict[Path, Worker] = {}
        for k, target in product(KS, TARGETS):
            for own in (ours, lists):  # The first audits are over after this.
                own.run(case.truth, k, target, 1, "batch")
            recall = ours.recall(truth, k, target, 1)[0]
            for mode, (single, threads) in MODES.items():
                column = "single" if single else "batch"
                runs = [partial(own.run, truth, k, target, 1, mode) for own in (ours, lists)]
                scales = []
                near = finalists(curves, k, recall, column)
                for curve in near:
                    folder = folder_of(case.name, curve.peer, curve.setting)
                    if folder not in workers:
                        worker = Worker(case.name, curve.peer, curve.setting)
                        workers[folder] = stack.enter_context(worker)
                    knobs = (truth, k, round(curve.at(recall, "effort")), curve.depth)
                    # A whole effort misses our recall a little. The sweep says what that is worth.
                    theirs = min(workers[folder].recall(*knobs)[0], max(curve.points["recall"]))
                    scales.append(curve.at(recall, column) / curve.at(theirs, column))
                    runs.append(partial(workers[folder].run, *knobs, mode))
                linked, plain, *others = interleave(runs, pause=0.2 if threads > 1 else 0)
                best, peer = min(
                    zip(np.multiply(others, scales), (c.peer for c in near), strict=True)
                )
                yield Cell(case.name, k, target, recall, mode, linked, plain, peer, float(best))


def mean(ratios: list[float]) -> float:
    return float(np.exp(np.mean(np.log(ratios))))


def plot(lines: dict[str, dict[str, list[tuple[float, float]]]], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = math.ceil(len(lines) / 3)
    figure, axes = plt.subplots(rows, 3, figsize=(12, 3.7 * rows), squeeze=False)
    colours = dict(zip(PEERS, plt.colormaps["tab10"](range(len(PEERS))), strict=True))
    for panel, (name, by_peer) in zip(axes.flat, lines.items(), strict=False):
        for peer, points in by_peer.items():
            style = {"color": "black", "marker": "o"} if peer == OURS else {"color": colours[peer]}
            panel.loglog(
                [1 - r for r, _ in points], [1 / s for _, s in points], label=peer, **style
            )
        panel.set(title=name, xlim=(0.2, 0.008), xlabel="recall at 10", ylabel="queries per second")
        panel.set_xticks([0.2, 0.1, 0.05, 0.01], ["0.8", "0.9", "0.95", "0.99"])
        panel.set_xticks([], minor=True)
    for unused in axes.flat[len(lines) :]:
        unused.set_axis_off()
    legend = {line.get_label(): line for panel in axes.flat for line in panel.lines}
    figure.legend(legend.values(), legend, loc="lower center", ncols=6, fontsize="small")
    figure.tight_layout(rect=(0, 0.07, 1, 1))
    figure.savefig(path, dpi=75)


def frontier(curves: list[Curve]) -> list[tuple[float, float]]:
    recalls = [1 - float(miss) for miss in np.geomspace(0.2, 0.008, 12)]
    return [(r, s) for r in recalls if (s := fastest(curves, KS[0], r, "single")) < math.inf]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sets", nargs="+", default=list(dict.fromkeys([*EMBEDDINGS, *MAIN_SETS, "hog"]))
    )
    sweeps = "the peers to sweep; those that were swept before race too"
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS), help=sweeps)
    parser.add_argument("--sweep-only", action="store_true")
    parser.add_argument("--keep", action="store_true", help="use our indexes of the last run")
    parser.add_argument("--plot", type=Path, help="a picture of recall against throughput")
    arguments = parser.parse_args()
    for folder in [] if arguments.keep else list((CACHE / "peers").glob(f"*/{OURS}-*")):
        shutil.rmtree(folder)
    cells: list[Cell] = []
    behind: dict[str, list[float]] = defaultdict(list)
    lines, build_rows = {}, []
    columns = (f"{mode}: {part}" for mode in MODES for part in ("ours", "fastest peer", "ratio"))
    header("Microseconds per query", "Set", "k", "Recall", *columns, "single: ours without links")
    for name in arguments.sets:
        case, builds = Case(name), defaultdict[str, list[float]](list)
        curves = sweep_all(case, arguments.peers, builds)
        if arguments.sweep_only:
            continue
        by_peer = {peer: [c for c in curves if c.peer == peer] for peer in builds}
        settings = Aps.settings(*case.base.shape)
        with Worker(name, OURS, settings[0]) as ours, Worker(name, OURS, settings[1]) as lists:
            raced = list(race(case, ours, lists, curves))
            few = case.truth[:RACE_QUERIES]
            own = [
                (ours.recall(few, KS[0], t, 1)[0], ours.run(few, KS[0], t, 1, "single").seconds)
                for t in (0.8, 0.9, 0.95, 0.98, 0.99)
            ]
            build_rows.append((name, [one.opened.result() for one in (ours, lists)], builds))
        lines[name] = {OURS: own} | {peer: frontier(own) for peer, own in by_peer.items()}
        for first in range(0, len(raced), len(MODES)):
            same = raced[first : first + len(MODES)]
            parts = (
                (
                    f"{1e6 * c.ours:.0f}",
                    f"{1e6 * c.theirs:.0f} {c.peer}",
                    f"**{c.theirs / c.ours:.2f}×**",
                )
                for c in same
            )
            texts = (text for part in parts for text in part)
            row(name, same[0].k, f"{same[0].recall:.3f}", *texts, f"{1e6 * same[0].lists:.0f}")
            for peer, its in by_peer.items():
                where = (same[0].k, same[0].recall, "single")
                behind[peer].append(fastest(its, *where) / fastest(curves, *where))
        cells += raced
    if not cells:
        return

    summary = ("Sets", "Mode", "Geometric mean", "Least", "Cells lost", "Ours without links")
    header("The fastest peer's time over ours", *summary)
    for sets, mode in product(("embeddings", "all"), MODES):
        some = [c for c in cells if c.mode == mode and (sets == "all" or c.name in EMBEDDINGS)]
        if ratios := [c.theirs / c.ours for c in some]:
            lost = f"{sum(r < 1 for r in ratios)} of {len(ratios)}"
            gains = [c.lists / c.ours for c in some]
            plain = f"{mean(gains):.2f}×, at least {min(gains):.2f}×"
            row(sets, mode, f"{mean(ratios):.2f}×", f"{min(ratios):.2f}×", lost, plain)
    one, two = ([c.ours for c in cells if c.mode == mode] for mode in list(MODES)[1:])
    print(f"\nOurs is {mean(list(np.divide(one, two))):.2f}× as fast on {CORES} threads as on one.")
    header("Single queries, in the sweeps", "Peer", "Time over the fastest peer's", "Cells reached")
    for peer, ratios in behind.items():
        reached = [ratio for ratio in ratios if ratio < math.inf]
        row(peer, f"{mean(reached):.2f}×" if reached else "", f"{len(reached)} of {len(ratios)}")
    title = "CPU seconds to build and save; a peer's quickest setting"
    header(title, "Set", OURS, "without links", *PEERS)
    for name, seconds, builds in build_rows:
        row(
            name,
            *(f"{own:.1f}" for own in seconds),
            *(f"{min(builds[p]):.0f}" if builds[p] else "" for p in PEERS),
        )
    if arguments.plot:
        plot(lines, arguments.plot)


if __name__ == "__main__":
    main()
