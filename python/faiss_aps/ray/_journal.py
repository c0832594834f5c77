"""One shard's folder on shared storage: a snapshot, and a file for each write since.

    owner         names the one process that may serve the shard
    S-N.index     the index after write S, when N was the next automatic id
    S.npz         write S

A file appears under its name only once it is whole and synced.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from .._index import Index
from .._storage import read_index, write_index

Record = dict[str, Any]

# A snapshot is due when the writes since the last reach this share of its size. That bounds both
# the time to replay them and the bytes written for each byte added.
SNAPSHOT_SHARE = 0.25
LEAST_BYTES_BETWEEN_SNAPSHOTS = 4 << 20
# What replaying even the smallest write costs, as the bytes of vectors that would take as long.
BYTES_PER_FILE = 16 << 10


class ShardError(RuntimeError):
    """A shard cannot answer, so the call has no result."""


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def new_file(path: Path, replace: bool = False) -> Iterator[BinaryIO]:
    """Give a file that gets its name when it is complete. Only `replace` lets it take another's."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _numbers(path: Path) -> list[int]:
    return [int(part) for part in path.stem.split("-")]


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._name: bytes | None = None
        self._last = 0
        self._snapshot_bytes = 0
        self._bytes_since = 0

    def claim(self) -> None:
        """Become the owner, or check that no other process has since.

        Ray may start a shard again while its old process lives on. The new one claims before it
        reads, and the old one checks after it writes, so no write is acknowledged and then missed.
        """
        owner = self.folder / "owner"
        if self._name is None:
            name = uuid.uuid4().hex.encode()
            with new_file(owner, replace=True) as file:
                file.write(name)
            self._name = name
            for draft in self.folder.glob(".*.tmp"):  # left by a process that was killed
                draft.unlink(missing_ok=True)
        elif owner.read_bytes() != self._name:
            raise ShardError(
                f"another process has opened {self.folder} and now serves it: share one "
                "ShardedIndex by passing it to tasks, or open the storage again to take it back"
            )

    def load(self) -> tuple[Index, int]:
        """Return the newest snapshot and its next automatic id."""
        newest = max(self.folder.glob("[0-9]*.index"), key=_numbers, default=None)
        if newest is None:
            raise ShardError("it has no snapshot")
        self._last, next_id = _numbers(newest)
        self._snapshot_bytes, self._bytes_since = newest.stat().st_size, 0
        return read_index(newest), next_id

    def replay(self) -> Iterator[Record]:
        """Yield the writes that followed the snapshot."""
        for path in sorted(self.folder.glob("[0-9]*.npz"), key=_numbers):
            [number] = _numbers(path)
            if number <= self._last:
                continue
            if number != self._last + 1:
                raise ShardError(f"{self._last + 1}.npz is missing")
            try:
                with path.open("rb") as file:
                    record = dict(np.load(file))
            except (BadZipFile, EOFError, ValueError) as error:
                raise ShardError(f"{path.name} is damaged: {error}") from error
            self._count(path)
            yield record

    def append(self, record: Record) -> None:
        path = self.folder / f"{self._last + 1}.npz"
        with new_file(path) as file:
            np.savez(file, **record)
        self._count(path)

    def _count(self, path: Path) -> None:
        self._last += 1
        self._bytes_since += path.stat().st_size + BYTES_PER_FILE

    def snapshot_is_due(self) -> bool:
        enough = max(LEAST_BYTES_BETWEEN_SNAPSHOTS, SNAPSHOT_SHARE * self._snapshot_bytes)
        return self._bytes_since >= enough

    def snapshot(self, index: Index, next_id: int) -> None:
        """Save the index, then delete what it makes needless."""
        path = self.folder / f"{self._last}-{next_id}.index"
        write_index(index, path)
        self._snapshot_bytes, self._bytes_since = path.stat().st_size, 0
        for old in self.folder.glob("[0-9]*"):
            if old != path and _numbers(old)[0] <= self._last:
                old.unlink(missing_ok=True)
