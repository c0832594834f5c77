"""One index over several machines, on Ray. Install it with the extra `faiss-aps[ray]`."""

from ._journal import ShardError
from ._sharded import ShardedIndex

__all__ = ["ShardError", "ShardedIndex"]
