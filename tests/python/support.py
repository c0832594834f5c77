"""Seeded data, and exact search in NumPy."""

import subprocess
import sys
import textwrap

import numpy as np

D = 32


def mixture(n, seed, d=D):
    """Overlapping blobs on a 16-dimensional subspace, so that one list is not enough."""
    shape = np.random.default_rng(0)
    centres, basis = shape.normal(size=(200, 16)), shape.normal(size=(16, d)) / np.sqrt(d)
    rng = np.random.default_rng(seed)
    points = centres[rng.integers(200, size=n)] + 0.8 * rng.normal(size=(n, 16))
    return (points @ basis + 0.05 * rng.normal(size=(n, d))).astype(np.float32)


def squared_distances(queries, base):
    queries, base = queries.astype(np.float64), base.astype(np.float64)
    return (queries**2).sum(axis=1)[:, None] - 2 * queries @ base.T + (base**2).sum(axis=1)


def nearest(base, queries, k, ids=None):
    rows = []
    for part in np.array_split(queries, len(queries) // 200 + 1):
        distances = squared_distances(part, base)
        best = np.argpartition(distances, k - 1, axis=1)[:, :k]
        order = np.take_along_axis(distances, best, axis=1).argsort(axis=1)
        rows.append(np.take_along_axis(best, order, axis=1))
    return np.vstack(rows) if ids is None else ids[np.vstack(rows)]


def recall(found, truth):
    return (found[:, :, None] == truth[:, None, :]).any(axis=1).mean()


def floor(target):
    """The least mean recall that the promise allows."""
    return target - (0.005 if target >= 0.99 else 0.01)


def run_python(code):
    """Run code in a new interpreter, which must end cleanly and quietly. Return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
