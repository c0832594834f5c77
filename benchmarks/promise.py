"""Recall against its target, and vectors read beside a fixed nprobe of equal mean recall."""

import argparse

import faiss
import numpy as np

from harness import MAIN_SETS, Case, Ours, Values, answer_ranks, header, row

TARGETS = [0.8, 0.9, 0.95, 0.99]


class FixedProbes:
    """What every nprobe would give on the same lists, from where the true answers lie."""

    def __init__(self, case: Case, index: faiss.IndexIVF) -> None:
        lists = index.quantizer.assign(case.base, 1)[:, 0]
        order = index.quantizer.assign(case.queries, index.nlist)
        self.vectors = np.cumsum(np.bincount(lists, minlength=index.nlist)[order], axis=1).mean(
            axis=0
        )
        self.ranks = answer_ranks(index, case.truth, 100)

    def match(self, k: int, recall: float) -> tuple[float, Values]:
        """Return vectors read at this mean recall, and the recalls of the nearest nprobe."""
        ranks = self.ranks[:, :k]
        curve = np.cumsum(np.bincount(ranks.ravel(), minlength=len(self.vectors))) / ranks.size
        nprobe = 1 + np.abs(curve - recall).argmin()
        return float(np.interp(recall, curve, self.vectors)), (ranks < nprobe).mean(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=MAIN_SETS)
    parser.add_argument("-k", type=int, nargs="+", default=[1, 10, 100])
    arguments = parser.parse_args()
    header(
        "Mean recall (10th percentile, ours / fixed nprobe), and times fewer vectors read",
        "Set",
        "k",
        *map(str, TARGETS),
    )
    savings = []
    for name in arguments.sets:
        case = Case(name)
        with Ours() as ours:
            ours.build(case)
            path = ours.save()
            fixed = FixedProbes(case, faiss.read_index(str(path)))
            for k in arguments.k:
                cells = []
                for target in TARGETS:
                    ours.call("load", path=path)  # Each cell meets the queries for the first time.
                    result = ours.search(case.queries, k, target=target)
                    recalls = case.truth.recalls(result.labels)
                    vectors, theirs = fixed.match(k, float(recalls.mean()))
                    saving = vectors / result.vectors
                    if k == 10 and target in (0.9, 0.99):
                        savings.append(saving)
                    low, their_low = (
                        np.quantile(r, 0.1, method="lower") for r in (recalls, theirs)
                    )
                    cells.append(
                        f"{recalls.mean():.3f} ({low:.2f} / {their_low:.2f}) {saving:.2f}×"
                    )
                row(name, k, *cells)
    if savings:
        mean = np.exp(np.log(savings).mean())
        print(f"\nFewer vectors at k = 10, over 0.9 and 0.99: {mean:.2f}× (geometric mean)")


if __name__ == "__main__":
    main()
