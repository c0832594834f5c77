"""Queries per second, build time and memory beside the wheel's IndexIVFFlat, tuned on the truth."""

import argparse
import time
from functools import partial

import faiss
import numpy as np

from harness import (
    CORES,
    MAIN_SETS,
    Case,
    Ours,
    faiss_metric,
    header,
    heap_bytes,
    interleave,
    probes_for,
    row,
    stock_search,
)

K = 10


def compare(name: str, ratios: list[float]) -> list[object]:
    """Print the search rows of one set, and return its row on building."""
    case = Case(name)
    with Ours() as ours:
        built = ours.build(case)
        time.sleep(0.25)
        start = time.perf_counter()
        stock = faiss.index_factory(
            case.base.shape[1], f"IVF{case.nlist},Flat", faiss_metric(case.metric)
        )
        stock.train(case.base)
        stock.add(case.base)
        seconds = time.perf_counter() - start
        # Loaded, the stock index has no spare capacity, which is its best case.
        saved = faiss.serialize_index(stock)
        del stock
        before = heap_bytes()
        stock = faiss.deserialize_index(saved)
        memory = heap_bytes() - before

        for target in (0.9, 0.99):
            ours.search(case.queries, K, target=target)  # The first audits are over after this.
            recall = case.truth.recalls(ours.search(case.queries, K, target=target).labels).mean()
            params, scale = probes_for(stock, case.truth, K, recall)
            cells = []
            for single, threads in ((True, 1), (False, CORES)):
                # The stock search is slow, and its time varies little from query to query.
                few = case.queries[:300]
                own, theirs = interleave(
                    [
                        partial(
                            ours.search,
                            case.queries,
                            K,
                            target=target,
                            single=single,
                            threads=threads,
                        ),
                        partial(stock_search, stock, few, K, params, single, threads),
                    ]
                )
                own, theirs = 1e6 * own / len(case.queries), 1e6 * scale * theirs / len(few)
                ratios.append(theirs / own)
                cells += [f"{own:.1f}", f"{theirs:.0f}", f"**{theirs / own:.1f}×**"]
            row(name, target, f"{recall:.3f}", params.nprobe, *cells)
        return [
            name,
            f"{built['seconds']:.1f}",
            f"{seconds:.1f}",
            f"{built['seconds'] / seconds:.2f}×",
            f"{built['heap'] / 1e6:.0f}",
            f"{memory / 1e6:.0f}",
            f"{built['heap'] / memory - 1:+.1%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=MAIN_SETS)
    header(
        f"Microseconds per query at k = {K}, beside faiss-cpu {faiss.__version__}",
        "Set",
        "Target",
        "Recall",
        "nprobe",
        "Single: ours",
        "stock",
        "ratio",
        "Batch: ours",
        "stock",
        "ratio",
    )
    ratios: list[float] = []
    builds = [compare(name, ratios) for name in parser.parse_args().sets]
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}×, least {min(ratios):.1f}×")
    header(
        "Train + add + calibrate, and heap",
        "Set",
        "Ours (s)",
        "Stock (s)",
        "Ratio",
        "Ours (MB)",
        "Stock (MB)",
        "Extra",
    )
    for cells in builds:
        row(*cells)


if __name__ == "__main__":
    main()
