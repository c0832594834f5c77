"""Time and peak memory of each faiss-aps command, and inspect's verdicts on stock indexes."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from datasets import ensure
from harness import MAIN_SETS, RUNNER, faiss_metric, header, row

PROGRAM = RUNNER.with_name("faiss-aps")


def run(*arguments: object) -> tuple[Any, str]:
    """Return the report, and the seconds and peak memory that it took."""
    start = time.perf_counter()
    command = [str(part) for part in (PROGRAM, *arguments, "--json", "--threads", 1)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    if "error" in report:
        raise SystemExit(1)
    return report, f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def time_commands(name: str, rows: int, folder: Path) -> None:
    data = ensure(name)
    base, queries = data.path("base"), data.path(data.queries)
    ours, new = folder / "ours", folder / "new"
    commands: list[tuple[object, ...]] = [
        ("build", base, "--rows", rows, "--metric", data.metric, "-fo", ours),
        ("search", ours, queries, "--max-queries", 1000, "-fo", folder / "ids.npy"),
        ("inspect", ours),
        ("upgrade", folder / "stock", "-fo", new),
        ("maintain", ours, "-fo", new),
    ]
    cells = []
    for command in commands:
        if command[0] == "upgrade":  # The stock index is the start of our file.
            stock_bytes = int(np.fromfile(ours, "u8", 1, offset=ours.stat().st_size - 32)[0])
            os.truncate(shutil.copy(ours, folder / "stock"), stock_bytes)
        cells.append(run(*command)[1])
    row(name, f"{ours.stat().st_size / 1e6:.0f} MB", *cells)


def name_causes(name: str, rows: int, folder: Path) -> None:
    data = ensure(name)
    files = data.path("base"), data.path(data.queries)
    base = np.array(np.load(files[0], mmap_mode="r")[:rows])
    cosine = data.metric == "cosine"
    lists = 128
    shuffled = base[np.random.default_rng(0).permutation(len(base))]
    corner = base[np.argsort(((base - base[0]) ** 2).sum(axis=1))[: len(base) // 10]]
    cases = [
        ("sound", "Flat", shuffled, lists // 2),
        ("nprobe 1", "Flat", shuffled, 1),
        ("trained on 2 for each list", "Flat", shuffled[: 2 * lists], 4),
        ("trained on one region", "Flat", corner, 4),
        ("2-byte codes", "PQ4x4np", shuffled, lists // 4),
    ]
    for fault, codes, training, nprobe in cases:
        index = faiss.index_factory(
            base.shape[1],
            f"{'L2norm,' * cosine}IVF{lists},{codes}",
            faiss_metric(data.metric),
        )
        index.train(training[: 40 * lists])
        index.add(base)
        faiss.extract_index_ivf(index).nprobe = nprobe
        faiss.write_index(index, str(folder / "stock"))
        got, _ = run(
            "inspect", folder / "stock", "--base", files[0], "--rows", rows, "--queries", files[1]
        )
        sizes = got["lists"]
        figures = (
            got["recall"]["mean"],
            got["ceiling"],
            sizes["imbalance"],
            sizes["centroid_offset"],
        )
        row(name, fault, *(f"{figure:.2f}" for figure in figures), got["cause"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["times", "causes"])
    parser.add_argument("sets", nargs="*", default=MAIN_SETS)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000])
    arguments = parser.parse_args()
    if arguments.what == "causes":
        work, columns = name_causes, ["Index", "Recall", "Ceiling", "Imbalance", "Offset", "Cause"]
    else:
        work, columns = time_commands, ["File", "build", "search", "inspect", "upgrade", "maintain"]
    header(f"faiss-aps: {arguments.what}", "Set", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in itertools.product(arguments.sets, arguments.rows):
            work(name, rows, Path(folder))


if __name__ == "__main__":
    main()
