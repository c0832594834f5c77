import numpy as np
import pytest
from program import QUERIES, refusal, report, run


def test_measures_us_beside_tuned_stock():
    got = report("eval", "base.npy", "--recall", 0.9, "--metric", "cosine")
    assert got["vectors"] == 9000
    assert got["aps"]["recall"]["mean"] == pytest.approx(0.91, abs=0.02)
    assert got["aps"]["recall"]["mean"] <= got["stock"]["recall"]["mean"] < 0.95


def test_prints_a_table():
    assert "10th percentile" in run("eval", "demo", "--rows", 2000).stdout


def test_refuses_queries_of_another_dimension():
    np.save("short.npy", QUERIES[:, :3])
    assert "dimension 3" in refusal("eval", "base.npy", "--queries", "short.npy")
