"""Each program runs with `faiss` and with `faiss_aps`, and must give the same arrays."""

import copy
import pickle

import faiss
import numpy as np
import pytest

import faiss_aps
from support import D, floor, nearest, recall


def ivf_program(lib, base, queries, description):
    index = lib.index_factory(D, description, lib.METRIC_L2)
    yield index.is_trained, index.d, index.ntotal, index.metric_type
    index.train(base)
    index.add_with_ids(base, 2 * np.arange(len(base)))
    index.nprobe = 8
    yield index.is_trained, index.ntotal, index.nlist, index.nprobe, index.code_size
    yield from index.search(queries, 7)
    yield from index.search(queries[:0], 7)
    yield index.assign(queries, 2)
    yield from index.search_and_reconstruct(queries, 3)
    few = lib.SearchParametersIVF(sel=lib.IDSelectorRange(0, 6), nprobe=8)
    yield from index.search(queries, 5, params=few)
    lims, distances, labels = index.range_search(queries, 9.0)
    yield from (lims, np.sort(distances), np.sort(labels))
    yield index.remove_ids(np.arange(0, 100)), index.remove_ids(lib.IDSelectorRange(100, 200))
    index.set_direct_map_type(lib.DirectMap.Hashtable)
    yield index.reconstruct(400)
    yield index.reconstruct_batch([400, 202])
    index.update_vectors(np.array([400]), queries[:1])
    yield index.remove_ids(np.array([402, 403]))
    for twin in (
        lib.deserialize_index(lib.serialize_index(index)),
        lib.clone_index(index),
        copy.deepcopy(index),
        pickle.loads(pickle.dumps(index)),
    ):
        yield from twin.search(queries, 3)
    index.reset()
    yield index.ntotal, twin.ntotal


def constructor_program(lib, base, queries):
    base = base.copy()
    lib.normalize_L2(base)
    flat = lib.IndexFlatIP(D)
    flat.add(base)
    yield from flat.search(queries, 4)
    yield from (flat.reconstruct_n(), flat.reconstruct_n(5, 3), flat.reconstruct(9))

    named = lib.IndexIDMap2(lib.IndexFlatL2(D))
    named.add_with_ids(base, np.arange(len(base)) + 10**15)
    yield named.remove_ids(np.array([10**15]))
    yield named.reconstruct(10**15 + 1)
    distances, labels = np.empty((len(queries), 4), "float32"), np.empty((len(queries), 4), "int64")
    named.search(queries, 4, D=distances, I=labels)
    yield from (distances, labels)

    ivf = lib.IndexIVFFlat(lib.IndexFlatIP(D), D, 8, lib.METRIC_INNER_PRODUCT)
    ivf.train(base)
    other = lib.clone_index(ivf)
    ivf.add(base[:600])
    other.add(base[600:])
    ivf.merge_from(other, 600)
    lib.ParameterSpace().set_index_parameter(ivf, "nprobe", 8)
    yield ivf.ntotal, other.ntotal, lib.extract_index_ivf(ivf).nprobe
    yield from ivf.search(queries, 4)
    ivf.make_direct_map()
    yield ivf.reconstruct_n(590, 20)

    graph = lib.index_factory(D, "HNSW16")
    graph.add(base[:200])
    lib.ParameterSpace().set_index_parameters(graph, "efSearch=200")
    yield from graph.search(queries, 4)


def assert_same(theirs, ours):
    for expected, got in zip(theirs, ours, strict=True):
        assert type(got) is type(expected)
        if isinstance(expected, np.ndarray):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
        else:
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("description", ["IVF8,Flat", "IVF8,APS"])
def test_an_ivf_program(base, queries, description):
    data = base[:1000], queries[:10]
    assert_same(ivf_program(faiss, *data, "IVF8,Flat"), ivf_program(faiss_aps, *data, description))


def test_a_program_with_constructors(base, queries):
    data = base[:1000], queries[:10]
    assert_same(constructor_program(faiss, *data), constructor_program(faiss_aps, *data))


def test_constants_are_faiss_s():
    for name in faiss_aps.__all__:
        if name.startswith(("METRIC_", "IO_FLAG_")):
            assert getattr(faiss_aps, name) == getattr(faiss, name)


def test_from_faiss_and_back(base, queries, truth):
    stock = faiss.index_factory(D, "IVF64,Flat")
    stock.train(base)
    stock.add(base)
    stock.nprobe = 40
    assert faiss_aps.from_faiss(stock).nprobe == 40
    ours = faiss_aps.from_faiss(stock, recall_target=0.9)
    assert floor(0.9) <= recall(ours.search(queries, 10)[1], truth)  # These confirm the queries.
    assert floor(0.9) <= recall(ours.search(queries, 10)[1], truth) <= 0.93

    back = faiss_aps.to_faiss(ours)
    assert isinstance(back, faiss.IndexIVFFlat)
    assert back.nprobe < 40
    assert recall(back.search(queries, 10)[1], truth) >= floor(0.9)
    assert (stock.ntotal, stock.nprobe) == (len(base), 40)


@pytest.mark.parametrize(
    "description", ["Flat", "HNSW8", "IVF8,SQ8", "IVF8,PQ4x4np", "L2norm,IVF8_HNSW8,Flat"]
)
def test_from_faiss_keeps_the_stock_answers(base, queries, description):
    stock = faiss.index_factory(D, description)
    stock.train(base[:1000])
    stock.add(base[:1000])
    ours = faiss_aps.from_faiss(stock)
    assert hasattr(ours, "recall_target") == description.endswith(("np", ",Flat"))
    if hasattr(ours, "adaptive"):
        ours.adaptive, ours.nprobe = False, 1
    assert recall(ours.search(queries, 5)[1], stock.search(queries, 5)[1]) > 0.98


def test_to_faiss_follows_the_audits_of_unlike_queries(base):
    index = faiss_aps.index_factory(D, "IVF128,APS")
    index.train(base)
    index.add(base)
    unlike = 0.05 * np.random.default_rng(1).standard_normal((3500, D), dtype=np.float32)
    truth = nearest(base, unlike[3000:], 10)

    def stock_recall():
        return recall(faiss_aps.to_faiss(index).search(unlike[3000:], 10)[1], truth)

    assert stock_recall() < floor(0.95)
    for batch in np.split(unlike[:3000], 300):
        index.search(batch, 10)
    assert stock_recall() >= floor(0.95)


def test_an_nprobe_that_equals_ours_is_the_users(base):
    index = faiss_aps.index_factory(D, "IVF64,APS")
    index.train(base)
    index.add(base[:100])
    index.nprobe = chosen = index.nprobe
    index.add(base)
    assert index.nprobe == chosen > 1


def test_to_faiss_does_not_drop_vectors_that_wait_for_training(base):
    index = faiss_aps.index_factory(D, "Maintain,IVF8,PQ4,APS")
    index.add(base[:10])
    with pytest.raises(RuntimeError, match="too few vectors"):
        faiss_aps.to_faiss(index)


def test_objects_of_the_other_module_are_named(index, queries, tmp_path):
    with pytest.raises(TypeError, match="another copy of FAISS"):
        index.search(queries, 1, sel=faiss.IDSelectorRange(0, 5))
    with pytest.raises(TypeError, match=r"faiss_aps\.SearchParameters"):
        index.search(queries, 1, params=faiss.SearchParametersIVF())
    with pytest.raises(TypeError, match="from_faiss"):
        faiss_aps.write_index(faiss.IndexFlatL2(D), tmp_path / "index")
