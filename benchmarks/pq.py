"""IndexIVFPQAPS: its ceiling, its promise with Rerank, and its speed beside the wheel's."""

import argparse
from collections import defaultdict
from functools import cache, partial
from typing import Any

import faiss
import numpy as np

from harness import (
    CORES,
    Case,
    Ours,
    Truth,
    answer_ranks,
    header,
    heap_bytes,
    interleave,
    least,
    row,
    stock_search,
    tune_nprobe,
)

K = 10
FEW = 500  # queries on which the stock index is tuned and timed
CODES = ["sift:PQ16np", "sift:PQ32x4np", "words:PQ60np", "text:PQ48np", "fashion:PQ49np"]
Tables = dict[str, list[list[object]]]


def ceiling(ours: Ours, truth: Truth) -> str:
    measured = truth.recalls(ours.search(truth.queries, K, nprobe=1 << 20).labels).mean()
    return f"{ours.call('statistics')['ceiling']:.3f} / {measured:.3f}"


def ratios(
    ours: Ours, case: Case, stock: Any, params: Any, scale: float, **settings: object
) -> list[object]:
    cells: list[object] = []
    for single, threads in ((True, 1), (False, CORES)):
        own, theirs = interleave(
            [
                partial(
                    ours.search, case.queries, K, None, single=single, threads=threads, **settings
                ),
                partial(stock_search, stock, case.queries[:FEW], K, params, single, threads),
            ]
        )
        own /= len(case.queries)
        cells += [f"{1e6 * own:.0f}", f"**{scale * theirs / FEW / own:.1f}×**"]
    return cells


@cache  # FAISS's outer parameters hold only a pointer to these.
def inner_parameters(nprobe: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=nprobe)


def tune_refine(refine: Any, few: Truth, recall: float) -> tuple[int, Any]:
    """Return the nprobe and the parameters that reach `recall` fastest."""

    nlist = faiss.extract_index_ivf(refine.base_index).nlist

    def parameters(nprobe: int, factor: int) -> Any:
        base = inner_parameters(nprobe)
        return faiss.IndexRefineSearchParameters(k_factor=factor, base_index_params=base)

    def reaches(nprobe: int, factor: int) -> bool:
        found = stock_search(refine, few.queries, K, parameters(nprobe, factor))
        return bool(few.recalls(found.labels).mean() >= recall)

    # No k_factor can do with fewer lists than hold the true answers.
    ranks = answer_ranks(faiss.extract_index_ivf(refine.base_index), few, K)
    fewest = 1 + np.quantile(ranks, min(recall, 1), method="higher")
    timed = []
    factor = 16
    for more in (2, 1.5, 1.25, 1.1):
        nprobe = min(nlist, int(np.ceil(more * fewest)))
        factor = least(1024, partial(reaches, nprobe), start=factor)
        params = parameters(nprobe, factor)
        seconds = min(stock_search(refine, few.queries, K, params).seconds for _ in range(2))
        timed.append((not reaches(nprobe, factor), seconds, nprobe, params))
    return min(timed, key=lambda entry: entry[:3])[2:]


def measure(name: str, code: str, tables: Tables) -> None:
    case = Case(name)
    few = Truth(case.base, case.queries[:FEW], case.metric)
    with Ours() as ours:
        ours.build(case, f"{code},APS")
        fresh = ceiling(ours, case.truth)
        path = ours.save()
        before = heap_bytes()
        stock = faiss.read_index(str(path))
        memory = heap_bytes() - before
        extra = ours.call("load", path=path)["heap"] / memory - 1
        recall = case.truth.recalls(ours.search(case.queries, K).labels).mean()
        matched = few.recalls(ours.search(case.queries, K).labels[:FEW]).mean()
        params, scale = tune_nprobe(stock, few.queries, few, K, matched)
        tables["plain"].append(
            [
                name,
                code,
                f"{recall:.3f}",
                params.nprobe,
                *ratios(ours, case, stock, params, scale),
                f"{extra:+.0%}",
            ]
        )

        third = len(case.base) // 3
        ours.call("refill", add=case.base[: 2 * third])
        ours.call("remove", ids=np.arange(third))
        ours.call("add", add=case.base[2 * third :], ids=np.arange(2 * third, len(case.base)))
        live = Truth(case.base, case.queries, case.metric, np.arange(len(case.base)) >= third)
        tables["ceiling"].append([name, code, fresh, ceiling(ours, live)])

        ours.call("refill", add=case.base, rerank=True)
        refine = faiss.IndexRefineFlat(stock, faiss.swig_ptr(case.base))
        recalls = {
            t: case.truth.recalls(ours.search(case.queries, K, target=t).labels)
            for t in (0.9, 0.95, 0.99)
        }
        tables["ceiling"][-1] += [f"{own.mean():.3f}" for own in recalls.values()]
        for target in (0.9, 0.99):
            nprobe, params = tune_refine(refine, few, recalls[target][:FEW].mean())
            tables["rerank"].append(
                [
                    name,
                    code,
                    target,
                    f"{nprobe}, {params.k_factor:.0f}",
                    *ratios(ours, case, refine, params, 1, target=target),
                ]
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codes", nargs="*", default=CODES, help="SET:CODE")
    tables: Tables = defaultdict(list)
    for entry in parser.parse_args().codes:
        name, code = entry.split(":")
        measure(name, code, tables)
    times = ["Single (µs)", "ratio", "Batch (µs)", "ratio"]
    for key, title, names in (
        (
            "ceiling",
            "Ceiling (reported / measured), and recall with Rerank",
            ["Fresh", "After turnover", "0.9", "0.95", "0.99"],
        ),
        (
            "plain",
            "At the automatic target, beside IndexIVFPQ",
            ["Recall", "nprobe", *times, "Memory"],
        ),
        (
            "rerank",
            "With Rerank, beside IndexIVFPQ under RFlat",
            ["Target", "nprobe, k_factor", *times],
        ),
    ):
        header(title, "Set", "Code", *names)
        for cells in tables[key]:
            row(*cells)


if __name__ == "__main__":
    main()
