"""Turns what users pass into the arrays and numbers that the library reads, without guessing."""

import operator
from collections.abc import Set
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]
IdsLike: TypeAlias = ArrayLike | Set[int]
Scalar = TypeVar("Scalar", bound=np.generic)

FLOAT32 = np.dtype(np.float32)
INT64 = np.dtype(np.int64)
MAX_ID = 2**63 - 1
MAX_INT = 2**31 - 1
NO_RESULT = -1


def as_vectors(x: ArrayLike) -> Floats:
    """Return contiguous float32 rows, which are `x` itself if it is that. One vector is one row."""
    array: NDArray[Any] = np.asarray(x)
    if array.dtype is not FLOAT32 or not array.flags.c_contiguous or not array.flags.aligned:
        if array.dtype.kind not in "biuf":
            raise TypeError(f"vectors must be real numbers, and these have dtype {array.dtype}")
        array = np.require(array, FLOAT32, ["C", "A"])
    if array.ndim == 2:
        return array
    if array.ndim != 1:
        raise ValueError(f"vectors must have shape (n, d) or (d,), and these have {array.shape}")
    return array[np.newaxis]


def as_ids(ids: IdsLike) -> Ids:
    """Return contiguous int64 ids. What would have to be rounded or cut is refused."""
    if type(ids) is np.ndarray and ids.dtype is INT64 and ids.ndim == 1 and ids.flags.carray:
        return ids  # The steps below take as long as removing an id.
    array = np.asarray(list(ids) if isinstance(ids, Set) else ids)
    if array.ndim > 1:
        raise ValueError(f"ids must have shape (n,), and these have {array.shape}: use ravel()")
    if array.size == 0:
        return np.empty(0, INT64)
    if array.dtype.kind not in "iu":
        raise TypeError(
            f"ids must be integers that fit in int64, and these have dtype {array.dtype}, "
            f"starting with {array.flat[0]!r}"
        )
    if array.dtype.kind == "u" and int(array.max()) > MAX_ID:
        raise ValueError(f"id {array.max()} is above the largest, {MAX_ID}")
    return np.require(array.reshape(-1), INT64, ["C", "A"])


def as_new_ids(ids: IdsLike) -> Ids:
    """As `as_ids`, for ids that are to be stored."""
    array = as_ids(ids)
    if NO_RESULT in array:
        row = np.argmax(array == NO_RESULT)
        raise ValueError(f"row {row} has the id -1, which in an answer stands for no result")
    return array


def as_integer(name: str, value: SupportsIndex, least: int, most: int = MAX_ID) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, and is {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}, outside the valid range {least} to {most}")
    return number


def as_id(name: str, value: SupportsIndex) -> int:
    return as_integer(name, value, -MAX_ID - 1)


def output(
    name: str, given: NDArray[Scalar] | None, shape: tuple[int, ...], dtype: np.dtype[Scalar]
) -> NDArray[Scalar]:
    """Return a new array for an answer, or the caller's if the answer can be written into it."""
    if given is None:
        return np.empty(shape, dtype)
    if not (
        isinstance(given, np.ndarray)
        and (given.shape, given.dtype) == (shape, dtype)
        and given.flags.carray
    ):
        raise ValueError(f"{name} must be a writable, contiguous {dtype} array of shape {shape}")
    return given
