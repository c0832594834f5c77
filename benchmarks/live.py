"""An index in a steady state: the cost of audits, filters, and the cap geometries."""

import argparse
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np

from datasets import Matrix, ensure
from harness import (
    CORES,
    MAIN_SETS,
    Case,
    Mask,
    Ours,
    Truth,
    Values,
    header,
    interleave,
    row,
    stock_search,
    tune_nprobe,
)

K = 10


def tenfold(base: Matrix) -> Matrix:
    """Return ten copies of the rows, each with noise of a third of the data's own spread."""
    rng = np.random.default_rng(1)
    noise = base.std(axis=0) / 3
    return np.concatenate(
        [base + noise * rng.standard_normal(base.shape, np.float32) for _ in range(10)]
    )


def audit_cost(names: list[str]) -> None:
    header(
        "The cost of audits in a steady state, at target 0.9",
        "Set",
        "Audited",
        "Time",
        "Time in audits",
        "p99",
    )
    for name in names or [*MAIN_SETS, "sift × 10"]:
        data = ensure(name.split()[0])
        base, queries = data.load()
        nlist = data.nlist
        if "×" in name:
            base, nlist = tenfold(base[:526_000]), 4096
        with Ours() as ours:
            ours.call("build", base=base, metric=data.metric, index=f"IVF{nlist},APS0.9")
            ours.search(np.tile(queries, (4, 1)), K)
            before = ours.call("statistics")["audits"]
            frozen: list[Values] = []
            learning: list[Values] = []
            for _ in range(8):
                for switch, passes in ((False, frozen), (True, learning)):
                    ours.call("set", learning=switch)
                    passes.append(ours.search(queries, K, single=True, threads=1).latencies)
            audits = ours.call("statistics")["audits"] - before
        off, on = np.array(frozen), np.array(learning)
        # The audited queries are those that took the longest beyond their usual time.
        excess = np.sort((on - np.median(off, axis=0)).ravel())[on.size - audits :].sum()
        p99 = np.median(np.quantile(on, 0.99, axis=1) / np.quantile(off, 0.99, axis=1))
        time = np.median(on.sum(axis=1) / off.sum(axis=1))
        row(
            name,
            f"1 in {on.size // max(audits, 1)}",
            f"{time - 1:+.1%}",
            f"{excess / on.sum():.1%}",
            f"{p99 - 1:+.1%}",
        )


def masks(case: Case) -> dict[str, Mask]:
    rng = np.random.default_rng(1)
    made = {f"{share:.1%}": rng.random(len(case.base)) < share for share in (0.5, 0.05, 0.001)}
    centre = case.base[rng.integers(len(case.base))]
    distances = np.square(case.base - centre).sum(axis=1)
    return made | {"region": distances < np.quantile(distances, 0.05)}


def filters(names: list[str]) -> None:
    header(
        "Filters as bitmaps, at target 0.9: recall, and speed as a multiple of the wheel's",
        "Set",
        "Keeps",
        "First pass",
        "Recall",
        "nprobe",
        "Single (µs)",
        "ratio",
        "Batch (µs)",
        "ratio",
    )
    for name in names or MAIN_SETS:
        case = Case(name)
        with Ours() as ours:
            ours.build(case, "APS0.9")
            stock = faiss.read_index(str(ours.save()))
            for label, keep in masks(case).items():
                truth = Truth(case.base, case.queries, case.metric, keep)
                first, recall = (
                    truth.recalls(ours.search(case.queries, K, keep).labels).mean()
                    for _ in range(2)
                )
                bits = np.packbits(keep, bitorder="little")
                selector = faiss.IDSelectorBitmap(bits)
                few = Truth(case.base, case.queries[:300], case.metric, keep)
                matched = few.recalls(ours.search(few.queries, K, keep).labels).mean()
                params, scale = tune_nprobe(stock, few.queries, few, K, matched, selector)
                cells = []
                for single, threads in ((True, 1), (False, CORES)):
                    own, theirs = interleave(
                        [
                            partial(
                                ours.search,
                                case.queries[:900],
                                K,
                                keep,
                                single=single,
                                threads=threads,
                            ),
                            partial(stock_search, stock, few.queries, K, params, single, threads),
                        ]
                    )
                    cells += [f"{1e6 * own / 900:.0f}", f"**{3 * scale * theirs / own:.1f}×**"]
                row(name, label, f"{first:.3f}", f"{recall:.3f}", params.nprobe, *cells)


def geometries(names: list[str]) -> None:
    header(
        "Recall (vectors read) at k = 10 and target 0.9, by geometry and stop rule",
        "Geometry",
        "Dimension",
        "Stop rule",
        *(names := names or ["fashion", "sift", "words"]),
    )
    choices = [
        ("cell", "fitted", "calibrated"),
        ("cell", "fixed", "calibrated"),
        ("bisector", "fitted", "calibrated"),
        ("quake", "fitted", "calibrated"),
        ("spherical", "fitted", "calibrated"),
        ("quake", "fixed", "quake"),
        ("bisector", "per_query", "quake"),
    ]
    cells: dict[tuple[str, str, str], list[str]] = {choice: [] for choice in choices}
    for name in names:
        case = Case(name)
        with Ours() as ours:
            ours.build(case, "APS0.9")
            for (geometry, dimension, rule), own in cells.items():
                if geometry == "spherical" and case.metric != "cosine":
                    own.append("")
                    continue
                ours.call("set", geometry=geometry, dimension=dimension, rule=rule)
                result = ours.search(case.queries, K)
                own.append(f"{case.truth.recalls(result.labels).mean():.3f} ({result.vectors:.0f})")
    for choice, own in cells.items():
        row(*choice, *own)


PARTS: dict[str, Callable[[list[str]], None]] = {
    "audit-cost": audit_cost,
    "filters": filters,
    "geometries": geometries,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--sets", nargs="+", default=[])
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.sets)
