"""A folder with a snapshot of one shard, and a file for each write since.

    S-N.index     the index after write S, when N was the next automatic id
    S.json        what the last writes up to S answered, by their tokens
    S.npz         write S

A file appears under its name only once it is whole and synced, and is never changed in place.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .._arrays import Ids
from .._index import Index
from .._storage import read_index, write_index
from ._files import new_file, numbers

Record = dict[str, Any]
Answers = dict[str, int]

# A snapshot is due when the writes since the last reach this share of its size. That bounds both
# the time to replay them and the bytes written for each byte added.
SNAPSHOT_SHARE = 0.25
LEAST_BYTES_BETWEEN_SNAPSHOTS = 4 << 20
# What replaying even the smallest write costs, as the bytes of vectors that would take as long.
BYTES_PER_FILE = 16 << 10


class ShardError(RuntimeError):
    """A shard cannot answer, so the call has no result."""

    ids: Ids | None = None
    """From `add`, the ids that it chose, if any shard may hold them."""


def all_files(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("[0-9]*") if path.suffix in {".index", ".json", ".npz"})
    return sorted(paths, key=numbers)


def current_files(folder: Path) -> list[Path]:
    """Return the newest snapshot, then its answers and the later writes, in order."""
    paths = all_files(folder)
    snapshots = [path for path in paths if path.suffix == ".index"]
    if not snapshots:
        raise ShardError("it has no snapshot")
    last = numbers(snapshots[-1])[0]
    answers = [path for path in paths if path.name == f"{last}.json"]
    writes = [path for path in paths if path.suffix == ".npz" and numbers(path)[0] > last]
    return [snapshots[-1], *answers, *writes]


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last = 0
        self._snapshot_bytes = 0
        self._bytes_since = 0

    def load(self) -> tuple[Index, int, Answers]:
        """Return what the newest snapshot was given."""
        newest = current_files(self.folder)[0]
        self._last, next_id = numbers(newest)
        self._snapshot_bytes, self._bytes_since = newest.stat().st_size, 0
        path = self.folder / f"{self._last}.json"
        return read_index(newest), next_id, json.loads(path.read_bytes()) if path.exists() else {}

    def replay(self) -> Iterator[Record]:
        """Yield the writes that followed the snapshot."""
        for path in current_files(self.folder):
            if path.suffix != ".npz":
                continue
            [number] = numbers(path)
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

    def snapshot(self, index: Index, next_id: int, answers: Answers) -> None:
        if answers:
            with new_file(self.folder / f"{self._last}.json", replace=True) as file:
                file.write(json.dumps(answers).encode())
        path = self.folder / f"{self._last}-{next_id}.index"
        write_index(index, path)
        self._snapshot_bytes, self._bytes_since = path.stat().st_size, 0

    def prune(self) -> None:
        """Delete what the newest snapshot makes needless."""
        for old in set(all_files(self.folder)).difference(current_files(self.folder)):
            old.unlink(missing_ok=True)
