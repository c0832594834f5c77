"""The index, with FAISS's Python methods."""

from os import PathLike
from typing import Any, Literal, Self, SupportsIndex, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import (
    FLOAT32,
    INT64,
    MAX_ID,
    Floats,
    Ids,
    IdsLike,
    as_id,
    as_ids,
    as_integer,
    as_new_ids,
    as_vectors,
    output,
)
from ._attributes import Attributes
from ._parameters import SearchParameters, settings_for
from ._reports import MaintenanceReport, QueryStats, Statistics
from ._selectors import Filter, as_selector, lists_ids

BYTES_PER_NUMBER = {"fp32": 4, "fp16": 2, "sq8": 1}
# A file leaves these out, but a copy should behave as its original does.
UNSAVED = ("max_codes", "max_threads", "parallel_query")


class DirectMap:
    """How an IVF index finds a vector by its id."""

    NoMap, Array, Hashtable = range(3)


class Index(Attributes):
    """A FAISS index together with its wrappers. Make one with `index_factory` or `read_index`.

    Threads may share it. Calls release the GIL, and Ctrl-C stops them.
    """

    __slots__ = ()

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return f"<faiss_aps.{type(self).__name__} d={self.d} ntotal={self.ntotal}>"

    def train(self, x: ArrayLike) -> None:
        self._handle.train(as_vectors(x))

    def add(self, x: ArrayLike) -> None:
        self._handle.add(as_vectors(x))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike) -> None:
        """An id that is already present gets a second entry, as in FAISS."""
        self._handle.add_with_ids(as_vectors(x), as_new_ids(ids))

    def upsert(self, x: ArrayLike, ids: ArrayLike) -> None:
        """Add each id, or replace its vector. It gives the index a direct map."""
        self._handle.upsert(as_vectors(x), as_new_ids(ids))

    def update_vectors(self, keys: ArrayLike, x: ArrayLike) -> None:
        """Replace the vectors of ids that are present. Needs a direct map, or maintenance."""
        self._handle.update(as_vectors(x), as_new_ids(keys))

    def remove_ids(self, x: Filter) -> int:
        """Remove what ids, a range, a mask or a selector names, and return how many that was."""
        if lists_ids(x):
            return self._handle.remove_listed(as_ids(cast(IdsLike, x)))
        return self._handle.remove(as_selector(x)._core)

    def reset(self) -> None:
        self._handle.reset()

    def merge_from(self, other: "Index", add_id: SupportsIndex = 0) -> None:
        """Move the other index's vectors into this one."""
        self._handle.merge_from(handle_of(other), as_id("add_id", add_id))

    def search(
        self,
        x: ArrayLike,
        k: SupportsIndex,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        label: str | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
        D: Floats | None = None,
        I: Ids | None = None,
    ) -> tuple[Floats, Ids]:
        """Return the distances and ids of each query's k nearest, as arrays of shape (n, k).

        `sel` limits the answer to some ids. Where there are too few, the rest have the id -1.
        `D` and `I`, if given, are filled and returned.
        """
        if sel is None and params is None and D is None and I is None:
            found = self._handle.try_search(x, k, recall_target, confidence, label)
            if found is not None:
                return found
        x = as_vectors(x)
        D, I = _answers(x, k, D, I)
        self._handle.search(
            x, D, I, settings_for(params, sel, recall_target, confidence, label), None
        )
        return D, I

    def search_and_reconstruct(
        self,
        x: ArrayLike,
        k: SupportsIndex,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        label: str | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
        D: Floats | None = None,
        I: Ids | None = None,
        R: Floats | None = None,
    ) -> tuple[Floats, Ids, Floats]:
        """As `search`, and also return the vectors found, with shape (n, k, d)."""
        x = as_vectors(x)
        D, I = _answers(x, k, D, I)
        R = output("R", R, (*I.shape, self.d), FLOAT32)
        self._handle.search(x, D, I, settings_for(params, sel, recall_target, confidence, label), R)
        return D, I, R

    def search_with_statistics(
        self,
        x: ArrayLike,
        k: SupportsIndex,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        label: str | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
    ) -> tuple[Floats, Ids, list[QueryStats]]:
        """As `search`, and also return each query's work and status."""
        x = as_vectors(x)
        D, I = _answers(x, k, None, None)
        settings = settings_for(params, sel, recall_target, confidence, label)
        return D, I, self._handle.search_with_statistics(x, D, I, settings)

    def range_search(
        self,
        x: ArrayLike,
        thresh: float,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        label: str | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
    ) -> tuple[NDArray[np.uint64], Floats, Ids]:
        """Return `lims`, distances and ids. Query i's are at `lims[i]:lims[i + 1]`."""
        settings = settings_for(params, sel, recall_target, confidence, label)
        return self._handle.range_search(as_vectors(x), thresh, settings)

    def assign(self, x: ArrayLike, k: SupportsIndex, labels: Ids | None = None) -> Ids:
        """As `search`, but return only the ids."""
        return self.search(x, k, I=labels)[1]

    def reconstruct(self, key: SupportsIndex, x: Floats | None = None) -> Floats:
        """Return the vector of an id. An IVF index needs a direct map, or maintenance."""
        x = output("x", x, (self.d,), FLOAT32)
        self.reconstruct_batch(as_id("key", key), x[np.newaxis])
        return x

    def reconstruct_batch(self, key: ArrayLike, x: Floats | None = None) -> Floats:
        ids = as_ids(key)
        x = output("x", x, (len(ids), self.d), FLOAT32)
        self._handle.reconstruct(ids, x)
        return x

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Floats | None = None) -> Floats:
        """Return the vectors of `ni` ids from `n0` on, or of all up to `ntotal`."""
        n0 = as_integer("n0", n0, 0)
        ni = as_integer("ni", self.ntotal - n0 if ni == -1 else ni, 0, MAX_ID - n0)
        x = output("x", x, (ni, self.d), FLOAT32)
        x.fill(np.nan)  # An IVF index skips the ids that it does not have.
        self._handle.reconstruct_n(n0, x)
        return x

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.set_direct_map_type(DirectMap.Array if new_maintain_direct_map else DirectMap.NoMap)

    def set_direct_map_type(self, type: int) -> None:
        """Choose one of `DirectMap`'s types. A maintained index keeps its hash table."""
        self._handle.set_direct_map_type(type)

    def calibrate(self, queries: ArrayLike) -> None:
        """Calibrate on sample queries, which are not kept. A thousand are enough."""
        self._handle.calibrate(as_vectors(queries))

    def statistics(self, label: str | None = None) -> Statistics:
        """Of all searches, or of those that had this label."""
        return self._handle.statistics(label)

    def maintain(self, seconds: float | None = None, dry_run: bool = False) -> MaintenanceReport:
        """Do all pending splits and merges. No new round of them is begun after `seconds`."""
        return self._handle.maintain(seconds, dry_run)

    def keep_originals(self, precision: Literal["fp32", "fp16", "sq8"] = "fp32") -> None:
        """For an empty index with lossy codes: keep each vector added, and re-rank with it."""
        if precision not in BYTES_PER_NUMBER:
            raise ValueError(f"precision {precision!r} is none of {', '.join(BYTES_PER_NUMBER)}")
        self._handle.keep_originals(BYTES_PER_NUMBER[precision])

    def map_originals(self, folder: str | PathLike[str]) -> None:
        """Move the kept originals to a nameless file in `folder`."""
        self._handle.map_originals(folder)

    def _extras(self) -> dict[str, Any]:
        """Return the unsaved settings, and the attributes of a user's subclass."""
        settings = {name: getattr(self, name) for name in UNSAVED if hasattr(self, name)}
        return settings | getattr(self, "__dict__", {})

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        return self._handle.serialize(), self._extras()

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        self._adopt(_core.deserialize(state[0]), state[1])

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._adopt(self._handle.clone(), self._extras())
        return twin

    def _adopt(self, handle: _core.Handle, extras: dict[str, Any]) -> None:
        self._handle = handle
        for name, value in extras.items():
            setattr(self, name, value)


def _answers(x: Floats, k: SupportsIndex, D: Floats | None, I: Ids | None) -> tuple[Floats, Ids]:
    shape = len(x), as_integer("k", k, 1)
    return output("D", D, shape, FLOAT32), output("I", I, shape, INT64)


def handle_of(index: Index) -> _core.Handle:
    if not isinstance(index, Index):
        kind = type(index)
        raise TypeError(
            f"expected a faiss_aps index, not {kind.__module__}.{kind.__name__}: "
            "faiss_aps.from_faiss converts one of FAISS's"
        )
    return index._handle
