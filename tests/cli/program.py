"""Runs faiss-aps, and gives what its tests compare it with."""

import json
import os
import subprocess

import faiss
import numpy as np

PROGRAM = os.environ["FAISS_APS_PROGRAM"]


def run(*arguments, code=0, **options):
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == code, done.stderr
    return done


def report(*arguments, code=0):
    return json.loads(run(*arguments, "--json", code=code).stdout)


def refusal(*arguments, code=1):
    return run(*arguments, code=code).stderr


def mixture(n, seed, blobs=200):
    """Overlapping blobs of unequal weight on a subspace, in 32 dimensions."""
    shape = np.random.default_rng(0)
    centres, basis = shape.normal(size=(200, 16)), shape.normal(size=(16, 32)) / 6
    weights = np.exp(shape.normal(size=200) / 2)[:blobs]
    random = np.random.default_rng(seed)
    chosen = random.choice(blobs, n, p=weights / weights.sum())
    rows = (centres[chosen] + 0.8 * random.normal(size=(n, 16))) @ basis
    return (rows + 0.07 * random.normal(size=rows.shape)).astype(np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def exact(base, queries, k=10, metric=faiss.METRIC_L2):
    return faiss.knn(queries, base, k, metric=metric)[1]


def recall(found, truth):
    return np.mean([np.isin(row, right).mean() for row, right in zip(found, truth, strict=True)])


BASE = mixture(10_000, 1)
QUERIES = mixture(500, 2)
TRUTH = exact(BASE, QUERIES)


def stock(path, factory, nprobe=1, train=BASE, base=BASE, metric=faiss.METRIC_L2, ids=None):
    """Has plain FAISS write an index."""
    index = faiss.index_factory(base.shape[1], factory, metric)
    index.train(train)
    index.add(base) if ids is None else index.add_with_ids(base, ids)
    if "IVF" in factory or "IMI" in factory:
        faiss.ParameterSpace().set_index_parameter(index, "nprobe", nprobe)
    faiss.write_index(index, path)
    return index


def found(index, *options, queries="queries.npy"):
    return np.array(report("search", index, queries, *options)["ids"])
