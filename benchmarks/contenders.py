"""The indexes that benchmarks/peers.py compares, each behind the thinnest call that it offers."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import faiss
import numpy as np

from datasets import Matrix
from harness import Labels, faiss_metric

Calls = list[tuple[Callable[..., object], tuple[Any, ...]]]


def list_counts(rows: int) -> list[int]:
    return [32 * round(factor * math.sqrt(rows) / 32) for factor in (1, 3)]


class Contender:
    """An index in a folder of its own. `effort` is its main search knob and `depth` its second."""

    depths: ClassVar[Sequence[float]] = (1,)
    effort_from_k: ClassVar[bool] = False  # whether the effort must be at least k

    def __init__(self, setting: Any, metric: str, folder: Path) -> None:
        self.setting, self.is_l2, self.folder = setting, metric == "l2", folder
        self.metric, self.path = metric, str(folder / "index")
        self.index: Any = None

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        raise NotImplementedError

    def build(self, base: Matrix) -> None:
        """Build the index and save it."""
        raise NotImplementedError

    def load(self, d: int) -> None:
        raise NotImplementedError

    def tune(self, k: int, effort: float, depth: float, threads: int) -> None:
        self.k, self.effort, self.depth, self.threads = k, effort, round(depth * k), threads

    def search(self, queries: Matrix) -> Labels:
        raise NotImplementedError

    def singly(self, queries: Matrix) -> Calls:
        """Return one ready call for each query."""
        raise NotImplementedError


class Aps(Contender):
    """Ours, through the Python package. Its effort is the recall target."""

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        return ["Maintain,IVF,APS,Links", "Maintain,IVF,APS"]

    def build(self, base: Matrix) -> None:
        import faiss_aps

        index = faiss_aps.index_factory(base.shape[1], self.setting, faiss_metric(self.metric))
        index.add(base)
        faiss_aps.write_index(index, self.path)

    def load(self, d: int) -> None:
        import faiss_aps

        self.index = faiss_aps.read_index(self.path)

    def tune(self, k: int, effort: float, depth: float, threads: int) -> None:
        self.k, self.index.recall_target, self.index.max_threads = k, effort, threads

    def search(self, queries: Matrix) -> Labels:
        return np.asarray(self.index.search(queries, self.k)[1])

    def singly(self, queries: Matrix) -> Calls:
        return [(self.index.search, (query[None], self.k)) for query in queries]


class FastScan(Contender):
    depths = (2, 4, 10, 25)

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        few, many = list_counts(rows)
        shapes = ((few, 2, "fs"), (many, 2, "fs"), (few, 4, "fs"), (few, 4, "fsr"))
        return [f"IVF{lists},PQ{d // width}x4{kind},RFlat" for lists, width, kind in shapes]

    def build(self, base: Matrix) -> None:
        index = faiss.index_factory(base.shape[1], self.setting, faiss_metric(self.metric))
        faiss.extract_index_ivf(index).cp.max_points_per_centroid = 50
        index.train(base[:150_000])
        index.add(base)
        faiss.write_index(index, self.path)

    def load(self, d: int) -> None:
        self.index = faiss.read_index(self.path)

    def tune(self, k: int, effort: float, depth: float, threads: int) -> None:
        self.k = k
        faiss.omp_set_num_threads(threads)
        faiss.extract_index_ivf(self.index).nprobe = effort
        self.index.k_factor = depth

    def search(self, queries: Matrix) -> Labels:
        return np.asarray(self.index.search(queries, self.k)[1])

    def singly(self, queries: Matrix) -> Calls:
        self.out = np.empty(self.k, np.float32), np.empty(self.k, np.int64)
        out = [faiss.swig_ptr(array) for array in self.out]
        return [(self.index.search_c, (1, faiss.swig_ptr(q), self.k, *out)) for q in queries]


class RabitqIvf(Contender):
    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        few, many = list_counts(rows)
        return [(few, 32), (many, 32), (few, 8), (many, 8)]

    def build(self, base: Matrix) -> None:
        import rabitqlib

        lists, bits = self.setting
        metric = "l2" if self.is_l2 else "ip"
        index = rabitqlib.IvfIndex(base.shape[1], lists, nbits=bits, metric=metric, seed=1)
        index.train(base[: 50 * lists], num_threads=0)
        index.add(base, num_threads=0, fast_quantization=True)
        index.save(self.path)

    def load(self, d: int) -> None:
        import rabitqlib

        self.index = rabitqlib.IvfIndex.load(self.path)

    def search(self, queries: Matrix) -> Labels:
        found = self.index.search(queries, self.k, self.effort, num_threads=self.threads)
        return np.asarray(found[0])

    def singly(self, queries: Matrix) -> Calls:
        return [(self.index.search, (query[None], self.k, self.effort)) for query in queries]


class SymphonyQg(RabitqIvf):
    effort_from_k = True

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        return [(32, 100), (64, 100)]

    def build(self, base: Matrix) -> None:
        import rabitqlib

        metric = "l2" if self.is_l2 else "ip"
        degree, effort = self.setting
        index = rabitqlib.SymqgIndex(
            base.shape[1], max_degree=degree, ef_construction=effort, metric=metric, seed=1
        )
        index.add(base, num_threads=0)
        index.save(self.path)

    def load(self, d: int) -> None:
        import rabitqlib

        self.index = rabitqlib.SymqgIndex.load(self.path)


class RabitqHnsw(RabitqIvf):
    effort_from_k = True

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        return [(16, 100), (32, 100)]

    def build(self, base: Matrix) -> None:
        import rabitqlib

        degree, effort = self.setting
        metric = "l2" if self.is_l2 else "ip"
        index = rabitqlib.HnswIndex(
            base.shape[1], nbits=9, M=degree, ef_construction=effort, metric=metric, seed=1
        )
        index.add(base, num_threads=0, fast_quantization=True)
        index.save(self.path)

    def load(self, d: int) -> None:
        import rabitqlib

        self.index = rabitqlib.HnswIndex.load(self.path)


class Svs(Contender):
    """Vamana on 16-bit floats. Its LVQ and LeanVec codes run on Intel processors only."""

    effort_from_k = True

    @staticmethod
    def settings(rows: int, d: int) -> Sequence[Any]:
        return [32, 64]

    def _parts(self) -> list[str]:
        return [str(self.folder / part) for part in ("config", "graph", "data")]

    def build(self, base: Matrix) -> None:
        import svs

        shape = svs.VamanaBuildParameters(graph_max_degree=self.setting, window_size=64)
        distance = svs.DistanceType.L2 if self.is_l2 else svs.DistanceType.MIP
        index = svs.Vamana.build(
            shape, base.astype(np.float16), distance, faiss.omp_get_max_threads()
        )
        index.save(*self._parts())

    def load(self, d: int) -> None:
        import svs

        config, graph, data = self._parts()
        distance = svs.DistanceType.L2 if self.is_l2 else svs.DistanceType.MIP
        rows = svs.VectorDataLoader(data, svs.DataType.float16, dims=d)
        self.index = svs.Vamana(config, svs.GraphLoader(graph), rows, distance)

    def tune(self, k: int, effort: float, depth: float, threads: int) -> None:
        self.k, self.index.search_window_size, self.index.num_threads = k, effort, threads

    def search(self, queries: Matrix) -> Labels:
        return np.asarray(self.index.search(queries, self.k)[0], np.int64)

    def singly(self, queries: Matrix) -> Calls:
        return [(self.index.search, (query[None], self.k)) for query in queries]


# The usual winners come first, so that the sweeps of the others can be cut short.
PEERS: dict[str, type[Contender]] = {
    "rabitqlib SymphonyQG": SymphonyQg,
    "rabitqlib IVF": RabitqIvf,
    "FAISS PQ4 FastScan": FastScan,
    "rabitqlib HNSW": RabitqHnsw,
    "SVS Vamana": Svs,
}
