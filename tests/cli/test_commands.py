"""build, search, upgrade and maintain."""

from pathlib import Path

import faiss
import numpy as np
import pytest
from program import (
    BASE,
    QUERIES,
    TRUTH,
    exact,
    found,
    mixture,
    recall,
    refusal,
    report,
    run,
    stock,
    unit,
)


def assert_promise(target, index, *options, labels):
    """The lower bound holds from a process's first query, and the upper after a thousand."""
    later = mixture(4000, 77)
    np.save("many.npy", np.vstack([QUERIES, mixture(500, 76), later]))
    ids = found(index, *options, queries="many.npy")
    assert recall(ids[: len(QUERIES)], labels[TRUTH]) >= target - 0.01
    assert target - 0.01 <= recall(ids[1000:], labels[exact(BASE, later)]) <= target + 0.03


def test_links_are_built_added_and_removed():
    built = report("build", "base.npy", "-o", "i", "--index", "Maintain,IVF,APS,Links16")
    assert built["index"]["links"] == 16
    assert "links" not in report("upgrade", "i", "--in-place", "--links", 0)["index"]
    assert report("upgrade", "i", "--in-place", "--links", 32)["index"]["links"] == 32
    assert_promise(0.95, "i", labels=np.arange(len(BASE)))
    assert "8 to 128" in refusal("upgrade", "i", "--in-place", "--links", 500)


@pytest.mark.parametrize("factory", ["IVF64,APS", "Maintain,IVF,APS", "IVF64,PQ8x4np,APS,Rerank"])
def test_a_built_index_keeps_its_target_and_its_ids(factory):
    ids = 10**12 + 7 * np.arange(len(BASE))
    np.save("ids.npy", ids)
    run("build", "base.npy", "-o", "i", "--index", factory, "--recall", 0.8, "--ids", "ids.npy")
    assert_promise(0.8, "i", labels=ids)
    assert_promise(0.95, "i", "--recall", 0.95, labels=ids)


@pytest.mark.parametrize("factory", ["IVF64,APS1", "IDMap,IVF64,APS1", "SQ8,RFlat"])
def test_a_cosine_index_normalises_for_itself(factory):
    run("build", "base.npy", "-o", "i", "--metric", "cosine", "--index", factory)
    got = report("search", "i", "queries.npy")
    assert recall(got["ids"], exact(unit(BASE), unit(QUERIES))) > 0.98
    scores = (unit(BASE)[got["ids"]] * unit(QUERIES)[:, None]).sum(axis=2)
    np.testing.assert_allclose(got["distances"], scores, atol=1e-5)


@pytest.mark.parametrize("factory", ["IVF64,APS", "IDMap,IVF64,PQ8x4np,APS,RFlat"])
def test_a_label_reaches_the_index(factory):
    run("build", "base.npy", "-o", "i", "--metric", "cosine", "--index", factory)
    got = report("search", "i", "queries.npy", "--max-queries", 20, "--label", "questions")
    assert got["state"].startswith("cautious: 20 audits made")
    assert recall(got["ids"], exact(unit(BASE), unit(QUERIES[:20]))) >= 0.94
    stock("stock", "IVF64,Flat")
    assert "upgrade" in refusal("search", "stock", "queries.npy", "--label", "questions")


def test_plain_faiss_reads_what_is_built():
    run("build", "base.npy", "-o", "i")
    index = faiss.read_index("i")
    assert recall(index.search(QUERIES, 10)[1], TRUTH) >= 0.94
    index.nprobe = 2
    assert recall(found("i", "--nprobe", 2), index.search(QUERIES, 10)[1]) > 0.999


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--index", "IVF64,PQ4x4np,APS", "--recall", 0.95], "ceiling"),
        (["--index", "IVF64,Flat", "--recall", 0.9], "takes no --recall"),
        (["--index", "IVF99999,APS"], "at least 99999 vectors"),
        (["--index", "IVF64,Flta"], "could not parse"),
        (["--ids", "queries.npy"], "one id to a row"),
    ],
)
def test_a_build_that_cannot_work_writes_nothing(options, words):
    message = refusal("build", "base.npy", "-o", "i", *options)
    assert words in message
    assert ".cpp" not in message
    assert not Path("i").exists()


def test_results_in_each_form_are_those_of_faiss():
    distances, ids = stock("i", "IVF64,Flat", nprobe=4).search(QUERIES, 3)
    for first, second in [("a.npy", "b.npy"), ("a.ivecs", "b.fvecs"), ("a.ibin", "b.fbin")]:
        run("search", "i", "queries.npy", "-k", 3, "-o", first, "--distances", second)
    for name, right in [("a.i", ids.astype("i4")), ("b.f", distances)]:
        np.testing.assert_allclose(np.load(name[:2] + "npy"), right, rtol=1e-5)
        vecs = np.fromfile(name + "vecs", right.dtype).reshape(-1, 4)
        assert (vecs.view("i4")[:, 0] == 3).all()
        np.testing.assert_allclose(vecs[:, 1:], right, rtol=1e-5)
        flat = np.fromfile(name + "bin", right.dtype)
        assert list(flat.view("i4")[:2]) == [500, 3]
        np.testing.assert_allclose(flat[2:], right.ravel(), rtol=1e-5)
    table = np.loadtxt(run("search", "i", "queries.npy", "-k", 3).stdout.splitlines()[1:])
    np.testing.assert_allclose(table[:, 2:], np.c_[ids.ravel(), distances.ravel()], rtol=1e-5)


def test_fewer_vectors_than_k():
    run("build", "base.npy", "--rows", 3, "-o", "i")
    assert np.array_equal(found("i"), exact(BASE[:3], QUERIES, 3))


def test_search_refuses_what_it_cannot_honour():
    stock("i", "IVF64,Flat", ids=10**12 + np.arange(len(BASE)))
    np.save("short.npy", QUERIES[:, :3])
    assert "dimension 3" in refusal("search", "i", "short.npy")
    assert "`upgrade`" in refusal("search", "i", "queries.npy", "--recall", 0.9)
    assert ".ivecs" in refusal("search", "i", "queries.npy", "-o", "a.fvecs")
    assert "32 bits" in refusal("search", "i", "queries.npy", "-o", "a.ivecs")
    assert not Path("a.ivecs").exists()


@pytest.mark.parametrize("command", ["upgrade", "maintain"])
@pytest.mark.parametrize("factory", ["IVF64,Flat", "IVF64,SQfp16", "IDMap,RR32,IVF64_HNSW8,Flat"])
def test_a_stock_index_gets_a_target(command, factory):
    stock("i", factory, nprobe=32, ids=np.arange(len(BASE)) + 5)
    run(command, "i", "-o", "new", "--recall", 0.85, "--queries", "queries.npy")
    assert_promise(0.85, "new", labels=np.arange(len(BASE)) + 5)


def test_with_no_target_named_an_upgrade_keeps_the_old_nprobe():
    stock("i", "IVF64,Flat", nprobe=48)
    assert report("upgrade", "i", "--in-place")["nprobe_floor"] == 48
    assert recall(found("i"), TRUTH) > 0.995


def test_only_ivf_is_upgraded():
    stock("i", "Flat")
    assert "IndexFlat" in refusal("upgrade", "i", "-o", "new")


def test_maintain_evens_the_lists_and_loses_nothing():
    stock("i", "IVF64,Flat", train=mixture(5000, 3, blobs=3))
    before = Path("i").read_bytes()
    assert any(one["committed"] for one in report("maintain", "i", "--dry-run")["actions"])
    assert Path("i").read_bytes() == before
    got = report("maintain", "i", "--in-place")
    assert got["finished"]
    assert got["largest_after"] < 4 * len(BASE) / got["lists_after"]
    assert recall(found("i", "--recall", 1), TRUTH) > 0.999
