"""FAISS's id selectors. They can be pickled, and combined with `~`, `&`, `|` and `^`."""

from collections.abc import Set
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import Bytes, IdsLike, as_id, as_ids, as_integer

T = TypeVar("T")


class IDSelector:
    """A set of ids: those that a search may return, or that `remove_ids` takes out."""

    __slots__ = ("_arguments", "_core")

    def __init__(self, core: _core.Selector, *arguments: object) -> None:
        self._core = core
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def is_member(self, id: SupportsIndex) -> bool:
        return _core.is_member(self._core, as_id("id", id))

    def __invert__(self) -> "IDSelector":
        return IDSelectorNot(self)

    def __and__(self, other: "Filter") -> "IDSelector":
        return IDSelectorAnd(self, other)

    def __or__(self, other: "Filter") -> "IDSelector":
        return IDSelectorOr(self, other)

    def __xor__(self, other: "Filter") -> "IDSelector":
        return IDSelectorXOr(self, other)


Filter: TypeAlias = IDSelector | IdsLike


class IDSelectorAll(IDSelector):
    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(_core.select_all())


class IDSelectorRange(IDSelector):
    """The ids from `imin` up to, but not including, `imax`."""

    __slots__ = ()

    def __init__(self, imin: SupportsIndex, imax: SupportsIndex) -> None:
        super().__init__(_core.select_range(as_id("imin", imin), as_id("imax", imax)), imin, imax)


class IDSelectorBatch(IDSelector):
    """The ids listed, which are copied. As in FAISS, their count may be given before them."""

    __slots__ = ()

    def __init__(self, first: IdsLike, ids: IdsLike | None = None, /) -> None:
        listed = as_ids(first if ids is None else ids)
        if ids is not None:
            listed = listed[: _count(first, len(listed))]
        super().__init__(_core.select_ids(listed), listed.copy())


class IDSelectorArray(IDSelectorBatch):
    """The same as `IDSelectorBatch`."""

    __slots__ = ()


class IDSelectorBitmap(IDSelector):
    """Id i is in if bit i % 8 of byte i // 8 is set. A contiguous array is read where it lies.

    As in FAISS, a count of bytes may be given before it.
    """

    __slots__ = ()

    def __init__(self, first: Bytes | int, bitmap: Bytes | None = None, /) -> None:
        bits: NDArray[Any] = np.asarray(first if bitmap is None else bitmap)
        if bits.dtype != np.uint8 or bits.ndim != 1:
            raise TypeError(
                f"a bitmap must be a 1-D uint8 array, and this is {bits.ndim}-D {bits.dtype}: make "
                'it with np.packbits(mask, bitorder="little"), or pass the mask itself as `sel`'
            )
        if bitmap is not None:
            # Programs often give the number of bits, which works in FAISS while no id is larger.
            bits = bits[: _count(first, 8 * len(bits))]
        bits = np.ascontiguousarray(bits)
        super().__init__(_core.select_bitmap(bits), bits)


class IDSelectorNot(IDSelector):
    __slots__ = ()

    def __init__(self, sel: Filter) -> None:
        inner = as_selector(sel)
        super().__init__(_core.select_not(inner._core), inner)


class _Pair(IDSelector):
    __slots__ = ()
    _join = staticmethod(_core.select_and)

    def __init__(self, lhs: Filter, rhs: Filter) -> None:
        a, b = as_selector(lhs), as_selector(rhs)
        super().__init__(self._join(a._core, b._core), a, b)


class IDSelectorAnd(_Pair):
    __slots__ = ()


class IDSelectorOr(_Pair):
    __slots__ = ()
    _join = staticmethod(_core.select_or)


class IDSelectorXOr(_Pair):
    __slots__ = ()
    _join = staticmethod(_core.select_xor)


def _count(value: Any, most: int) -> int:
    return as_integer("the count", value, 0, most)


def lists_ids(sel: Filter) -> bool:
    """Tell whether `sel` is plain ids, and not a selector, a range or a mask."""
    if isinstance(sel, np.ndarray):
        return bool(sel.dtype.kind != "b")
    if isinstance(sel, IDSelector) or (isinstance(sel, range) and sel.step == 1):
        return False
    if type(sel).__module__.partition(".")[0] == "faiss":
        raise TypeError(
            f"{type(sel).__name__} belongs to another copy of FAISS: use faiss_aps's of that name"
        )
    return isinstance(sel, Set) or np.asarray(sel).dtype != np.bool_


def as_selector(sel: Filter) -> IDSelector:
    """Return a selector for ids, a range of them, or a boolean mask that is indexed by id."""
    if isinstance(sel, IDSelector):
        return sel
    if isinstance(sel, range) and sel.step == 1:
        return IDSelectorRange(sel.start, max(sel.start, sel.stop))
    if lists_ids(sel):
        return IDSelectorBatch(sel)
    mask = np.asarray(sel)
    if mask.ndim != 1:
        raise ValueError(f"a mask must have shape (n,), and this has {mask.shape}")
    return IDSelectorBitmap(np.packbits(mask, bitorder="little"))


def swig_ptr(array: T) -> T:
    """Return the array. Where FAISS takes a pointer to one, faiss_aps takes it whole."""
    return array
