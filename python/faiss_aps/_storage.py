"""Saving, loading, copying, and exchanging indexes with the `faiss` module."""

import copy
from collections.abc import Iterator
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._arrays import Bytes
from ._classes import upgrade
from ._index import Index, handle_of

SomeIndex = TypeVar("SomeIndex", bound=Index)


def write_index(index: Index, path: str | PathLike[str]) -> None:
    """Write a file that plain FAISS can read too. `path` is replaced whole, or left as it was."""
    handle_of(index).write(path)


def read_index(path: str | PathLike[str], io_flags: int = 0) -> Index:
    """Read one of our files, or a stock one, which stays stock until you `upgrade` it."""
    return Index(_core.read_index(path, io_flags))


def serialize_index(index: Index) -> Bytes:
    """Return the bytes that `write_index` would write."""
    return handle_of(index).serialize()


def deserialize_index(data: Bytes | bytes | bytearray | memoryview) -> Index:
    array = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data
    return Index(_core.deserialize(np.frombuffer(array, np.uint8)))


def clone_index(index: SomeIndex) -> SomeIndex:
    handle_of(index)
    return copy.copy(index)


def _unsaved_settings(index: Any, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Yield what FAISS's format drops and a search obeys, by its name in a `ParameterSpace`."""
    import faiss

    index = faiss.downcast_index(index)
    for flag in "check_relative_distance", "search_bounded_queue":
        if not getattr(getattr(index, "hnsw", None), flag, True):
            raise ValueError(f"a copy cannot keep hnsw.{flag} = False: set it to True first")
    if isinstance(index, faiss.IndexIVF):
        if index.max_codes:
            yield prefix + "max_codes", index.max_codes
        if getattr(index, "polysemous_ht", 0):
            yield prefix + "ht", index.polysemous_ht
        yield from _unsaved_settings(index.quantizer, prefix + "quantizer_")
    for wrapped in "index", "base_index":
        if hasattr(index, wrapped):
            yield from _unsaved_settings(getattr(index, wrapped), prefix)


def from_faiss(index: Any, recall_target: float | None = None) -> Index:
    """Return a copy of an index of the `faiss` module, upgraded if it is IVFFlat or IVFPQ.

    Its `nprobe` stays as a floor, unless you name a target to replace it.
    """
    import faiss

    if not isinstance(index, faiss.Index):
        raise TypeError(f"expected an index of the faiss module, not {type(index).__name__}")
    ours = deserialize_index(faiss.serialize_index(index))
    for name, value in _unsaved_settings(index):
        ours._handle.set_parameter(name, value)
    if recall_target is None:
        return upgrade(ours) if ours._handle.can_upgrade() else ours
    ours.nprobe = 1
    upgrade(ours).recall_target = recall_target
    return ours


def to_faiss(index: Index) -> Any:
    """Return a stock copy for the `faiss` module, with an `nprobe` that meets the target."""
    import faiss

    stock = faiss.deserialize_index(serialize_index(index))
    if index._handle.is_maintained and index.ntotal and not faiss.extract_index_ivf(stock).ntotal:
        raise RuntimeError(
            "this maintained index has too few vectors to have trained itself, so a stock index "
            "cannot hold them: add more, or train it first"
        )
    if getattr(index, "max_codes", 0):
        faiss.extract_index_ivf(stock).max_codes = index.max_codes
    return stock
