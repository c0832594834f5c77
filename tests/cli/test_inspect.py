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

ORIGINALS = ("--base", "base.npy", "--queries", "queries.npy")
IP = faiss.METRIC_INNER_PRODUCT


def causes(got):
    return [finding["cause"] for finding in got["findings"]]


def recall_at(index, nprobe, truth=TRUTH):
    faiss.ParameterSpace().set_index_parameter(index, "nprobe", nprobe)
    return recall(index.search(QUERIES, 10)[1], truth)


def test_an_under_probed_index_is_given_the_least_nprobe_that_mends_it():
    index = stock("i", "IVF64,Flat", nprobe=1)
    got = report("inspect", "i", "--queries", "queries.npy")
    assert causes(got) == ["too_few_probes"]
    assert got["recall"]["mean"] == pytest.approx(recall_at(index, 1), abs=1e-3)
    needed = got["needed"]["nprobe"]
    assert recall_at(index, needed - 1) < 0.95 <= recall_at(index, needed)
    assert f"from 1 to {needed}" in run("inspect", "i", "--queries", "queries.npy").stdout


@pytest.mark.parametrize("train", [mixture(5000, 3, blobs=3), BASE[:128]], ids=["unlike", "few"])
def test_an_undertrained_index_is_named_and_maintenance_mends_it(train):
    stock("i", "IVF64,Flat", nprobe=4, train=train)
    assert report("inspect", "i")["cause"] == "unbalanced_lists"
    run("maintain", "i", "-o", "mended")
    assert report("inspect", "mended", *ORIGINALS, "--check")["cause"] == "none"


def test_an_over_compressed_index_is_named_with_its_ceiling():
    index = stock("i", "IVF64,PQ4x6np", nprobe=16)
    got = report("inspect", "i", *ORIGINALS)
    assert causes(got) == ["compression"]
    assert got["ceiling"] == pytest.approx(recall_at(index, 64), abs=0.005)
    alone = report("inspect", "i")
    assert "ceiling" not in alone
    assert alone["reference"] == "decoded vectors"
    assert "--base" in alone["note"]


def test_two_faults_are_both_named_and_the_larger_comes_first():
    stock("i", "IVF64,SQ4", nprobe=1)
    got = report("inspect", "i", *ORIGINALS)
    assert causes(got) == ["too_few_probes", "compression"]
    assert "--recall" not in got["findings"][0]["remedy"]  # The goal is above the ceiling.


def test_check_gives_an_exit_code():
    stock("i", "IVF64,Flat", nprobe=24)
    assert report("inspect", "i", "--check")["cause"] == "none"
    stock("i", "IVF64,Flat", nprobe=2)
    assert not report("inspect", "i", "--check", code=3)["meets_goal"]
    run("inspect", "i", "--check", "--recall", 0.5)


def test_check_judges_what_a_new_process_gets():
    unlike = np.mean([mixture(500, seed) for seed in range(5, 9)], axis=0)
    np.save("unlike.npy", unlike)
    run("build", "base.npy", "-o", "i", "--recall", 0.9)
    got = report("inspect", "i", "--queries", "unlike.npy", "--check")
    truth = exact(BASE, unlike)
    whole = recall(found("i", queries="unlike.npy"), truth)
    assert got["recall"]["mean"] == pytest.approx(whole, abs=0.015)
    ids = []
    for few in np.split(unlike, 25):
        np.save("few.npy", few)
        ids.extend(found("i", queries="few.npy"))
    assert 0.89 <= got["recall"]["mean"] <= recall(ids, truth)


def test_check_does_not_pass_codes_whose_loss_is_unknown():
    stock("i", "IVF64,PQ4x4np", nprobe=64)
    got = report("inspect", "i", "--check", code=3)
    assert got["recall"]["mean"] > 0.95
    assert (got["meets_goal"], got["cause"]) == (None, None)
    assert "may or may not meet" in run("inspect", "i").stdout
    stock("i", "IVF64,SQ8", nprobe=64)
    run("inspect", "i", "--base", "base.npy", "--check")


def test_the_histogram_holds_the_lists():
    index = stock("i", "IVF64,Flat")
    sizes = np.array([index.invlists.list_size(i) for i in range(64)])
    bins = report("inspect", "i")["lists"]["histogram"]
    assert sum(one["vectors"] for one in bins) == len(BASE)
    for one in bins:
        assert one["lists"] == ((one["from"] <= sizes) & (sizes <= one["to"])).sum()


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, IP])
@pytest.mark.parametrize(
    "factory",
    [
        "IVF64,SQ8",
        "IVF64,PQ16x4fs",
        "IVF64,PQ16x4fsr,RFlat",
        "IVF64_HNSW8,Flat",
        "PCA8,IVF64,Flat",
        "RR32,IVF64,SQfp16",
        "IVF64,FlatDedup",
    ],
)
def test_recall_and_ceiling_are_those_that_faiss_gives(factory, metric):
    index = stock("i", factory, nprobe=3, metric=metric)
    truth = exact(BASE, QUERIES, metric=metric)
    got = report("inspect", "i", *ORIGINALS, "--recall", 0.5)
    assert got["recall"]["mean"] == pytest.approx(recall_at(index, 3, truth), abs=0.003)
    assert got["ceiling"] == pytest.approx(recall_at(index, 64, truth), abs=0.015)
    alone = report("inspect", "i", "--max-queries", 100)
    assert "recall" in alone or "Dedup" in factory


def test_an_index_whose_quantizer_stands_apart():
    inner = faiss.index_factory(16, "IVF64,SQ8")
    parts = faiss.IndexFlatL2(32), inner, faiss.PCAMatrix(32, 16)
    index = faiss.IndexIVFIndependentQuantizer(*parts)
    index.train(BASE)
    index.add(BASE)
    faiss.write_index(index, "i")
    assert "--base" in report("inspect", "i")["note"]
    right = recall(index.search(QUERIES, 10)[1], TRUTH)
    assert report("inspect", "i", *ORIGINALS)["recall"]["mean"] == pytest.approx(right, abs=0.003)


def test_stored_vectors_do_not_find_themselves():
    index = stock("i", "IVF64,Flat")
    got = report("inspect", "i", "-k", 1)["recall"]
    fresh = recall(index.search(QUERIES, 1)[1], TRUTH[:, :1])
    assert got["mean"] == pytest.approx(fresh, abs=4 * got["error"])


def test_ties_count():
    copies = np.repeat(BASE[:100], 40, axis=0)
    stock("i", "IVF4,Flat", nprobe=4, base=copies, ids=np.arange(4000)[::-1].copy())
    assert report("inspect", "i")["recall"]["mean"] == 1


@pytest.mark.parametrize("factory", ["IVF64,SQ8", "IDMap2,IVF64,SQ8"])
def test_originals_are_matched_by_id_and_may_hold_more_rows(factory):
    ids = 10**12 + 7 * np.random.default_rng(0).permutation(len(BASE))
    np.save("ids.npy", ids)
    index = stock("i", factory, nprobe=4, base=BASE[:8000], ids=ids[:8000])
    assert "--ids" in refusal("inspect", "i", *ORIGINALS)
    got = report("inspect", "i", *ORIGINALS, "--ids", "ids.npy")
    truth = ids[exact(BASE[:8000], QUERIES)]
    assert got["recall"]["mean"] == pytest.approx(recall_at(index, 4, truth), abs=0.003)


@pytest.mark.parametrize("factory", ["IVF64,Flat", "IVF64,PQ4x4np"])
def test_other_vectors_are_not_taken_for_lossy_codes(factory):
    stock("i", factory)
    np.save("base.npy", BASE[::-1])
    assert "is not what the index holds" in refusal("inspect", "i", *ORIGINALS)


def test_originals_that_were_normalised_before_adding():
    stock("i", "IVF64,Flat", nprobe=64, train=unit(BASE), base=unit(BASE), metric=IP)
    assert "--normalise" in refusal("inspect", "i", *ORIGINALS)
    assert report("inspect", "i", *ORIGINALS, "--normalise")["recall"]["mean"] > 0.999


@pytest.mark.parametrize(
    "factory", ["IVF64,APS0.9", "IVF64,PQ8x4np,APS0.9,Rerank", "Maintain,IVF,SQ8,APS0.9"]
)
def test_ours_is_judged_by_its_own_target(factory):
    run("build", "base.npy", "-o", "i", "--index", factory, "--metric", "cosine")
    before = Path("i").read_bytes()
    for options in [(), ORIGINALS]:
        got = report("inspect", "i", *options, "--check")
        assert (got["goal"], got["cause"]) == (0.9, "none")
    assert report("inspect", "i", "--recall", 0.97)["cause"] == "too_few_probes"
    assert Path("i").read_bytes() == before


def test_ours_knows_of_its_compression_without_the_originals():
    run("build", "base.npy", "-o", "i", "--index", "IVF64,PQ8x4np,APS")
    assert causes(report("inspect", "i")) == ["compression"]


def test_what_cannot_be_measured_is_described():
    stock("graph", "HNSW8", base=BASE[:100])
    stock("empty", "IVF8,Flat", base=BASE[:0])
    stock("one", "IVF8,Flat", base=BASE[:1])
    faiss.write_index(faiss.index_factory(32, "IVF8,PQ4"), "untrained")
    run("build", "base.npy", "--rows", 50, "-o", "young", "--index", "Maintain,IVF,SQ8")
    notes = {
        "graph": "not an IVF",
        "empty": "no vectors",
        "one": "too few",
        "untrained": "not trained",
        "young": "searches exactly",
    }
    for name, words in notes.items():
        assert words in run("inspect", name).stdout
        assert report("inspect", name, "--check", code=3)["cause"] is None


def test_files_that_cannot_be_loaded():
    stock("i", "IVF8,SQ8")
    whole = Path("i").read_bytes()
    Path("cut").write_bytes(whole[:5000])
    Path("newer").write_bytes(b"IwZz" + whole[4:])
    settings = np.array([0, 0, 0], "i4").tobytes() + np.array([32, 32, 64], "i8").tobytes()
    Path("newer_sq").write_bytes(whole.replace(settings, b"\x63" + settings[1:], 1))
    assert "scalar quantizer type 99" in refusal("inspect", "newer_sq")
    faiss.write_index_binary(faiss.IndexBinaryFlat(64), "binary")
    assert "cut or damaged" in refusal("inspect", "cut")
    assert "a FAISS as new as" in refusal("inspect", "newer")
    assert "binary index" in refusal("inspect", "binary")
    assert "not a FAISS index" in refusal("inspect", "base.npy")
    assert "No such file" in report("inspect", "absent", code=1)["error"]
