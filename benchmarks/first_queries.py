"""The promise from the first query of a process, and what keeping it costs in time and latency.

"Unlike" queries are unlike the stored vectors, as headwords are unlike definitions. Queries come
one at a time on one thread, and settings are the defaults, unless a table says otherwise. A recall
below the promise by over two standard errors is in bold.

The part `front-ends` needs the wheel, and: cmake --install build --prefix build/prefix
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import commands
import sql
from datasets import SETS, Matrix
from harness import (
    CORES,
    MAIN_SETS,
    RUNNER,
    Case,
    Labels,
    Ours,
    Result,
    Truth,
    Values,
    header,
    probes_for,
    row,
    saved_index,
    stock_search,
    take_turns,
    timed,
)

K = 10
DEFAULT_TARGET = 0.95
KS = (1, 4, 10, 100)
TARGETS = (0.8, 0.9, 0.95, 0.99)
ORDINARY = ["sift", "words", "text", "passages"]
UNLIKE = ["headwords", "phrases", "terms"]
CONFIRMED = 1000  # The promise's upper bound holds after this many queries.
WARM_UP = 2000  # The queries whose time is compared with the steady time.
STEADY_PASSES = 3  # Passes over a set's queries, after which time counts as steady.
SHORT_LIFE = 20  # The queries of a short-lived process.
# How many processes answer at least so many queries. A long one's start counts as a short one.
PROCESSES = {1: 120, 5: 60, 20: 30, 100: 10}
SMALL_INDEX = 10_000  # Rows, before the writes.

load_case = cache(Case)
tokens = "APS"  # of the factory string, after the IVF


def index_file(name: str, runner: Path = RUNNER) -> Path:
    return saved_index(name, f"IVF{SETS[name].nlist},{tokens}", runner=runner)


@contextmanager
def loaded(name: str, runner: Path = RUNNER) -> Iterator[Ours]:
    """Start a process that has loaded the set's saved index, and has met no query."""
    with Ours(runner, threads=1) as ours:
        ours.call("load", path=index_file(name, runner))
        yield ours


def singly(ours: Ours, k: int = K, **settings: Any) -> Callable[[Matrix], Result]:
    return partial(ours.search, k=k, single=True, **settings)


def recalls(ours: Ours, truth: Truth, k: int = K, **settings: Any) -> Values:
    return truth.recalls(singly(ours, k, **settings)(truth.queries).labels)


def settle(search: Callable[[Matrix], Result], queries: Matrix) -> None:
    search(np.tile(queries, (STEADY_PASSES, 1)))


def lower_bound(target: float) -> float:
    return target - (0.005 if target >= 0.99 else 0.01)


def judged(samples: Values, bound: float) -> str:
    """Return the mean and its standard error, in bold if the mean is clearly below `bound`."""
    mean, error = samples.mean(), samples.std(ddof=1) / np.sqrt(len(samples))
    text = f"{mean:.3f} ± {error:.3f}"
    return f"**{text}**" if mean + 2 * error < bound else text


def in_fresh_processes(
    ours: Ours, truth: Truth, lengths: list[int], k: int = K, **settings: Any
) -> list[Values]:
    """Return the recalls of a fork of `ours` for each length. No two forks share a query."""
    found = []
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        with ours.forked():
            found.append(recalls(ours, truth[end - length : end], k, **settings))
    return found


def fresh(names: list[str]) -> None:
    header(
        "Mean recall of fresh processes, by their number of queries",
        *("Queries", "k", "Target"),
        *(f"{length} ({count} processes)" for length, count in PROCESSES.items()),
    )
    lengths = [
        max(length for length, count in PROCESSES.items() if process < count)
        for process in range(max(PROCESSES.values()))
    ]
    for name in names or UNLIKE:
        with loaded(name) as ours:
            for k in KS:
                for target in TARGETS:
                    found = in_fresh_processes(
                        ours, load_case(name).truth, lengths, k, target=target
                    )
                    means = (
                        np.array([own[:length].mean() for own in found[:count]])
                        for length, count in PROCESSES.items()
                    )
                    row(name, k, target, *(judged(m, lower_bound(target)) for m in means))


def by_python(name: str, queries: Matrix, k: int, target: float) -> Labels:
    import faiss_aps

    index = faiss_aps.read_index(index_file(name))
    return np.concatenate([index.search(q[None], k, recall_target=target)[1] for q in queries])


def by_program(name: str, folder: Path, queries: Matrix, k: int, target: float) -> Labels:
    np.save(file := folder / "queries.npy", queries)
    report, _ = commands.run("search", index_file(name), file, "-k", k, "--recall", target)
    return np.array(report["ids"])


def by_connection(database: Path, queries: Matrix, k: int, target: float) -> Labels:
    nearest = "select rowid from v where embedding match ? and k = ? and recall = ?"
    with closing(sql.connect(database)) as db:
        found = [db.execute(nearest, (q.tobytes(), k, target)).fetchall() for q in queries]
    return np.array(found)[..., 0]


def front_ends(names: list[str], processes: int = 15) -> None:
    header(
        f"Mean recall of {processes} fresh processes of {SHORT_LIFE} queries, by front end",
        *("Queries", "k", "Target", "Python", "faiss-aps search, in one batch", "SQL"),
    )
    for name in names or UNLIKE[:1]:
        case = load_case(name)
        truth = case.truth[: processes * SHORT_LIFE]
        with tempfile.TemporaryDirectory() as scratch:
            database = Path(scratch) / "database"
            options = f"dim={case.base.shape[1]}, metric={case.metric}, index='IVF,{tokens}'"
            with closing(sql.connect(database)) as db:
                sql.fill(db, f"faiss_aps({options})", case.base)
            ways: list[Callable[[Matrix, int, float], Labels]] = [
                partial(by_python, name),
                partial(by_program, name, Path(scratch)),
                partial(by_connection, database),
            ]
            for k, target in zip(KS, TARGETS, strict=True):
                cells = []
                for ask in ways:
                    found = [ask(own, k, target) for own in np.split(truth.queries, processes)]
                    each = truth.recalls(np.concatenate(found)).reshape(processes, -1)
                    cells.append(judged(each.mean(axis=1), lower_bound(target)))
                row(name, k, target, *cells)


def mixed(names: list[str]) -> None:
    header(
        "Recall of each kind of query in mixed traffic. Each is due the target less 0.02",
        *("Unlike queries", "Their share", "Target", "Unlike", "Ordinary"),
    )
    for name in names or UNLIKE:
        unlike, ordinary = load_case(name).truth, load_case(SETS[name].folder).truth
        places = np.random.default_rng(1).permutation(len(unlike.queries))
        with loaded(name) as ours:
            for share in (0.1, 0.15, 0.5):
                is_unlike = places < share * len(places)
                queries = np.where(is_unlike[:, None], unlike.queries, ordinary.queries)
                for target in (0.9, DEFAULT_TARGET):
                    with ours.forked():
                        labels = singly(ours, target=target)(queries).labels
                    kinds = unlike.recalls(labels)[is_unlike], ordinary.recalls(labels)[~is_unlike]
                    row(name, f"{share:.0%}", target, *(judged(r, target - 0.02) for r in kinds))


def rare(names: list[str], processes: int = 10) -> None:
    targets = TARGETS[:3]
    header(
        f"Recall at k = 1 of a tenth of unlike queries: the mean of {processes} processes (and the "
        "lowest), each with another order",
        *("Unlike queries", *map(str, targets)),
    )
    for name in names or UNLIKE:
        unlike, ordinary = load_case(name).truth, load_case(SETS[name].folder).truth
        count, means = len(unlike.queries), np.empty((len(targets), processes))
        with loaded(name) as ours:
            for at, seed in np.ndindex(means.shape):
                rng = np.random.default_rng(seed)
                order, is_unlike = rng.permutation(count), rng.permutation(count) < count / 10
                queries = np.where(
                    is_unlike[:, None], unlike.queries[order], ordinary.queries[order]
                )
                with ours.forked():
                    labels = singly(ours, 1, target=targets[at])(queries).labels
                means[at, seed] = unlike[order[is_unlike]].recalls(labels[is_unlike]).mean()
        rows = zip(targets, means, strict=True)
        row(name, *(f"{judged(own, t - 0.02)} ({own.min():.3f})" for t, own in rows))


def after_histories(name: str) -> Iterator[tuple[str, Values]]:
    """Yield each history with the recalls after it. No scored query has been met before."""
    case, ordinary = load_case(name), load_case(SETS[name].folder).truth
    known, new = case.queries[:CONFIRMED], case.truth[CONFIRMED:]

    def on_reloading(ours: Ours, k: int = K) -> Values:
        with Ours(threads=1) as worker:
            worker.call("load", path=ours.save())
            found = in_fresh_processes(worker, new, [SHORT_LIFE] * PROCESSES[SHORT_LIFE], k)
        return np.array([own.mean() for own in found])

    with loaded(name) as ours:
        with ours.forked():
            ours.call("calibrate", queries=known)
            yield "calibrate(); fresh processes", on_reloading(ours)
            for first in range(3):
                ids = np.arange(first, len(case.base), 10)
                ours.call("remove", ids=ids)
                ours.call("add", add=case.base[ids], ids=ids)
            yield "Then a tenth of the rows written again, three times", on_reloading(ours)
        with ours.forked():
            singly(ours)(known)
            yield f"Learn at k = {K}; fresh processes at k = 4", on_reloading(ours, 4)
            yield f"Learn at k = {K}; the next queries at k = 4", recalls(ours, new[:CONFIRMED], 4)
        with ours.forked():
            singly(ours)(ordinary.queries[:-CONFIRMED])
            yield "After ordinary queries", recalls(ours, new[:CONFIRMED])
            yield "Then ordinary queries again", recalls(ours, ordinary[-CONFIRMED:])
        ours.call("set", learning=False)
        yield "learning = false", recalls(ours, new[:CONFIRMED])


def histories(names: list[str]) -> None:
    names = names or UNLIKE
    header(f"Recall after a history, for a target of {DEFAULT_TARGET}", "History", *names)
    columns = [dict(after_histories(name)) for name in names]
    for history in columns[0]:
        row(history, *(judged(own[history], lower_bound(DEFAULT_TARGET)) for own in columns))


def seconds_at(recall: float, curve: list[Values]) -> float:
    """Read a time off (recall, seconds) points, by a power law in the misses of the nearest two."""
    points = np.log([(1 - reached, seconds) for reached, seconds in curve])
    misses = np.log(1 - recall)
    nearest = points[np.argsort(np.abs(points[:, 0] - misses))[:2]]
    return float(np.exp(np.polyval(np.polyfit(nearest[:, 0], nearest[:, 1], 1), misses)))


def steady_points(name: str, target: float, runners: list[Path]) -> Values:
    """Return each runner's recall and seconds a query, once steady, from passes taken in turns."""
    truth = load_case(name).truth
    with ExitStack() as stack:
        searches = [singly(stack.enter_context(loaded(name, r)), target=target) for r in runners]
        for search in searches:
            settle(search, truth.queries)
        results = take_turns(searches, truth.queries)
    return np.array([(truth.recalls(r.labels).mean(), r.latencies.mean()) for r in results])


def confirmed(names: list[str], baseline: Path | None = None) -> None:
    runners = [RUNNER] + ([baseline / "bin" / "runner"] if baseline else [])
    beside = ["Baseline's recall", "Time over baseline's", "At equal recall"] if baseline else []
    header(
        "Ordinary queries, once confirmed. The upper bound is the target plus 0.03",
        *("Set", "Target", f"Recall from query {CONFIRMED} on", "Steady recall", "Steady µs"),
        *beside,
    )
    for name in names or ORDINARY:
        # Twice, so that each side is started first once.
        points = [
            (steady_points(name, t, runners) + steady_points(name, t, runners[::-1])[::-1]) / 2
            for t in TARGETS
        ]
        with loaded(name) as ours:
            for target, ((recall, seconds), *others) in zip(TARGETS, points, strict=True):
                with ours.forked():
                    met = recalls(ours, load_case(name).truth, target=target)[CONFIRMED:]
                cells = [judged(met, lower_bound(target)), f"{recall:.3f}", f"{1e6 * seconds:.1f}"]
                for their_recall, their_seconds in others:
                    equal = seconds_at(recall, [sides[1] for sides in points])
                    cells += [f"{their_recall:.3f}", f"{seconds / their_seconds:.2f}×"]
                    cells.append(f"{seconds / equal:.2f}×")
                row(name, target, *cells)


def warm_up(names: list[str]) -> None:
    header(
        f"The first {WARM_UP} queries of a process, in turns with a steady process",
        *("Queries", "Load, ms", "First query, ms", "Mean µs", "Steady µs", "Ratio"),
    )
    for name in names or ORDINARY + UNLIKE:
        queries = load_case(name).queries
        with loaded(name) as steady, Ours(threads=1) as new:
            settle(singly(steady), queries)
            load = new.call("load", path=index_file(name))["seconds"]
            early, late = take_turns([singly(new), singly(steady)], queries[:WARM_UP])
        row(
            name,
            *(f"{1e3 * seconds:.1f}" for seconds in (load, early.latencies[0])),
            *(f"{1e6 * result.latencies.mean():.0f}" for result in (early, late)),
            f"{early.seconds / late.seconds:.2f}×",
        )


def large(names: list[str], part: int = 500_000, parts: int = 10) -> None:
    """The warm-up on noisy copies of a set. Means of three queries stand for unlike ones."""
    header(
        f"The first {WARM_UP} queries of a kind on {part * parts:,} vectors",
        *("Set", "Queries", "Mean µs", "Steady µs", "Ratio"),
    )
    rng = np.random.default_rng(1)
    for name in names or ORDINARY[:1]:
        base, queries = (rows[:part] for rows in SETS[name].load())
        with Ours(threads=1) as ours:
            index = f"IVF4096,{tokens}"
            ours.call("build", base=base, metric=SETS[name].metric, index=index, threads=CORES)
            for ids in np.arange(part, part * parts).reshape(-1, part):
                noise = 0.3 * base.std() * rng.standard_normal(base.shape, np.float32)
                ours.call("add", add=base + noise, ids=ids, threads=CORES)
            blends = queries[rng.integers(len(queries), size=(3, len(queries)))].mean(axis=0)
            for kind, asked in (("ordinary", queries), ("unlike", blends)):
                new, steady = (singly(ours, label=f"{kind} {age}") for age in ("new", "steady"))
                settle(steady, asked)
                both = take_turns([new, steady], asked[:WARM_UP])
                means = (f"{1e6 * result.latencies.mean():.0f}" for result in both)
                row(name, kind, *means, f"{both[0].seconds / both[1].seconds:.2f}×")


def latency(names: list[str]) -> None:
    header(
        "Latency in µs, audits included, beside the wheel's IndexIVFFlat at equal recall",
        *("Queries", "Process", "Recall", "Mean", "p99.9 over mean", "p99"),
        *("nprobe", "Stock p99", "p99 over stock's"),
    )
    for name in names or ORDINARY + UNLIKE:
        truth = load_case(name).truth
        stock = faiss.read_index(str(index_file(name)))
        with loaded(name) as ours, loaded(name) as twin:
            for phase in ("fresh", "steady"):
                # Each turn starts with cold caches, so p99.9 comes from a pass without turns.
                alone = singly(twin)(truth.queries)
                recall = truth.recalls(alone.labels).mean()
                params, scale = probes_for(stock, truth, K, recall)

                def a_third(queries: Matrix, stock: Any = stock, params: Any = params) -> Result:
                    return stock_search(
                        stock, queries[::3].copy(), K, params, single=True, threads=1
                    )

                own, theirs = (
                    1e6 * np.quantile(result.latencies, 0.99)
                    for result in take_turns([singly(ours), a_third], truth.queries, step=750)
                )
                mean = alone.latencies.mean()
                row(
                    *(name, phase, f"{recall:.3f}", f"{1e6 * mean:.0f}"),
                    *(f"{np.quantile(alone.latencies, 0.999) / mean:.1f}×", f"{own:.0f}"),
                    *(params.nprobe, f"{scale * theirs:.0f}", f"{own / (scale * theirs):.2f}×"),
                )
                if phase == "fresh":
                    for side in (ours, twin):
                        settle(singly(side), truth.queries)


def small_index(name: str, factory: str) -> Path:
    """`factory` has {lists} for the number of lists, and {bytes} for the size of a PQ code."""
    d = np.load(SETS[name].path("base"), mmap_mode="r").shape[1]
    filled = factory.format(lists=int(np.sqrt(SMALL_INDEX)), bytes=np.gcd(d, 16))
    return saved_index(name, filled, SMALL_INDEX)


def batches(count: int, size: int) -> list[Labels]:
    """Return the numbers of the rows that follow those of the small index."""
    return np.split(np.arange(SMALL_INDEX, SMALL_INDEX + count * size), count)


def equal_writes(names: list[str], rows: int = 50_000) -> None:
    header(
        f"Adds of equal size, of {rows:,} rows in all to {SMALL_INDEX:,}, each with a query",
        *("Set", "Index", "Batch", "Median, ms", "Largest over median", "Slowest query, ms"),
    )
    for name in names or ["sift"]:
        case = load_case(name)
        for lists in ("IVF{lists}", "Maintain,IVF"):
            for code, label in (("APS", "Flat"), ("PQ{bytes}np,APS", "PQ")):
                for size in (100, 1000):
                    adds, searches = [], []
                    with Ours(threads=1) as ours:
                        ours.call("load", path=small_index(name, f"{lists},{code}"))
                        for number, ids in enumerate(batches(rows // size, size)):
                            adds.append(ours.call("add", add=case.base[ids], ids=ids)["seconds"])
                            # Work that a write puts off must show somewhere.
                            searches.append(ours.search(case.queries[number, None], K).seconds)
                    row(
                        *(name, f"Maintain, {label}" if "Maintain" in lists else label, size),
                        *(f"{1e3 * np.median(adds):.2f}", f"{max(adds) / np.median(adds):.1f}×"),
                        f"{1e3 * max(searches):.1f}",
                    )


def bulk_writes(names: list[str], count: int = 5, size: int = 2000) -> None:
    header(
        f"{count} writes of {size:,} rows to a PQ index of {SMALL_INDEX:,}, each with a query",
        *("Set", "Write", "µs a row", "Stock µs a row", "Speed over stock's"),
    )
    for name in names or ["sift"]:
        case, path = load_case(name), small_index(name, "IVF{lists},PQ{bytes}np,APS")
        stock = faiss.read_index(str(path))
        faiss.omp_set_num_threads(1)
        with Ours(threads=1) as ours:
            ours.call("load", path=path)
            for write in ("add", "remove"):
                own = theirs = 0.0
                for number, ids in enumerate(batches(count, size)):
                    rows, query = case.base[ids], case.queries[number, None]
                    own += ours.call(write, add=rows, ids=ids)["seconds"]
                    own += ours.search(query, K).seconds
                    call = partial(stock.add_with_ids, rows) if write == "add" else stock.remove_ids
                    theirs += timed(partial(call, ids))
                    theirs += timed(partial(stock.search, query, K))
                micros = (f"{1e6 * seconds / (count * size):.2f}" for seconds in (own, theirs))
                row(name, write, *micros, f"{theirs / own:.3f}×")
        faiss.omp_set_num_threads(CORES)


def confidence(names: list[str], share: float = 0.9) -> None:
    goals = [(10, 0.9), (10, 0.95), (100, 0.9), (100, 0.99)]
    header(
        f"The share of queries that reach the target at confidence {share}, in one batch: "
        f"from query {CONFIRMED} on (and before it)",
        *("Set", *(f"k = {k}, {target}" for k, target in goals)),
    )
    for name in names or [*MAIN_SETS, "passages", *UNLIKE]:
        truth, cells = load_case(name).truth, []
        with loaded(name) as ours:
            for k, target in goals:
                with ours.forked():
                    labels = ours.search(truth.queries, k, target=target, confidence=share).labels
                reached = (truth.recalls(labels) >= target - 1e-9).astype(np.float64)
                early, late = np.split(reached, [CONFIRMED])
                cells.append(f"{judged(late, share)} ({judged(early, share)})")
        row(name, *cells)


def main() -> None:
    global tokens
    parts: dict[str, Callable[[list[str]], None]] = {
        "fresh": fresh,
        "front-ends": front_ends,
        "mixed": mixed,
        "rare": rare,
        "histories": histories,
        "confirmed": lambda names: confirmed(names, arguments.baseline),
        "warm-up": warm_up,
        "large": large,
        "latency": latency,
        "equal-writes": equal_writes,
        "bulk-writes": bulk_writes,
        "confidence": confidence,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of: {', '.join(parts)}")
    parser.add_argument("--sets", nargs="+", default=[], choices=list(SETS))
    parser.add_argument("--baseline", type=Path, help="another version's build folder")
    parser.add_argument("--tokens", default=tokens, help="after the IVF, as APS,Links")
    arguments = parser.parse_args()
    tokens = arguments.tokens
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part {', '.join(unknown)}: choose from {', '.join(parts)}")
    for part in arguments.parts:
        print(f"\n{part} took {timed(partial(parts[part], arguments.sets)):.0f} s.", flush=True)


if __name__ == "__main__":
    main()
