"""Calls on which FAISS's own indexes crash or go wrong. Each is right, or refused."""

import numpy as np
import pytest

import faiss_aps
from support import mixture, run_python

X, Q = mixture(700, seed=1, d=16), mixture(25, seed=2, d=16)
FAST_SCAN = ["IVF8,PQ4x4fs", "IVF8,PQ4x4fsr", "RR16,IVF8,PQ4x4fs"]


def filled(description):
    index = faiss_aps.index_factory(16, description)
    index.train(X)
    index.add_with_ids(X, np.arange(len(X))) if "IDMap" in description else index.add(X)
    return index


def in_child(description, code):
    """Run code on `index`, `empty` and `Q` in a new interpreter. Return its output, or error."""
    return run_python(f"""
        import numpy as np, faiss_aps
        X = np.random.default_rng(0).normal(size=(700, 16))
        Q = X[:25]
        index, empty = (faiss_aps.index_factory(16, {description!r}) for _ in range(2))
        index.train(X)
        index.add_with_ids(X, np.arange(700)) if "IDMap" in {description!r} else index.add(X)
        try:
            {code}
        except RuntimeError as error:
            print(error)
    """)


@pytest.mark.parametrize(
    ("description", "code", "says"),
    [
        ("IVF8,RQ2x4", "index.search(Q, 5, sel=range(9))", "sel"),
        ("IVF8,RQ2x4", "index.range_search(Q, 5, sel=range(9))", "sel"),
        ("IVF8,ITQ16,SH1", "index.search_and_reconstruct(Q, 5)", "not implemented"),
        ("IVF8,Flat", "index.search(Q * np.nan, 5)", "row 0"),
        ("IVF8,SQ8", "index.add(Q * np.nan)", "row 0"),
        ("IVF8,Flat", "empty.search(Q, 5)", "not trained"),
        ("IDMap,Flat", "index.reconstruct_n(0, 5)", "not implemented"),
        ("Maintain,IVF,APS", "index.reconstruct_n(0, 2000)", "id 700 is not in the index"),
        ("NSG16", "index.search(Q, 1000)", "too small"),
        ("Flat", "print(np.unique(index.search(Q, 5, sel=range(5000, 6000))[1]))", "[-1]"),
        ("Flat", "print(np.unique(index.search(Q, 5, sel=range(9, 9))[1]))", "[-1]"),
        ("IDMap,Flat", "print(np.unique(empty.search(Q, 5)[1]))", "[-1]"),
        ("PQ4x4fs", "index.reset(); print(np.unique(index.search(Q, 5)[1]))", "[-1]"),
        ("HNSW8", "print(empty.range_search(Q, 5)[2])", "[]"),
    ],
)
def test_the_program_goes_on(description, code, says):
    assert says in in_child(description, code)


@pytest.mark.parametrize("description", FAST_SCAN)
def test_fast_scan_counts_what_it_removes(description):
    index = filled(description)
    assert (index.remove_ids(range(100)), index.ntotal) == (100, 600)
    assert index.search(Q, 5)[1].min() >= 100


@pytest.mark.parametrize("description", FAST_SCAN)
@pytest.mark.parametrize("radius", [0.1, 15, 1e9])
def test_a_fast_scan_range_holds_what_a_search_finds_in_it(description, radius):
    index = filled(description)
    index.nprobe = 4
    lims, _, labels = index.range_search(Q, radius)
    for row, query in enumerate(Q):
        distances, ids = index.search(query, len(X))
        assert set(labels[lims[row] : lims[row + 1]]) == set(ids[distances < radius])


@pytest.mark.parametrize("description", [*FAST_SCAN, "L2norm,IDMap,IVF8,Flat"])
def test_a_calls_nprobe_is_obeyed_or_refused(description):
    index = filled(description)

    def answers(params):
        found = index.search(Q, 5, params=params)[1], index.range_search(Q, 15, params=params)[2]
        return [ids.tolist() for ids in found]

    index.nprobe = 4
    wanted = answers(None)
    index.nprobe = 1
    try:
        got = answers(faiss_aps.SearchParametersIVF(nprobe=4))
    except RuntimeError as error:
        got = str(error)
    assert got == wanted or (description.endswith("fsr") and "takes no nprobe" in got)


def test_a_stock_range_search_refuses_a_cap():
    with pytest.raises(RuntimeError, match="takes no max_codes"):
        filled("IVF8,Flat").range_search(Q, 15, params=faiss_aps.SearchParametersIVF(max_codes=9))


@pytest.mark.parametrize("description", ["IDMap,L2norm,IVF8,Flat", "L2norm,IDMap,IVF8,Flat"])
def test_removal_that_would_mix_up_ids_is_refused_until_an_upgrade(description):
    index = filled(description)
    with pytest.raises(RuntimeError, match="mix up its ids"):
        index.remove_ids(range(100))
    assert faiss_aps.upgrade(index).remove_ids(range(100)) == 100
    assert (index.search(X[100:], 1, recall_target=1)[1][:, 0] == np.arange(100, 700)).all()


@pytest.mark.parametrize("description", ["IDMap,RR16,IVF8,Flat", "RR16,IDMap,IVF8,Flat"])
def test_a_merge_that_would_mix_up_ids_is_refused_until_an_upgrade(description):
    index, other = filled(description), filled(description)
    other.reset()
    other.add_with_ids(Q, np.arange(25))
    with pytest.raises(RuntimeError, match="mix up its ids"):
        index.merge_from(other)
    faiss_aps.upgrade(index).merge_from(other, 1000)
    assert (index.ntotal, other.ntotal) == (725, 0)
    assert (index.search(Q, 1, recall_target=1)[1][:, 0] == np.arange(1000, 1025)).all()
