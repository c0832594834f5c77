import copy
import pickle

import numpy as np
import pytest

import faiss_aps
from support import D


class Labelled(faiss_aps.IndexFlatL2):
    pass


def through_file(index, folder):
    faiss_aps.write_index(index, folder / "índex file")
    return faiss_aps.read_index(str(folder / "índex file"))


COPIES = {
    "file": through_file,
    "bytes": lambda index, _: faiss_aps.deserialize_index(bytes(faiss_aps.serialize_index(index))),
    "pickle": lambda index, _: pickle.loads(pickle.dumps(index)),
    "deepcopy": lambda index, _: copy.deepcopy(index),
    "clone": lambda index, _: faiss_aps.clone_index(index),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_keeps_our_state_and_stands_alone(index, queries, tmp_path, way):
    index = faiss_aps.IndexMaintained(index)
    index.recall_target, index.confidence, index.learning = 0.8, 0.5, False
    twin = COPIES[way](index, tmp_path)
    assert (twin.recall_target, twin.confidence, twin.learning) == (0.8, 0.5, False)
    np.testing.assert_array_equal(twin.search(queries, 10), index.search(queries, 10))
    twin.upsert(queries[:1], [10**9])
    assert twin.ntotal == index.ntotal + 1


@pytest.mark.parametrize("way", ["pickle", "deepcopy", "clone"])
def test_a_copy_keeps_what_files_leave_out(index, way):
    index.max_threads, index.max_codes = 3, 500
    twin = COPIES[way](index, None)
    assert (twin.max_threads, twin.max_codes) == (3, 500)
    own = Labelled(D)
    own.label = "mine"
    twin = COPIES[way](own, None)
    assert (type(twin), twin.label) == (Labelled, "mine")


def test_parameters_can_be_pickled():
    sel = ~faiss_aps.IDSelectorBatch([3]) & np.array([False, True, True, True]) | range(8, 9)
    params = pickle.loads(pickle.dumps(faiss_aps.SearchParametersAPS(sel=sel, recall_target=0.8)))
    assert [id for id in range(10) if params.sel.is_member(id)] == [1, 2, 8]
    assert params.recall_target == 0.8


def test_a_mapped_index_is_searched_but_not_written(index, queries, tmp_path):
    index.learning = False
    faiss_aps.write_index(index, tmp_path / "index")
    mapped = faiss_aps.read_index(tmp_path / "index", faiss_aps.IO_FLAG_MMAP)
    np.testing.assert_array_equal(mapped.search(queries, 10), index.search(queries, 10))
    with pytest.raises(RuntimeError, match="mapped"):
        mapped.add(queries)


def test_damage_and_bad_paths_are_errors(built, tmp_path):
    data = faiss_aps.serialize_index(built)
    for size in 0, 3, len(data) // 2, len(data) - 1:
        with pytest.raises(RuntimeError, match="cut or damaged"):
            faiss_aps.deserialize_index(data[:size])
    data[len(data) // 2] ^= 1
    with pytest.raises(RuntimeError, match="checksum"):
        faiss_aps.deserialize_index(data)
    with pytest.raises(RuntimeError, match="absent"):
        faiss_aps.read_index(tmp_path / "absent")
    with pytest.raises((TypeError, ValueError)):
        faiss_aps.write_index(built, f"{tmp_path}/cut\0here")
    assert not list(tmp_path.iterdir())
