"""Which process serves a shard. One that was replaced can change nothing, wherever it stalled.

Each process has a term O-P: it is the P-th that Ray started for the O-th opening of the storage.
The highest term that has claimed the shard owns it. The shard's folder holds:

    O-P.started    the term is taken
    O-P.claimed    its process has had a call, so those of lower terms acknowledge nothing more
    O-P.journal/   the only folder that this process writes to
    O-P.draft/     that folder, until it has hard links to all of its predecessor's journal

Until the first claim, the shard's folder is itself the journal.

A new owner claims before it reads, and an old one checks after it writes. So whatever was
acknowledged is inherited, and whatever comes later goes to a folder that nobody reads.
"""

import shutil
from pathlib import Path

from ._files import numbers, sync_folder, take_number
from ._journal import ShardError, all_files, current_files

TERM_SUFFIXES = {".started", ".claimed", ".journal", ".draft"}


class Ownership:
    def __init__(self, folder: Path, opening: int) -> None:
        """Take a term. That disturbs no owner."""
        self._folder = folder
        self._term = [opening, take_number(folder, f"{opening}-", ".started")]
        self.journal = folder / "{}-{}.journal".format(*self._term)

    def claim(self) -> None:
        """Become the owner and inherit the journal, unless a higher term has. Safe to repeat."""
        self.refuse_if_replaced()
        self.journal.with_suffix(".claimed").touch()
        # A process that serves from the shard's own folder checks this file after each write.
        (self._folder / "owner").unlink(missing_ok=True)
        sync_folder(self._folder)
        if not self.journal.exists():
            self._inherit()
        sync_folder(self._folder)
        self.check()
        self._delete_predecessors()

    def check(self) -> None:
        """Raise unless this is the owner."""
        self.refuse_if_replaced()
        self.journal.stat()  # Storage that has gone shows no claims at all.

    def refuse_if_replaced(self) -> None:
        if any(numbers(path) > self._term for path in self._folder.glob("[0-9]*.claimed")):
            raise ShardError(
                f"another process has opened {self._folder} and now serves it: share one "
                "ShardedIndex by passing it to tasks, or open the storage again to take it back"
            )

    def _inherit(self) -> None:
        source = max(self._folder.glob("[0-9]*.journal"), key=numbers, default=self._folder)
        draft = self.journal.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for path in current_files(source):
            (draft / path.name).hardlink_to(path)
        sync_folder(draft)
        draft.rename(self.journal)

    def _delete_predecessors(self) -> None:
        terms = (path for path in self._folder.glob("[0-9]*") if path.suffix in TERM_SUFFIXES)
        earlier = [path for path in terms if numbers(path) < self._term]
        for path in *earlier, *all_files(self._folder), *self._folder.glob(".*.tmp"):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)  # Its process may still be writing.
            else:
                path.unlink(missing_ok=True)
