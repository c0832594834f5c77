"""What is fixed when a sharded index is created: its settings, its folders and each id's shard."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ids
from .._classes import index_factory
from ._files import new_file, sync_folder
from ._journal import Journal

MANIFEST = "index.json"
VERSION = 1
MAX_LENGTH = 1e18  # the library's limit on a vector
MAX_HALF = 65504 / 2  # SQfp16 holds a value less its centroid's, which may lie opposite.


@dataclass(frozen=True)
class Layout:
    d: int
    description: str
    metric: int
    shards: int

    def folders(self, storage: Path) -> list[Path]:
        return [storage / f"shard-{number}" for number in range(self.shards)]

    def create(self, storage: Path) -> None:
        """Give each shard an empty snapshot, so that a missing one is never taken for empty."""
        empty = index_factory(self.d, self.description, self.metric)
        if not empty._handle.is_maintained:
            raise ValueError(
                f'shards maintain themselves, so {self.description!r} needs "Maintain," before it'
            )
        storage.mkdir(parents=True, exist_ok=True)
        if any(storage.iterdir()):
            raise FileExistsError(
                f"{storage} is not empty: choose a new folder, or use ShardedIndex.open"
            )
        for folder in self.folders(storage):
            folder.mkdir()
            Journal(folder).snapshot(empty, 0, {})
        with new_file(storage / MANIFEST) as file:
            file.write(json.dumps({"version": VERSION, **asdict(self)}).encode())
        sync_folder(storage.parent)

    @classmethod
    def read(cls, storage: Path) -> Self:
        fields = json.loads((storage / MANIFEST).read_bytes())
        if (version := fields.pop("version")) != VERSION:
            raise ValueError(f"{storage} has version {version}, and this faiss-aps reads {VERSION}")
        return cls(**fields)

    def check_rows(self, x: Floats) -> None:
        """Refuse each row that a shard might, whatever it has been trained on."""
        lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
        usable, rule = lengths <= MAX_LENGTH, f"be finite and shorter than {MAX_LENGTH}"
        tokens = [token.strip() for token in self.description.split(",")]
        if usable.all() and "SQfp16" in tokens and "L2norm" not in tokens:
            if all(token.startswith(("Maintain", "IDMap", "IVF", "SQ", "APS")) for token in tokens):
                usable, rule = abs(x).max(axis=1) <= MAX_HALF, f"hold no value above {MAX_HALF:g}"
            else:  # A transform may subtract a mean, and turn all of the length onto one axis.
                usable, rule = lengths <= MAX_HALF / 2, f"be shorter than {MAX_HALF / 2:g}"
            rule += " for SQfp16: scale the vectors down, or use SQbf16"
        if not usable.all():
            raise ValueError(f"row {np.argmin(usable)} must {rule}. Nothing was changed")

    def rows_by_shard(self, ids: Ids) -> dict[int, NDArray[np.intp]]:
        """Group rows by their id's shard, keeping their order."""
        # SplitMix64's finalizer: whatever the pattern of the ids, each shard gets a random sample.
        mixed = ids.view(np.uint64)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        homes = mixed % np.uint64(self.shards)
        return {int(shard): np.flatnonzero(homes == shard) for shard in np.unique(homes)}
