"""Files as people have them. vector_file_test.cc has the vecs, bin and NumPy families' edges."""

from pathlib import Path

import faiss
import h5py
import numpy as np
import pytest
from program import BASE, QUERIES, TRUTH, exact, found, recall, refusal, report, run, stock, unit


def data_set(path, distance="euclidean", base=BASE, dtype="f4", **storage):
    """As ann-benchmarks writes one: vectors as they came, and distances that are not squared."""
    scale = unit if distance in ("angular", "cosine") else np.asarray
    base = unit(base) if distance == "normalized" else base
    metric = faiss.METRIC_INNER_PRODUCT if distance in ("ip", "normalized") else faiss.METRIC_L2
    keys, neighbours = faiss.knn(scale(QUERIES), scale(base), 50, metric=metric)
    distances = np.sqrt(keys) if metric == faiss.METRIC_L2 else -keys
    with h5py.File(path, "w") as file:
        file.attrs["distance"] = distance
        file.create_dataset("train", data=base.astype(dtype), **storage)
        file["test"] = QUERIES.astype(dtype)
        file["neighbors"] = neighbours.astype("i4")
        file["distances"] = distances.astype(dtype)


def recall_against(truth, *options, queries="queries.npy"):
    return report("search", "i", queries, "--truth", truth, *options)["recall"]["mean"]


def stored(path, *options):
    run("build", path, "-o", "flat", "--force", "--index", "Flat", *options)
    return faiss.read_index("flat").reconstruct_n()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i1", "u2", ">i4", "u8"])
def test_what_numpy_saves(dtype, order):
    rows = np.asarray(np.abs(10 * BASE[:50]).astype(dtype), order=order)
    np.save("a.npy", rows)
    assert np.array_equal(stored("a.npy"), rows.astype("f4"))


def test_rows_stay_in_order_across_blocks_and_batches():
    rows = np.random.default_rng(0).integers(256, size=(70_000, 1000), dtype="u1")
    np.save("a.npy", np.asfortranarray(rows))
    assert np.array_equal(stored("a.npy"), rows)


def test_rows_beyond_4_gb_are_found():
    """A sparse base whose last rows are the only ones in the index."""
    rows = (5 << 30) // 128
    with Path("huge.fbin").open("wb") as file:
        file.write(np.array([rows, 32], "i4").tobytes())
        file.seek(8 + 128 * (rows - 500))
        file.write(BASE[:500].tobytes())
    stock("i", "IVF4,Flat", nprobe=4, base=BASE[:500], ids=np.arange(rows - 500, rows))
    assert report("inspect", "i", "--base", "huge.fbin")["recall"]["mean"] == 1


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "f8"}, {"dtype": ">f4"}, {"compression": "gzip"}], ids=str
)
def test_hdf5_gives_its_train_set(options):
    data_set("a.HDF5", **options)
    assert np.array_equal(stored("a.HDF5"), BASE)
    assert np.array_equal(stored("a.HDF5:test", "--rows", 7), QUERIES[:7])


@pytest.mark.parametrize(
    ("distance", "metric"),
    [
        ("euclidean", "l2"),
        ("angular", "cosine"),
        ("cosine", "cosine"),
        ("ip", "ip"),
        ("normalized", "ip"),
    ],
)
def test_hdf5_gives_its_metric_queries_and_truth(distance, metric):
    data_set("a.hdf5", distance)
    assert report("build", "a.hdf5", "-o", "i", "--recall", 1)["index"]["metric"] == metric
    assert recall_against("a.hdf5", queries="a.hdf5") > 0.999
    got = report("inspect", "i", "--base", "a.hdf5")
    assert (got["queries_from"], got["cause"]) == ("file", "none")
    got = report("eval", "a.hdf5", "--rows", 2000)
    assert (got["metric"], got["vectors"], got["queries"]) == (metric, 2000, 500)


def test_ties_in_a_truth_count_whether_distances_are_squared_or_not():
    copies = np.repeat(BASE[:500], 20, axis=0)
    data_set("a.hdf5", base=copies)
    # FAISS breaks ties by position, so an index in the other order returns the other copies.
    stock("i", "IDMap,Flat", base=copies[::-1].copy(), ids=np.arange(10_000)[::-1].copy())
    squares, ids = faiss.knn(QUERIES, copies, 50)
    Path("t.ibin").write_bytes(np.r_[500, 50, ids.ravel()].astype("i4").tobytes() + squares.data)
    np.save("t.npy", ids)
    assert recall_against("t.npy") < 0.5
    assert recall_against("a.hdf5") > 0.99
    assert recall_against("t.ibin") > 0.99


def test_hdf5_that_is_refused():
    data_set("bits.hdf5", "hamming")
    data_set("lzf.hdf5", base=np.round(BASE), compression="lzf")
    Path("cut.hdf5").write_bytes(Path("bits.hdf5").read_bytes()[:100_000])
    Path("named.npy").write_bytes(Path("bits.hdf5").read_bytes())
    with h5py.File("own.h5", "w") as file:
        file["words"] = ["a", "b"]
        file["cube"] = np.zeros((2, 2, 2))
        file["holes"] = [[1, 2], [3, np.nan]]
    with h5py.File("coded.h5", "w") as file:
        file["train"], file.attrs["distance"] = BASE[:50], 1
    causes = {
        "coded.h5": "not one string",
        "bits.hdf5": '"hamming"',
        "lzf.hdf5": "gzip",
        "cut.hdf5": "truncated",
        "named.npy": "rename it to .hdf5",
        "own.h5": "cube, holes, words",
        "own.h5:words": "plain numbers",
        "own.h5:cube": "3 axes",
        "own.h5:holes": "row 1",
    }
    for name, words in causes.items():
        message = refusal("build", name, "-o", "i")
        assert words in message
        assert message.count("\n") == 1


def test_an_id_beyond_63_bits_is_refused():
    ids = np.array([1, 2**63 + 5], "u8")
    np.save("ids.npy", ids)
    with h5py.File("ids.h5", "w") as file:
        file["ids"] = ids
    for name in "ids.npy", "ids.h5":
        assert "row 1" in refusal("build", "base.npy", "--rows", 2, "--ids", name, "-o", "i")


def test_truth_files():
    stock("i", "IVF64,Flat", nprobe=2)
    np.c_[np.full(500, 10), TRUTH].astype("i4").tofile("t.ivecs")
    assert recall_against("t.ivecs") == pytest.approx(recall(found("i"), TRUTH))
    np.save("beyond.npy", exact(np.r_[BASE, QUERIES], QUERIES))
    np.save("narrow.npy", TRUTH[:, :5])
    np.save("short.npy", TRUTH[:100])
    Path("wide.ibin").write_bytes(np.array(TRUTH.shape, "i4").tobytes() + TRUTH.tobytes())
    causes = {
        "wide.ibin": "int64",
        "beyond.npy": "id 10499",
        "narrow.npy": "-k 5",
        "short.npy": "--max-queries 100",
        "queries.npy": "floats",
    }
    for name, words in causes.items():
        assert words in refusal("search", "i", "queries.npy", "--truth", name)


def test_the_option_that_a_cut_file_is_offered_reads_it():
    Path("cut.fbin").write_bytes(np.array([10**9, 32], "i4").tobytes() + BASE.tobytes()[:1000])
    assert "--rows 7" in refusal("build", "cut.fbin", "-o", "i")
    assert np.array_equal(stored("cut.fbin", "--rows", 7), BASE[:7])
    assert "--max-queries 7" in refusal("search", "flat", "cut.fbin")
    assert list(found("flat", "--max-queries", 7, queries="cut.fbin")[:, 0]) == list(range(7))
