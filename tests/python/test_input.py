import ast
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import faiss_aps
from faiss_aps import _core
from support import D


def test_any_numeric_array_gives_the_same_answer(index):
    index.learning = False
    x = np.random.default_rng(3).integers(0, 2, size=(6, D)).astype(np.float32)
    expected = index.search(x, 5)
    frozen = x.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in [
        *(x.astype(kind) for kind in ("f2", "f8", ">f4", "i1", "u1", "i8", "?", np.longdouble)),
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        frozen,
        unaligned,
        x.tolist(),
        memoryview(x),
    ]:
        np.testing.assert_array_equal(index.search(form, 5), expected)
    np.testing.assert_array_equal(index.search(x[0], np.int32(5))[1], expected[1][:1])


def test_contiguous_float32_is_not_copied(base, tmp_path):
    def peak(x):
        tracemalloc.start()
        faiss_aps.IndexFlatL2(D).add(x)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    np.save(tmp_path / "base.npy", base)
    assert peak(base.astype(np.float64)) >= base.nbytes
    assert peak(base) < base.nbytes / 100
    assert peak(np.load(tmp_path / "base.npy", mmap_mode="r")) < base.nbytes / 100


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.zeros((2, D + 1)), ValueError, "33 columns, and the index has d = 32"),
        (np.zeros(2 * D), ValueError, "64 columns"),
        (np.zeros((2, 1, D)), ValueError, r"\(2, 1, 32\)"),
        (np.zeros((2, D), complex), TypeError, "complex"),
        (np.full((2, D), "1"), TypeError, "real numbers"),
        (None, TypeError, "object"),
        (np.vstack([np.zeros(D), np.full(D, np.nan)]), RuntimeError, "row 1"),
    ],
)
def test_bad_vectors_change_nothing(built, x, error, message):
    before = built.ntotal
    with pytest.raises(error, match=message):
        built.add(x)
    assert built.ntotal == before


@pytest.mark.parametrize(
    "ids",
    [
        [1.0, 2.0],
        ["1", "2"],
        [1, None],
        [1, 2**63],
        [-5, 2**63],
        [1, 2**64 + 2],
        np.array([1, 2**63 + 2], np.uint64),
        np.array([[1, 2]]),
    ],
    ids=repr,
)
def test_ids_are_never_rounded_or_cut(built, base, ids):
    before = built.ntotal
    for call in (
        lambda: built.add_with_ids(base[:2], ids),
        lambda: built.remove_ids(ids),
        lambda: built.search(base[:1], 1, sel=ids),
        lambda: built.reconstruct_batch(ids),
        lambda: faiss_aps.IDSelectorBatch(ids),
    ):
        with pytest.raises((TypeError, ValueError), match=r"ids? "):
            call()
    assert built.ntotal == before


def test_extreme_ids_come_back_whole(index, queries):
    ids = [2**63 - 2, -(2**63), 2**53 + 1]
    index.add_with_ids(queries[:3], ids)
    assert index.search(queries[:3], 1, recall_target=1)[1].ravel().tolist() == ids
    assert index.remove_ids(ids) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i, x: i.add_with_ids(x, [1]), ValueError, "2 vectors but 1 ids"),
        (lambda i, x: i.add_with_ids(x, [1, -1]), ValueError, "row 1 has the id -1"),
        (lambda i, x: i.add_with_ids(x, [True, False]), TypeError, "bool"),
        (lambda i, x: i.search(x, 0), ValueError, "k is 0"),
        (lambda i, x: i.search(x, 2.0), TypeError, "k must be an integer"),
        (lambda i, x: i.search(x, 1, recall_target=95), RuntimeError, r"range \(0, 1\]"),
        (lambda i, x: i.search(x, 1, recall=0.9), TypeError, "recall"),
        (lambda i, x: i.search(x, 1, D=np.empty((2, 1))), ValueError, "D must be .* float32"),
        (lambda i, x: i.search(x, 3, I=np.empty((2, 2), "i8")), ValueError, r"shape \(2, 3\)"),
        (lambda i, x: i.reconstruct(1.0), TypeError, "key must be an integer"),
        (lambda i, x: faiss_aps.IndexFlat(D).upsert(x, [1, 2]), RuntimeError, "Maintain"),
        (lambda i, x: i.maintain(), RuntimeError, "not maintained"),
        (lambda i, x: i.merge_from(i), ValueError, "itself"),
        (lambda i, x: i.keep_originals("fp8"), ValueError, "fp32, fp16, sq8"),
        (lambda i, x: faiss_aps.IDSelectorRange(0, 1e6), TypeError, "imax"),
        (lambda i, x: faiss_aps.IDSelectorBatch(3, [1, 2]), ValueError, "count is 3"),
        (lambda i, x: faiss_aps.IDSelectorBitmap(np.ones(8, bool)), TypeError, "packbits"),
        (lambda i, x: faiss_aps.normalize_L2(x.astype("f8")), ValueError, "float32"),
        (lambda i, x: faiss_aps.index_factory(0, "Flat"), ValueError, "d is 0"),
        (lambda i, x: faiss_aps.index_factory(D, "Flat", "cosine"), ValueError, "METRIC_L2"),
        (lambda i, x: faiss_aps.index_factory(D, "IVF8,ASP"), RuntimeError, "ASP"),
        (lambda i, x: faiss_aps.IndexIVFFlatAPS(i, D + 1, 4), ValueError, "quantizer has d = 32"),
        (lambda i, x: faiss_aps.IndexFlatL2(D).reconstruct(5), RuntimeError, "id 5 is not in"),
    ],
)
def test_a_bad_call_names_its_cause(built, base, call, error, message):
    with pytest.raises(error, match=message):
        call(built, base[:2])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("recall_target", 0),
        ("recall_target", float("nan")),
        ("recall_target", "0.9"),
        ("confidence", 1),
        ("nprobe", 0),
        ("nprobe", 2.5),
        ("max_threads", -1),
        ("learning", "no"),
        ("ntotal", 5),
        ("d", 5),
        ("background", True),
    ],
)
def test_a_bad_value_leaves_the_attribute_alone(built, name, value):
    before = getattr(built, name)
    with pytest.raises((AttributeError, RuntimeError, TypeError, ValueError)):
        setattr(built, name, value)
    assert getattr(built, name) == before


def test_a_misspelt_attribute_is_an_error(built):
    for thing in built, faiss_aps.SearchParametersAPS(), faiss_aps.IDSelectorAll():
        with pytest.raises(AttributeError, match="recal_target"):
            thing.recal_target = 0.9
    for name in faiss_aps.__all__:
        kind = getattr(faiss_aps, name)
        if name.startswith(("Index", "SearchParameters", "IDSelector")):
            assert kind.__dictoffset__ == 0, name


def test_the_stub_lists_what_the_module_has():
    def declared(body):
        return {
            node.target.id if isinstance(node, ast.AnnAssign) else node.name
            for node in body
            if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)
        }

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text()).body
    [handle] = [node for node in stub if getattr(node, "name", "") == "Handle"]
    assert public(declared(stub)) == public(dir(_core))
    assert public(declared(handle.body)) == public(dir(_core.Handle))
