"""One shard and its folder, without actors. Dropping a Shard stands for its process dying."""

import shutil
import uuid

import numpy as np
import pytest

import faiss_aps
from faiss_aps.ray import ShardedIndex, ShardError, _journal
from faiss_aps.ray._layout import Layout
from faiss_aps.ray._records import selector_to_record
from faiss_aps.ray._shard import Shard
from support import D, mixture

LAYOUT = Layout(D, "Maintain,IVF,APS", faiss_aps.METRIC_L2, 1)


@pytest.fixture
def folder(tmp_path):
    LAYOUT.create(tmp_path)
    return LAYOUT.folders(tmp_path)[0]


def record(action, **fields):
    return {"action": action, "token": uuid.uuid4().hex, **fields}


def upsert(ids, seed=0):
    return record("upsert", x=mixture(len(ids), seed), ids=np.array(ids))


def test_random_writes_survive_restarts_and_snapshots(folder, monkeypatch):
    monkeypatch.setattr(_journal, "LEAST_BYTES_BETWEEN_SNAPSHOTS", 100_000)
    rng = np.random.default_rng(8)
    shard, model = Shard(folder), {}
    for step in range(60):
        ids = rng.integers(400, size=30)
        if step % 4 < 2:
            write = upsert(ids, step)
            shard.write(write)
            model.update(zip(ids.tolist(), write["x"], strict=True))
        else:
            mask = rng.random(400) < 0.5
            sel = faiss_aps.IDSelectorBatch(ids) | ~faiss_aps.IDSelectorRange(20, 400) & mask
            listed = step % 4 == 2
            gone = [id for id in model if (id in ids if listed else sel.is_member(id))]
            write = (
                record("remove", ids=ids)
                if listed
                else record("remove_selected", **selector_to_record(sel))
            )
            assert shard.write(write) == len([model.pop(id) for id in gone])
        if rng.random() < 0.3:
            shard = Shard(folder)
        assert shard.size()[0] == len(model)
    found = Shard(folder).read("reconstruct_batch", ((list(model),), {}))
    np.testing.assert_array_equal(found, list(model.values()))
    assert len(list(folder.iterdir())) < 12


def test_a_write_that_is_sent_again_counts_once(folder):
    shard, removal = Shard(folder), record("remove", ids=np.array([1, 2]))
    reservation = record("reserve", largest=-1, count=10)
    shard.write(upsert([1, 2, 3]))
    assert (shard.write(removal), shard.write(reservation)) == (2, 4)
    shard.write(upsert([1]))
    shard = Shard(folder)
    assert (shard.write(removal), shard.write(reservation)) == (2, 4)
    assert shard.size() == (2, 14)


def test_a_replaced_process_neither_writes_nor_answers(folder):
    old, new = Shard(folder), Shard(folder)
    old.write(upsert([1]))
    new.write(upsert([2]))
    for call in lambda: old.write(upsert([3])), old.size:
        with pytest.raises(ShardError, match="another process"):
            call()
    assert new.size()[0] == 2


def test_a_write_that_cannot_be_saved_is_undone(folder, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    shard = Shard(folder)
    shard.write(upsert([1]))
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with pytest.raises(ShardError, match="No space"):
            shard.write(upsert([2]))
    assert shard.size()[0] == 1
    shard.write(upsert([3]))
    assert Shard(folder).size()[0] == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "1.npz").unlink(), r"1\.npz is missing"),
        (lambda folder: (folder / "2.npz").write_bytes(b"PK\3\4cut"), r"2\.npz"),
        (lambda folder: (folder / "0-0.index").unlink(), "no snapshot"),
        (lambda folder: (folder / "0-0.index").write_bytes(b""), "damaged"),
        (shutil.rmtree, "every node must be able"),
    ],
)
def test_damaged_storage_is_never_taken_for_a_smaller_index(folder, damage, message):
    shard = Shard(folder)
    shard.write(upsert([1]))
    shard.write(upsert([2]))
    damage(folder)
    with pytest.raises(ShardError, match=message):
        Shard(folder).size()


@pytest.mark.parametrize("step", [1, 4, 2**32])
def test_patterned_ids_are_spread_evenly(step):
    parts = Layout(D, "", 1, 4).rows_by_shard(step * np.arange(-4000, 4000))
    assert [len(rows) for rows in parts.values()] == pytest.approx([2000] * 4, rel=0.1)


def test_creation_is_refused_where_it_would_do_harm(folder, tmp_path):
    with pytest.raises(FileExistsError, match="not empty"):
        LAYOUT.create(folder.parent)
    with pytest.raises(ValueError, match="Maintain"):
        Layout(D, "IVF16,APS", 1, 1).create(tmp_path / "new")
    with pytest.raises(ValueError, match="shared file system"):
        ShardedIndex(D, "s3://bucket/index", 2)
    with pytest.raises(RuntimeError, match=r"ray\.init"):
        ShardedIndex(D, tmp_path / "new", 2)
    assert not (tmp_path / "new").exists()
