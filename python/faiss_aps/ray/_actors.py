"""The shards' actors, and calls that succeed on all that they go to or raise."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray

from ._files import sync_folder, take_number
from ._journal import ShardError
from ._layout import Layout
from ._shard import Shard, StartError

# Ray copies smaller arguments into each call, and would store larger ones once for each shard.
INLINE_BYTES = 100_000
# A shard comes back as often as it dies. The caller's timeout is the only limit on waiting for it.
FIXED_OPTIONS = {"max_restarts": -1, "max_task_retries": -1, "max_concurrency": 1}


class Actors:
    def __init__(self, timeout: float, options: Mapping[str, Any]) -> None:
        if not ray.is_initialized():  # Ray would quietly start a cluster of this machine alone.
            raise RuntimeError(
                "call ray.init() first, to say which cluster the shards are to be on"
            )
        if fixed := FIXED_OPTIONS.keys() & options.keys():
            raise ValueError(f"actor_options cannot set {', '.join(sorted(fixed))}")
        self._options = {"scheduling_strategy": "SPREAD", **options, **FIXED_OPTIONS}
        ray.remote(Shard).options(**self._options)  # Refuses bad ones before storage is touched.
        self.handles: list[Any] = []
        self.timeout = timeout

    def start(self, layout: Layout, storage: Path) -> None:
        """Take every shard over. Ray restarts an actor with its first arguments, so one of an
        earlier opening keeps its lower number, and can never take its shard back."""
        openings = storage / "openings"
        openings.mkdir(exist_ok=True)
        sync_folder(storage)
        opening = take_number(openings, "", ".opened")
        actor = ray.remote(Shard).options(**self._options)
        self.handles = [actor.remote(folder, opening) for folder in layout.folders(storage)]
        try:
            self.call_all("size")
        except BaseException:
            self.stop()
            raise

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call the shards named, each with its own arguments, and return all their answers."""
        if not self.handles:
            raise ShardError("the index is closed: use ShardedIndex.open")
        pending = {
            getattr(self.handles[shard], method).remote(*own): shard
            for shard, own in arguments.items()
        }
        try:
            return list(ray.get(list(pending), timeout=self.timeout))
        except ray.exceptions.GetTimeoutError:
            late = ray.wait(list(pending), num_returns=len(pending), timeout=0)[1]
            for call in late:
                ray.cancel(call)
            raise ShardError(
                f"shards {sorted(pending[call] for call in late)} did not answer in "
                f"{self.timeout} s: see that the cluster has room for them, or raise `timeout`"
            ) from None
        except StartError:
            self._restart_failed(pending)
            raise
        except ray.exceptions.RayActorError as error:
            raise ShardError(f"a shard is gone, and Ray will not restart it: {error}") from error

    def _restart_failed(self, pending: Mapping[Any, int]) -> None:
        """Replace the processes that found no storage, so that a later call tries it again."""
        for call, shard in pending.items():
            try:
                ray.get(call, timeout=0)
            except StartError:
                ray.kill(self.handles[shard], no_restart=False)
            except (ray.exceptions.RayError, ShardError):
                continue

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self.call(method, dict.fromkeys(range(len(self.handles)), arguments))

    def ask_all(self, how: str, method: str, x: Any, *arguments: Any, **keywords: Any) -> list[Any]:
        """Have each shard `read` or `tune` its index with vectors `x`."""
        request: Any = (x, *arguments), keywords
        return self.call_all(how, method, ray.put(request) if x.nbytes > INLINE_BYTES else request)

    def stop(self) -> None:
        for handle in self.handles:
            ray.kill(handle)
        self.handles = []
