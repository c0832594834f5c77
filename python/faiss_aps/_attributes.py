"""An index's attributes, which live in the C++ object and are checked on their way there."""

import atexit
import numbers
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np

from . import _core
from ._arrays import MAX_INT, as_integer

T = TypeVar("T")

# A fork waits for writes and maintenance, which can be waiting for the GIL: to look for signals, or
# in the `faiss` module's interrupt callback. So they are paused while the GIL can still be let go.
os.register_at_fork(
    before=_core.pause_writes,
    after_in_parent=_core.resume_writes,
    after_in_child=_core.resume_writes,
)
atexit.register(_core.pause_background)


class Reading(Generic[T]):
    """An attribute that cannot be set."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, index: None, owner: type) -> Self: ...
    @overload
    def __get__(self, index: "Attributes", owner: type) -> T: ...
    def __get__(self, index: "Attributes | None", owner: type) -> Any:
        if index is None:
            return self
        value = getattr(index._handle, self.name)
        # A float32's shortest decimal, so that 0.9 reads back as 0.9.
        return float(str(np.float32(value))) if isinstance(value, float) else value


class Setting(Reading[T]):
    def __init__(self, check: Callable[[str, Any], T]) -> None:
        self.check = check

    def __set__(self, index: "Attributes", value: T) -> None:
        setattr(index._handle, self.name, self.check(self.name, value))


def _flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, and is {value!r}")
    return bool(value)


def _real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, and is {value!r}")
    return float(value)


def _share(name: str, value: object) -> float:
    if not 0 <= np.float32(_real(name, value)) < 1:
        raise ValueError(f"{name} is {value}, outside the valid range [0, 1): 0 turns it off")
    return _real(name, value)


class Attributes:
    """They reach through id maps, transforms and refinement. One that no layer has is an error."""

    __slots__ = ("__weakref__", "_handle")
    _handle: _core.Handle

    d = Reading[int]()
    ntotal = Reading[int]()
    is_trained = Reading[bool]()
    metric_type = Reading[int]()
    nlist = Reading[int]()
    code_size = Reading[int]()

    recall_target = Setting(_real)
    """The mean share of the exact top k that searches return, in (0, 1]."""
    confidence = Setting(_share)
    """If above 0, this share of the queries each reach the target."""
    nprobe = Setting[int](partial(as_integer, least=1))
    """With a recall target, a floor on the lists read."""
    max_codes = Setting[int](partial(as_integer, least=0))
    """If above 0, a cap on the vectors read."""
    adaptive = Setting(_flag)
    """If false, the index searches as the stock one does, at a fixed `nprobe`."""
    learning = Setting(_flag)
    """If false, no query is audited, and the same query always gets the same answer."""
    max_threads = Setting[int](partial(as_integer, least=0, most=MAX_INT))
    """The most threads that a batch, an add or training may use. 0 leaves it to OpenMP."""
    parallel_query = Setting(_flag)
    """If true, one heavy query may use those threads too."""
    links = Setting[int](partial(as_integer, least=0))
    """The neighbours that each vector is linked to. Setting it links them all; 0 removes links."""
    background = Setting(_flag)
    """If true, a thread does the maintenance that would otherwise follow each write."""
    verbose = Setting(_flag)
