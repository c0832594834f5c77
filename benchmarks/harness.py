"""What the benchmarks share: exact answers, our index in its own process, and the wheel's."""

import copy
import ctypes
import json
import os
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from datasets import CACHE, Matrix, ensure

Labels = NDArray[np.int64]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

RUNNER = Path(os.environ.get("FAISS_APS_RUNNER", CACHE.parent.parent / "build" / "bin" / "runner"))
CORES = os.cpu_count() or 1
MAIN_SETS = ["fashion", "sift", "words", "words-ip", "text"]


@dataclass
class Result:
    """One pass over the queries. Work is per query."""

    labels: Labels
    seconds: float
    vectors: float
    latencies: Values


def nearest(base: Matrix, queries: Matrix, metric: str) -> Labels:
    """Return the 100 nearest rows, and ten more for what rounding may swap. Cached by content."""
    digest = zlib.crc32(base, zlib.crc32(queries))
    path = CACHE / f"nearest-{metric}-{len(base)}-{len(queries)}-{digest:08x}.npy"
    if not path.exists():
        np.save(path, faiss.knn(queries, base, min(110, len(base)), faiss_metric(metric))[1])
    labels: Labels = np.load(path)
    return labels


class Truth:
    """Exact neighbours among the rows that `keep` lets through. Labels are rows of the base."""

    def __init__(
        self, base: Matrix, queries: Matrix, metric: str, keep: Mask | None = None
    ) -> None:
        self.base, self.queries, self.metric = base, queries, metric
        rows = np.arange(len(base)) if keep is None else np.flatnonzero(keep)
        near = nearest(base if keep is None else base[rows], queries, metric)
        keys = self._keys(queries, rows[near])
        order = np.argsort(keys, axis=1)
        self.keys = np.take_along_axis(keys, order, axis=1)
        self.labels = np.take_along_axis(rows[near], order, axis=1)

    def _keys(self, queries: Matrix, labels: Labels) -> Values:
        keys = np.empty(labels.shape)
        for i, (query, rows) in enumerate(zip(queries, labels, strict=True)):
            found = self.base[rows].astype(np.float64)
            keys[i] = (
                np.square(found - query).sum(axis=1) if self.metric == "l2" else -found @ query
            )
        return np.where(labels >= 0, keys, np.inf)

    def __getitem__(self, rows: slice | Labels) -> Self:
        """Return the truth for some of the queries."""
        part = copy.copy(self)
        part.queries, part.keys, part.labels = (
            self.queries[rows],
            self.keys[rows],
            self.labels[rows],
        )
        return part

    def recalls(self, labels: Labels) -> Values:
        """Return each query's share of its exact top k. A tie with the k-th counts."""
        k = min(labels.shape[1], self.keys.shape[1])
        edge = self.keys[:, k - 1 : k]
        edge = edge + 1e-6 * np.abs(edge)
        row_base = len(self.base) * np.arange(len(labels))[:, None]
        hits = np.isin(labels[:, :k] + row_base, (self.labels + row_base)[self.keys <= edge])
        hits &= labels[:, :k] >= 0
        tied = self.keys[:, -1] <= edge[:, 0]  # There may be more ties than are known.
        hits[tied] = self._keys(self.queries[tied], labels[tied, :k]) <= edge[tied]
        shares: Values = hits.mean(axis=1)
        return shares


def faiss_metric(metric: str) -> int:
    return int(faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)


class Case:
    """A data set in memory, with its exact answers."""

    def __init__(self, name: str) -> None:
        data = ensure(name)
        self.name, self.metric, self.nlist = name, data.metric, data.nlist
        self.base, self.queries = data.load()
        self.truth = Truth(self.base, self.queries, self.metric)


class Ours:
    """Our index, behind benchmarks/runner.cc."""

    def __init__(self, runner: Path = RUNNER, threads: int | None = None) -> None:
        """`threads` is for the commands that name none. The default is all cores."""
        self._defaults = {} if threads is None else {"threads": threads}
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self._process = subprocess.Popen(
            [runner], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        if threads == 1:  # Processes that are compared then share a core, as cores differ in load.
            os.sched_setaffinity(self._process.pid, {max(os.sched_getaffinity(0))})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._scratch.cleanup()

    def call(self, command: str, **arguments: object) -> dict[str, Any]:
        """Run a command. Arrays among the arguments are passed as files."""
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                arguments[name] = self.folder / f"{name}.npy"
                np.save(self.folder / f"{name}.npy", value)
        assert self._process.stdin and self._process.stdout
        print(
            json.dumps({"command": command, **self._defaults, **arguments}, default=str),
            file=self._process.stdin,
            flush=True,
        )
        answer: dict[str, Any] = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Run commands in a copy of the process, which is then dropped. It needs threads=1."""
        self.call("fork")
        try:
            yield
        finally:
            self.call("exit")

    def build(self, case: Case, index: str = "APS") -> dict[str, Any]:
        return self.call(
            "build", base=case.base, metric=case.metric, index=f"IVF{case.nlist},{index}"
        )

    def save(self, name: str = "index") -> Path:
        self.call("save", path=self.folder / name)
        return self.folder / name

    def search(
        self, queries: Matrix, k: int, keep: Mask | None = None, **settings: object
    ) -> Result:
        if keep is not None:
            settings["bitmap"] = np.packbits(keep, bitorder="little")
        out = self.folder / "out"
        answer = self.call("search", queries=queries, k=k, out=out, **settings)
        labels = np.fromfile(f"{out}.labels", np.int64).reshape(-1, k)
        latencies = np.diff(np.fromfile(f"{out}.times"), prepend=0)
        return Result(labels, answer["seconds"], answer["vectors"], latencies)


def saved_index(
    name: str, factory: str = "", rows: int | None = None, runner: Path = RUNNER
) -> Path:
    """Return the file of an index on a set's first rows, which has met no query.

    It is cached until the runner's library is built again, as it holds that library's calibration.
    """
    data = ensure(name)
    factory = factory or f"IVF{data.nlist},APS"
    library = runner.resolve().parent.parent / "lib" / "libfaiss_aps.so"
    folder = CACHE / f"indexes-{zlib.crc32(bytes(library)):08x}"
    path = folder / f"{data.folder}-{data.metric}-{rows or 'all'}-{factory}"
    if not path.exists() or path.stat().st_mtime < library.stat().st_mtime:
        folder.mkdir(exist_ok=True)
        with Ours(runner) as ours:
            ours.call("build", base=data.load()[0][:rows], metric=data.metric, index=factory)
            ours.call("save", path=path)
    return path


def stock_search(
    index: Any, queries: Matrix, k: int, params: Any, single: bool = False, threads: int = CORES
) -> Result:
    """Search with the wheel. Pointers are made ahead, so that Python adds under a microsecond."""
    faiss.omp_set_num_threads(threads)
    labels = np.empty((len(queries), k), np.int64)
    distances = np.empty((len(queries), k), np.float32)
    step = 1 if single else len(queries)
    calls = [
        (
            step,
            faiss.swig_ptr(queries[i:]),
            k,
            faiss.swig_ptr(distances[i:]),
            faiss.swig_ptr(labels[i:]),
            params,
        )
        for i in range(0, len(queries), step)
    ]
    faiss.cvar.indexIVF_stats.reset()
    times = [time.perf_counter()]
    for call in calls:
        index.search_c(*call)
        times.append(time.perf_counter())
    faiss.omp_set_num_threads(CORES)
    vectors = faiss.cvar.indexIVF_stats.ndis / len(queries)
    return Result(labels, times[-1] - times[0], vectors, np.diff(times))


def least(most: int, enough: Callable[[int], bool], start: int = 1) -> int:
    """Return the least n in [1, most] that is enough, or `most`."""
    low, high = 0, min(start, most)
    while high < most and not enough(high):
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def answer_ranks(index: Any, truth: Truth, k: int) -> Labels:
    """Return the place of each true answer's list, in the order in which its query probes."""
    homes = index.quantizer.assign(truth.base[truth.labels[:, :k].ravel()], 1).reshape(-1, k)
    places = np.argsort(index.quantizer.assign(truth.queries, index.nlist), axis=1)
    return np.take_along_axis(places, homes, axis=1)


def probes_for(index: Any, truth: Truth, k: int, recall: float) -> tuple[Any, float]:
    """As tune_nprobe, for a Flat index: quickly, from where the true answers lie."""
    ranks = answer_ranks(index, truth, k)
    curve = np.cumsum(np.bincount(ranks.ravel(), minlength=index.nlist)) / ranks.size
    exact = max(1.0, float(np.interp(recall, curve, np.arange(1, index.nlist + 1))))
    return faiss.SearchParametersIVF(nprobe=int(np.ceil(exact))), exact / np.ceil(exact)


def tune_nprobe(
    index: Any, queries: Matrix, truth: Truth, k: int, recall: float, selector: Any = None
) -> tuple[Any, float]:
    """Return parameters with the least nprobe that reaches `recall`, and a factor for their time.

    A whole nprobe overshoots. The factor takes its time down to that of exactly `recall`.
    """
    nlist = faiss.extract_index_ivf(index).nlist

    @cache
    def recall_at(nprobe: int) -> float:
        params = faiss.SearchParametersIVF(nprobe=nprobe, sel=selector)
        return float(truth.recalls(stock_search(index, queries, k, params).labels).mean())

    nprobe = least(nlist, lambda n: recall_at(n) >= recall, start=8)
    below = recall_at(nprobe - 1) if nprobe > 1 else 0
    spare = np.clip((recall_at(nprobe) - recall) / max(recall_at(nprobe) - below, 1e-9), 0, 1)
    return faiss.SearchParametersIVF(nprobe=nprobe, sel=selector), float(1 - spare / nprobe)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleave(
    runs: Sequence[Callable[[], Result]], rounds: int = 3, pause: float = 0.25
) -> list[float]:
    """Run each in turn, several times over, and return the median seconds of each."""
    seconds: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for own, run in zip(seconds, runs, strict=True):
            time.sleep(pause)  # The other process's idle OpenMP threads spin for 0.2 s.
            own.append(run().seconds)
    return [float(np.median(own)) for own in seconds]


def take_turns(
    searches: Sequence[Callable[[Matrix], Result]], queries: Matrix, step: int = 250
) -> list[Result]:
    """Give each search the queries once, `step` of them at a turn, and join what each returns."""
    parts: list[list[Result]] = [[] for _ in searches]
    sides = list(zip(parts, searches, strict=True))
    for first in range(0, len(queries), step):
        for own, search in sides:
            own.append(search(queries[first : first + step]))
        sides.reverse()  # No side always goes first.
    return [
        Result(
            np.concatenate([part.labels for part in own]),
            sum(part.seconds for part in own),
            float(np.average([p.vectors for p in own], weights=[len(p.labels) for p in own])),
            np.concatenate([part.latencies for part in own]),
        )
        for own in parts
    ]


def heap_bytes() -> int:
    """Return the bytes that malloc has handed out in this process."""

    class Heap(ctypes.Structure):
        _fields_ = [("counters", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    counters = mallinfo().counters
    return int(counters[4] + counters[7])  # mapped, and in use in arenas


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *names: str) -> None:
    print(f"\n### {title}\n")
    row(*names)
    print("|" + "---|" * len(names), flush=True)
