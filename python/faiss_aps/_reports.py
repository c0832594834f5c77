"""What the library reports. The fields are those of the C++ structs, in their order."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class QueryStats:
    """One query's work, with that of its audit if it had one."""

    status: Literal["ok", "capped", "invalid_query"]
    lists: int
    vectors_read: int
    reranked: int
    estimated_recall: float
    d_eff: float
    audited_recall: float | None
    followed: int


@dataclass(frozen=True, slots=True)
class AuditedRecall:
    """The measured recall of the last few hundred audited queries, with its 95% interval."""

    queries: int
    mean: float | None
    low: float
    high: float
    p10: float | None
    p50: float | None


@dataclass(frozen=True, slots=True)
class ListHealth:
    """How many lists there are, and their sizes."""

    lists: int
    empty: int
    mean: float
    p50: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """Bytes, by part."""

    lists: int
    quantizers: int
    direct_map: int
    sketch: int
    routing: int
    calibration: int
    originals: int
    links: int
    total: int


@dataclass(frozen=True, slots=True)
class Ceiling:
    """The recall that lossy codes allow, if every list is read."""

    k: int
    recall: float
    error: float
    below_target: bool
    lost_to_codes: float
    lost_to_lists: float


@dataclass(frozen=True, slots=True)
class Statistics:
    """How well the promise is being kept. Means are over about the last thousand queries."""

    recall_target: float
    reference: str
    confirmed: bool
    state: str
    queries: int
    audits: int
    capped: int
    invalid: int
    requested_recall: float | None
    estimated_recall: float | None
    audited: AuditedRecall
    d_eff: float
    lists_per_query: float
    vectors_per_query: float
    reranked_per_query: float
    audit_work_share: float
    ceiling: Ceiling | None
    list_health: ListHealth
    bytes: MemoryUse
    simd: str
    walked_share: float
    unlinked: int


@dataclass(frozen=True, slots=True)
class MaintenanceAction:
    """One change to a list. `delta` is its predicted effect, in microseconds per query."""

    kind: Literal["split", "merge", "refine", "compact"]
    list: int
    size: int
    ways: int
    access: float
    alpha: float
    delta: float
    committed: bool
    reason: str


@dataclass(frozen=True, slots=True)
class MaintenanceReport:
    """What `maintain` did. `summary` says why, or why it did nothing."""

    splits: int
    merges: int
    refinements: int
    compactions: int
    discarded: int
    vectors_moved: int
    lists_before: int
    lists_after: int
    queries_seen: int
    predicted_gain: float
    seconds: float
    finished: bool
    actions: list[MaintenanceAction]
    summary: str
