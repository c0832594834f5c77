"""Files on shared storage that appear whole and synced, and numbers that are given out once."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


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


def numbers(path: Path) -> list[int]:
    """Return [3, 14] for 3-14.index."""
    return [int(part) for part in path.stem.split("-")]


def take_number(folder: Path, prefix: str, suffix: str) -> int:
    """Create an empty file whose name has a higher number than any like it, and return that."""
    taken = folder.glob(f"{prefix}[0-9]*{suffix}")
    number = max((numbers(path)[-1] for path in taken), default=0)
    while True:
        number += 1
        with suppress(FileExistsError):
            (folder / f"{prefix}{number}{suffix}").touch(exist_ok=False)
            sync_folder(folder)
            return number
