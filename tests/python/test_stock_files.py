"""Indexes and files that come from the `faiss` module."""

import os
import pickle
import signal
import subprocess
import sys

import faiss
import numpy as np
import pytest

import faiss_aps
from support import D


def filled(description, rows, lists=None):
    stock = faiss.index_factory(D, description)
    stock.train(rows)
    if lists:
        ivf = faiss.extract_index_ivf(stock)
        on_disk = faiss.OnDiskInvertedLists(ivf.nlist, ivf.code_size, str(lists))
        on_disk.this.disown()
        ivf.replace_invlists(on_disk, True)
    stock.add(rows)
    return stock


@pytest.mark.parametrize("description", ["IVF8,Flat", "RR32,IVF8,SQ8"])
def test_a_copy_of_on_disk_lists_stands_alone(base, tmp_path, description):
    lists, path = tmp_path / "lists.ivfdata", tmp_path / "index"
    stock = filled(description, base[:500], lists)
    faiss.write_index(stock, str(path))
    before = lists.read_bytes()
    linked = faiss_aps.read_index(path, faiss_aps.IO_FLAG_MMAP)
    if description == "IVF8,Flat":
        faiss_aps.upgrade(linked)
    faiss_aps.write_index(linked, tmp_path / "new")
    copies = [
        faiss_aps.from_faiss(stock),
        faiss_aps.clone_index(linked),
        pickle.loads(pickle.dumps(linked)),
        faiss_aps.read_index(tmp_path / "new"),
    ]
    for copy in copies:
        assert copy.remove_ids(np.arange(250)) == 250
        assert copy.search(base[250:500], 1)[1].ravel().tolist() == list(range(250, 500))
    assert lists.read_bytes() == before
    os.truncate(lists, 100)
    with pytest.raises(RuntimeError, match="is cut to 100"):
        faiss_aps.read_index(path)
    lists.unlink()
    with pytest.raises(RuntimeError, match=r"lists\.ivfdata.*No such file"):
        faiss_aps.read_index(path)
    assert faiss_aps.read_index(tmp_path / "new").ntotal == 500


def test_max_codes_is_kept(base, tmp_path):
    stock = filled("RR32,IVF8,Flat", base[:500])
    faiss.extract_index_ivf(stock).max_codes = 77
    faiss_aps.write_index(faiss_aps.from_faiss(stock), tmp_path / "index")
    back = faiss_aps.to_faiss(faiss_aps.read_index(tmp_path / "index"))
    assert faiss.extract_index_ivf(back).max_codes == 77


@pytest.mark.parametrize("description", ["IVF8,PQ4x4fs", "IVF8,ITQ,SH1", "NSG16"])
def test_what_faiss_cannot_clone_outlives_its_original(base, description):
    original = faiss_aps.from_faiss(filled(description, base[:400]))
    clone = faiss_aps.clone_index(original)
    saved = faiss_aps.serialize_index(original)
    del original
    np.testing.assert_array_equal(faiss_aps.serialize_index(clone), saved)


def test_fast_scan_reconstructs_after_loading_and_cloning(base):
    stock = filled("IVF8,PQ4x4fs", base[:400])
    stock.make_direct_map()
    clone = faiss_aps.clone_index(faiss_aps.from_faiss(stock))
    np.testing.assert_allclose(clone.reconstruct(7), stock.reconstruct(7), atol=1e-5)


def test_a_refusal_names_its_cause(base, tmp_path):
    stock = filled("IVF8,SQ8", base[:400])
    faiss.write_index(stock, str(tmp_path / "index"))
    with pytest.raises(RuntimeError, match="lists are missing"):
        faiss_aps.from_faiss(faiss.read_index(str(tmp_path / "index"), faiss.IO_FLAG_MMAP))
    with pytest.raises(RuntimeError, match=r'the type "IwZz".*as new as'):
        faiss_aps.deserialize_index(b"IwZz" + faiss.serialize_index(stock).tobytes()[4:])
    with pytest.raises(RuntimeError, match="without its codes"):
        faiss_aps.from_faiss(filled("ZnLattice4x10_4", base[:10]))
    stock.sq.qtype = 99
    with pytest.raises(RuntimeError, match="scalar quantizer type 99"):
        faiss_aps.from_faiss(stock)


def test_a_file_cut_where_its_stock_part_ends_is_refused(built):
    whole = faiss_aps.serialize_index(built).tobytes()
    with pytest.raises(RuntimeError, match="footer is missing"):
        faiss_aps.deserialize_index(whole[: int.from_bytes(whole[-32:-24], "little")])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_saving_keeps_the_owner(built, tmp_path):
    path = tmp_path / "index"
    path.touch(0o600)
    os.chown(path, 1234, 5678)
    faiss_aps.write_index(built, path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode) == (1234, 5678, 0o100600)


def test_a_killed_save_leaves_no_draft_past_the_next(built, tmp_path):
    path = tmp_path / "index"
    faiss_aps.write_index(built, path)
    program = """
import resource, signal, sys, faiss_aps
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
faiss_aps.write_index(faiss_aps.read_index(sys.argv[1]), sys.argv[1])
"""
    killed = subprocess.run([sys.executable, "-B", "-c", program, path], check=False)
    assert killed.returncode == -signal.SIGXFSZ
    (tmp_path / ".faiss-aps-draft-1-2.tmp").write_bytes(b"as where a draft must have a name")
    unlocked = tmp_path / ".faiss-aps-1-2.tmp"
    unlocked.write_bytes(b"an earlier release is writing this")
    faiss_aps.write_index(faiss_aps.read_index(path), path)
    assert set(tmp_path.iterdir()) == {path, unlocked}
