"""The index that users see: it routes writes by id, and merges the shards' answers."""

import uuid
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self, SupportsIndex, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Floats, Ids, IdsLike, as_id, as_ids, as_integer, as_new_ids, as_vectors
from .._core import METRIC_L2
from .._parameters import SearchParameters
from .._reports import MaintenanceReport, Statistics
from .._selectors import Filter, as_selector, lists_ids
from ._actors import Actors
from ._journal import Record, ShardError
from ._layout import Layout
from ._records import selector_to_record

DEFAULT_TIMEOUT = 600.0  # seconds: enough for a large shard to be loaded on another node
MOST_SHARDS = 4096  # Each query goes to all of them.


class ShardedIndex:
    """A maintained index whose shards are Ray actors, and whose writes outlive them.

    `storage` is a new folder that this process and every node see at the same path. An id has one
    vector: adding it again replaces that. A write that has returned is on storage. One that raised
    `ShardError` may have reached some shards, and is safe to repeat with the same ids.

    To use the index from other Ray tasks, pass it to them.
    """

    __slots__ = ("_actors", "_layout")

    def __init__(
        self,
        d: int,
        storage: str | PathLike[str],
        shards: int,
        description: str = "Maintain,IVF,APS",
        metric: int = METRIC_L2,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        shards = as_integer("shards", shards, 1, MOST_SHARDS)
        self._layout = Layout(as_integer("d", d, 1), description, metric, shards)
        folder = _folder(storage)
        self._actors = Actors(timeout, actor_options or {})
        self._layout.create(folder)
        self._actors.start(self._layout, folder)

    @classmethod
    def open(
        cls,
        storage: str | PathLike[str],
        *,
        timeout: float = DEFAULT_TIMEOUT,
        actor_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Serve an index from its storage. Any other process that served it stops doing so."""
        index = cls.__new__(cls)
        folder = _folder(storage)
        index._layout = Layout.read(folder)
        index._actors = Actors(timeout, actor_options or {})
        index._actors.start(index._layout, folder)
        return index

    def close(self) -> None:
        """Stop the actors. There is nothing to flush."""
        self._actors.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def d(self) -> int:
        return self._layout.d

    @property
    def metric_type(self) -> int:
        return self._layout.metric

    @property
    def ntotal(self) -> int:
        return sum(count for count, _ in self._actors.call_all("size"))

    @property
    def actors(self) -> list[Any]:
        """Ray's handles, by shard."""
        return list(self._actors.handles)

    @property
    def timeout(self) -> float:
        """The seconds that a call waits for its shards, also while one is being restarted."""
        return self._actors.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._actors.timeout = seconds

    def train(self, x: ArrayLike) -> None:
        """Train each shard on `x`. Only a transform such as OPQ needs it."""
        self._actors.ask_all("tune", "train", self._storable(x))

    def add(self, x: ArrayLike) -> Ids:
        """Add under ids above all that were used before, and return those."""
        x = self._storable(x)
        largest = max(next_id for _, next_id in self._actors.call_all("size")) - 1
        [first] = self._write("reserve", {0: {"largest": largest, "count": len(x)}})
        ids = first + np.arange(len(x), dtype=np.int64)
        try:
            self.add_with_ids(x, ids)
        except ShardError as error:
            failure = ShardError(
                f"some shards may hold their part of ids {first} to {ids[-1]}: finish with "
                f"add_with_ids(x, error.ids), as another add would store those twice. {error}"
            )
            failure.ids = ids
            raise failure from error
        return ids

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike) -> None:
        """Add each id, or replace its vector. Where an id comes twice, its last row counts."""
        x, ids = self._storable(x), as_new_ids(ids)
        if len(x) != len(ids):
            raise ValueError(f"there are {len(x)} vectors but {len(ids)} ids")
        parts = self._layout.rows_by_shard(ids).items()
        self._write("upsert", {shard: {"x": x[rows], "ids": ids[rows]} for shard, rows in parts})

    upsert = add_with_ids

    def remove_ids(self, x: Filter) -> int:
        if not lists_ids(x):
            return sum(self._write_all("remove_selected", selector_to_record(as_selector(x))))
        ids = as_ids(cast(IdsLike, x))
        parts = self._layout.rows_by_shard(ids).items()
        return sum(self._write("remove", {shard: {"ids": ids[rows]} for shard, rows in parts}))

    def reset(self) -> None:
        self._write_all("reset", {})

    def search(
        self,
        x: ArrayLike,
        k: SupportsIndex,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
    ) -> tuple[Floats, Ids]:
        """As `Index.search`, over all shards. If one cannot answer, this raises `ShardError`."""
        k = as_integer("k", k, 1)
        answers = self._search("search", x, k, recall_target, confidence, sel, params)
        D, I = map(np.hstack, zip(*answers, strict=True))
        best = np.argsort(D if self.metric_type == METRIC_L2 else -D, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(D, best, axis=1), np.take_along_axis(I, best, axis=1)

    def range_search(
        self,
        x: ArrayLike,
        thresh: float,
        *,
        recall_target: float | None = None,
        confidence: float | None = None,
        sel: Filter | None = None,
        params: SearchParameters | None = None,
    ) -> tuple[NDArray[np.uint64], Floats, Ids]:
        answers = self._search("range_search", x, thresh, recall_target, confidence, sel, params)
        lims, D, I = zip(*answers, strict=True)
        queries = [np.repeat(np.arange(len(own) - 1), np.diff(own.view(np.int64))) for own in lims]
        order = np.argsort(np.concatenate(queries), kind="stable")
        return np.sum(lims, axis=0), np.concatenate(D)[order], np.concatenate(I)[order]

    def reconstruct(self, key: SupportsIndex) -> Floats:
        vector: Floats = self.reconstruct_batch(as_id("key", key))[0]
        return vector

    def reconstruct_batch(self, key: ArrayLike) -> Floats:
        ids = as_ids(key)
        parts = self._layout.rows_by_shard(ids)
        calls: dict[int, tuple[Any, ...]] = {
            shard: ("reconstruct_batch", ((ids[rows],), {})) for shard, rows in parts.items()
        }
        out = np.empty((len(ids), self.d), np.float32)
        for rows, vectors in zip(parts.values(), self._actors.call("read", calls), strict=True):
            out[rows] = vectors
        return out

    def calibrate(self, queries: ArrayLike) -> None:
        self._actors.ask_all("tune", "calibrate", self._storable(queries))

    def maintain(self, seconds: float | None = None) -> list[MaintenanceReport]:
        """Finish each shard's pending work and save it, so that none has writes to replay."""
        return self._actors.call_all("tune", "maintain", ((seconds,), {}))

    def statistics(self) -> list[Statistics]:
        """Return each shard's. Its recall is that of its own answers, not of the merged one."""
        return self._actors.call_all("read", "statistics", ((), {}))

    def _search(
        self,
        method: str,
        x: ArrayLike,
        size: float,
        recall_target: float | None,
        confidence: float | None,
        sel: Filter | None,
        params: SearchParameters | None,
    ) -> list[Any]:
        return self._actors.ask_all(
            "read",
            method,
            self._vectors(x),
            size,
            recall_target=recall_target,
            confidence=confidence,
            sel=None if sel is None else as_selector(sel),
            params=params,
        )

    def _write(self, action: str, parts: Mapping[int, Record]) -> list[int]:
        header = {"action": action, "token": uuid.uuid4().hex}
        return self._actors.call("write", {n: (header | part,) for n, part in parts.items()})

    def _write_all(self, action: str, record: Record) -> list[int]:
        return self._write(action, dict.fromkeys(range(self._layout.shards), record))

    def _vectors(self, x: ArrayLike) -> Floats:
        x = as_vectors(x)
        if x.shape[1] != self.d:
            raise ValueError(
                f"the vectors have {x.shape[1]} columns, and the index has d = {self.d}"
            )
        return x

    def _storable(self, x: ArrayLike) -> Floats:
        """Refuse here what one shard would refuse after the others had taken their part."""
        x = self._vectors(x)
        self._layout.check_rows(x)
        return x


def _folder(storage: str | PathLike[str]) -> Path:
    if "://" in str(storage):
        raise ValueError(f"storage {storage} is a URL: give a folder on a shared file system")
    return Path(storage).absolute()
