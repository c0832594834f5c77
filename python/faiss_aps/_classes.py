"""Ways to make an index: the factory, and FAISS's usual constructors."""

from . import _core
from ._arrays import MAX_INT, as_integer
from ._core import METRIC_INNER_PRODUCT, METRIC_L1, METRIC_L2, METRIC_Linf
from ._index import Index, handle_of

METRICS = {
    METRIC_L2: "METRIC_L2",
    METRIC_INNER_PRODUCT: "METRIC_INNER_PRODUCT",
    METRIC_L1: "METRIC_L1",
    METRIC_Linf: "METRIC_Linf",
}
MOST_PQ_BITS = 16  # FAISS's IVFPQ scanners read no wider codes.


def _size(name: str, value: int, most: int = MAX_INT) -> int:
    return as_integer(name, value, 1, most)


def _metric(metric: int) -> int:
    if metric not in METRICS:
        raise ValueError(f"metric {metric!r} is none of faiss_aps's {', '.join(METRICS.values())}")
    return int(metric)


def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Index:
    """FAISS's factory, which also takes strings like "IVF4096,APS0.9" and "Maintain,IVF,APS"."""
    return Index(_core.index_factory(_size("d", d), description, _metric(metric)))


def upgrade(index: Index) -> Index:
    """Give a stock IVFFlat or IVFPQ index a recall target, in place, and return it.

    An `nprobe` above 1 stays, as a floor.
    """
    handle_of(index).upgrade()
    return index


class IndexFlat(Index):
    """Exact search."""

    __slots__ = ()

    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        super().__init__(index_factory(d, "Flat", metric)._handle)


class IndexFlatL2(IndexFlat):
    __slots__ = ()

    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


class IndexFlatIP(IndexFlat):
    __slots__ = ()

    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)


class IndexIVFFlat(Index):
    """FAISS's own, with a fixed `nprobe`. It takes a copy of the quantizer."""

    __slots__ = ()

    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2) -> None:
        sizes = _size("d", d), _size("nlist", nlist)
        super().__init__(_core.make_ivf_flat(handle_of(quantizer), _metric(metric), *sizes))


class IndexIVFFlatAPS(IndexIVFFlat):
    """An `IndexIVFFlat` that reads as many lists as each query needs to meet `recall_target`."""

    __slots__ = ()

    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2) -> None:
        super().__init__(quantizer, d, nlist, metric)
        upgrade(self)


class IndexIVFPQ(Index):
    """FAISS's own, with a fixed `nprobe`. It takes a copy of the quantizer."""

    __slots__ = ()

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits: int, metric: int = METRIC_L2
    ) -> None:
        sizes = _size("d", d), _size("nlist", nlist), _size("M", M)
        nbits = _size("nbits", nbits, MOST_PQ_BITS)
        super().__init__(_core.make_ivf_pq(handle_of(quantizer), _metric(metric), *sizes, nbits))


class IndexIVFPQAPS(IndexIVFPQ):
    """An `IndexIVFPQ` with a recall target, which knows the most recall that its codes allow."""

    __slots__ = ()

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits: int, metric: int = METRIC_L2
    ) -> None:
        super().__init__(quantizer, d, nlist, M, nbits, metric)
        upgrade(self)


class IndexMaintained(Index):
    """Makes an IVF index split and merge its own lists. Both objects are then that one index."""

    __slots__ = ()

    def __init__(self, index: Index) -> None:
        super().__init__(handle_of(index))
        self._handle.wrap_in_maintained()


class IndexIDMap(Index):
    """Lets any index take `add_with_ids`. Both objects are then that one index."""

    __slots__ = ()
    _reconstructs = False

    def __init__(self, index: Index) -> None:
        super().__init__(handle_of(index))
        self._handle.wrap_in_id_map(self._reconstructs)


class IndexIDMap2(IndexIDMap):
    """An `IndexIDMap` that can also `reconstruct` by id."""

    __slots__ = ()
    _reconstructs = True
