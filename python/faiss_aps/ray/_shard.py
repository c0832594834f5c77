"""What each actor runs: one maintained index, whose writes are in its journal before they count."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._arrays import MAX_ID
from .._index import Index
from ._journal import Answers, Journal, Record, ShardError
from ._ownership import Ownership
from ._records import selector_from_record

# Ray sends a call again if its actor died before answering. These many answers are kept for that.
REMEMBERED_WRITES = 1024


class StartError(ShardError):
    """The process could not take a term when it started, so only a new process can serve."""


class Shard:
    """Takes one call at a time, so a search never sees a write that could still be lost."""

    def __init__(self, folder: Path, opening: int) -> None:
        # Ray sends calls only once this has returned. So of the processes that get any, the later
        # has the higher term, which a term taken in a call would not ensure. All else waits for
        # the first call, errors too: Ray would not restart an actor that failed here.
        self._folder = folder
        self._start_error: OSError | None = None
        self._index: Index | None = None
        self._next_id = 0
        self._answers: Answers = {}
        try:
            self._ownership = Ownership(folder, opening)
            self._journal = Journal(self._ownership.journal)
        except OSError as error:
            self._start_error = error

    def read(self, method: str, request: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        """Call a method that changes no vector."""
        arguments, keywords = request
        return getattr(self._open(), method)(*arguments, **keywords)

    def size(self) -> tuple[int, int]:
        """Return the number of vectors, and the least id above all that were ever used here."""
        return self._open().ntotal, self._next_id

    def write(self, record: Record) -> int:
        index = self._open()
        if record["token"] in self._answers:
            return self._answers[record["token"]]
        if self._journal.snapshot_is_due():
            self._snapshot(index)
        # First in memory, so that a write which the index refuses never reaches the journal.
        answer = self._apply(index, record)
        with self._storage("save"):
            self._journal.append(record)
            self._ownership.check()
        return answer

    def tune(self, method: str, request: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        """Call a method whose effect is dearer to repeat than to save."""
        answer = self.read(method, request)
        self._snapshot(self._open())
        return answer

    def _snapshot(self, index: Index) -> None:
        with self._storage("save"):
            self._journal.snapshot(index, self._next_id, self._answers)
            # A new owner that missed this snapshot is linking to the files before it.
            self._ownership.check()
            self._journal.prune()

    def _open(self) -> Index:
        if self._start_error is not None:
            raise StartError(self._cannot("open", self._start_error))
        with self._storage("load"):
            if self._index is None:
                self._ownership.claim()
                index, self._next_id, self._answers = self._journal.load()
                for record in self._journal.replay():
                    self._apply(index, record)
                self._index = index
            self._ownership.check()
            return self._index

    @contextmanager
    def _storage(self, action: str) -> Iterator[None]:
        """After a failure, memory may be ahead of the journal, so the next call loads again."""
        try:
            yield
        except Exception as error:
            self._index = None
            with suppress(OSError):
                self._ownership.refuse_if_replaced()  # Then that is why its files are gone.
            raise ShardError(self._cannot(action, error)) from error

    def _cannot(self, action: str, error: Exception) -> str:
        return (
            f"cannot {action} the shard in {self._folder}, which every node must be able to read "
            f"and write: {error}"
        )

    def _apply(self, index: Index, record: Record) -> int:
        answer = 0
        match str(record["action"]):
            case "upsert":
                index.upsert(record["x"], record["ids"])
                self._next_id = max(self._next_id, int(record["ids"].max()) + 1)
            case "remove":
                answer = index.remove_ids(record["ids"])
            case "remove_selected":
                answer = index.remove_ids(selector_from_record(record))
            case "reserve":
                answer = max(self._next_id, int(record["largest"]) + 1)
                if answer + int(record["count"]) > MAX_ID:
                    raise ValueError(f"no automatic ids are left after {answer}: use add_with_ids")
                self._next_id = answer + int(record["count"])
            case "reset":
                index.reset()
                self._next_id = 0
            case unknown:
                raise ShardError(f"its journal has the unknown action {unknown!r}")
        self._answers[str(record["token"])] = answer
        if len(self._answers) > REMEMBERED_WRITES:
            del self._answers[next(iter(self._answers))]
        return answer
