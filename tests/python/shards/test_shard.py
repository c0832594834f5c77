"""One shard and its folder, without actors. Dropping a Shard stands for its process dying."""

import itertools
import os
import shutil
import sys
import uuid
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import faiss_aps
from faiss_aps.ray import ShardedIndex, ShardError, _journal
from faiss_aps.ray._layout import Layout
from faiss_aps.ray._records import selector_to_record
from faiss_aps.ray._shard import Shard
from support import D, mixture

LAYOUT = Layout(D, "Maintain,IVF,APS", faiss_aps.METRIC_L2, 1)
SNAPSHOT = "statistics", ((), {})  # `tune` saves after any method.


@pytest.fixture
def folder(tmp_path):
    LAYOUT.create(tmp_path)
    return LAYOUT.folders(tmp_path)[0]


def record(action, **fields):
    return {"action": action, "token": uuid.uuid4().hex, **fields}


def upsert(ids, seed=0):
    return record("upsert", x=mixture(len(ids), seed), ids=np.array(ids))


def test_a_shard_with_links_has_them_after_a_restart(tmp_path):
    layout = Layout(D, "Maintain,IVF,APS,Links16", faiss_aps.METRIC_L2, 1)
    layout.create(tmp_path)
    [folder] = layout.folders(tmp_path)
    Shard(folder, 1).write(upsert(range(2000)))
    statistics = Shard(folder, 1).read("statistics", ((), {}))
    assert statistics.bytes.links > 2000 * 16 * 4
    assert statistics.unlinked == 0


def test_random_writes_survive_restarts_and_snapshots(folder, monkeypatch):
    monkeypatch.setattr(_journal, "LEAST_BYTES_BETWEEN_SNAPSHOTS", 100_000)
    rng = np.random.default_rng(8)
    shard, model = Shard(folder, 1), {}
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
            shard = Shard(folder, 1)
        assert shard.size()[0] == len(model)
    found = Shard(folder, 1).read("reconstruct_batch", ((list(model),), {}))
    np.testing.assert_array_equal(found, list(model.values()))
    assert len(list(folder.rglob("*"))) < 15


def test_a_write_that_is_sent_again_counts_once(folder):
    shard, removal = Shard(folder, 1), record("remove", ids=np.array([1, 2]))
    reservation = record("reserve", largest=-1, count=10)
    shard.write(upsert([1, 2, 3]))
    assert (shard.write(removal), shard.write(reservation)) == (2, 4)
    shard.write(upsert([1]))
    shard = Shard(folder, 1)
    assert (shard.write(removal), shard.write(reservation)) == (2, 4)
    shard.tune(*SNAPSHOT)
    shard = Shard(folder, 1)
    assert (shard.write(removal), shard.write(reservation)) == (2, 4)
    assert shard.size() == (2, 14)


def held(shard):
    """Return the ids in a shard."""
    found = shard.read("search", ((mixture(1, 0), 100), {"recall_target": 1}))[1]
    return set(found[found >= 0].tolist())


def test_a_replaced_process_neither_writes_nor_answers(folder):
    old, new = Shard(folder, 1), Shard(folder, 1)
    old.write(upsert([1]))
    new.write(upsert([2]))
    for call in lambda: old.write(upsert([3])), old.size:
        with pytest.raises(ShardError, match="another process"):
            call()
    assert held(new) == {1, 2}


def test_an_actor_of_an_earlier_opening_cannot_take_the_shard_back(folder):
    Shard(folder, 9).write(upsert([1]))
    new = Shard(folder, 10)
    new.write(upsert([2]))
    for _ in range(3):
        with pytest.raises(ShardError, match="another process"):
            Shard(folder, 9).write(record("reset"))
    new.write(upsert([3]))
    assert held(Shard(folder, 10)) == {1, 2, 3}


def test_a_process_that_stalls_as_it_starts_does_not_replace_its_successor(folder):
    before_its_first_call, new = Shard(folder, 1), Shard(folder, 1)
    new.write(upsert([1]))
    Shard(folder, 1)  # one that stalled in its constructor, and so gets no call
    with pytest.raises(ShardError, match="another process"):
        before_its_first_call.write(record("reset"))
    assert held(new) == {1}


@contextmanager
def stall(step, meanwhile):
    """Run `meanwhile` before the file operation with that number."""
    steps = itertools.count()
    operations = {open, os.open, os.scandir, os.link, os.rename, os.replace, os.unlink, os.mkdir}

    def profile(frame, event, function):
        saves = event == "call" and frame.f_code is faiss_aps.write_index.__code__
        if (saves or (event == "c_call" and function in operations)) and next(steps) == step:
            meanwhile()

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("snapshots", [False, True])
def test_an_owner_that_stalls_anywhere_changes_nothing(tmp_path, monkeypatch, loaded, snapshots):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def stalls_at(step):
        LAYOUT.create(tmp_path / str(step))
        [folder] = LAYOUT.folders(tmp_path / str(step))
        old = Shard(folder, 1)
        old.write(upsert([1]))
        old = old if loaded else Shard(folder, 1)
        new, seen, acknowledged = Shard(folder, 2), set(), {1, 3}

        def take_over():
            new.write(upsert([3]))
            if snapshots:
                new.tune(*SNAPSHOT)
            seen.update(held(new))

        with stall(step, take_over), suppress(ShardError):
            old.write(upsert([2]))
            acknowledged.add(2)
            old.tune(*SNAPSHOT)
        if seen:
            new.write(upsert([4]))
            assert acknowledged <= seen, step
            assert held(Shard(folder, 2)) == seen | {4}, step
        return bool(seen)

    assert sum(1 for _ in itertools.takewhile(stalls_at, itertools.count())) > 10


def test_a_new_owner_that_stalls_anywhere_inherits_all(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def stalls_at(step):
        LAYOUT.create(tmp_path / str(step))
        [folder] = LAYOUT.folders(tmp_path / str(step))
        old, acknowledged = Shard(folder, 1), set()
        old.write(upsert([1]))

        def go_on():
            acknowledged.add(1)
            with suppress(ShardError):
                old.write(upsert([2]))
                acknowledged.add(2)
                old.tune(*SNAPSHOT)

        with stall(step, go_on):
            new = Shard(folder, 2)
            new.size()
        assert held(new) == acknowledged | {1}, step
        return bool(acknowledged)

    assert sum(1 for _ in itertools.takewhile(stalls_at, itertools.count())) > 10


def test_a_journal_in_the_shards_own_folder_is_inherited_whole(folder):
    index = faiss_aps.index_factory(D, LAYOUT.description)
    index.add_with_ids(mixture(2, 0), [1, 2])
    faiss_aps.write_index(index, folder / "9-3.index")
    np.savez(folder / "9.npz", **record("reset"))
    np.savez(folder / "10.npz", **upsert([7]))
    (folder / "owner").write_text("a name")
    for _ in range(2):
        assert held(Shard(folder, 1)) == {1, 2, 7}
    assert not (folder / "owner").exists()
    assert sorted(path.name for path in folder.rglob("*.[in]*")) == ["10.npz", "9-3.index"]


def test_a_write_that_cannot_be_saved_is_undone(folder, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    shard = Shard(folder, 1)
    shard.write(upsert([1]))
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with pytest.raises(ShardError, match="No space"):
            shard.write(upsert([2]))
    assert shard.size()[0] == 1
    shard.write(upsert([3]))
    assert Shard(folder, 1).size()[0] == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "1.npz").unlink(), r"1\.npz is missing"),
        (lambda folder: (folder / "2.npz").write_bytes(b"PK\3\4cut"), r"2\.npz"),
        (lambda folder: (folder / "0-0.index").unlink(), "no snapshot"),
        (lambda folder: (folder / "0-0.index").write_bytes(b""), "damaged"),
        (shutil.rmtree, "no snapshot"),
        (lambda folder: shutil.rmtree(folder.parent), "every node must be able"),
    ],
)
def test_damaged_storage_is_never_taken_for_a_smaller_index(folder, damage, message):
    shard = Shard(folder, 1)
    shard.write(upsert([1]))
    shard.write(upsert([2]))
    damage(*folder.glob("*.journal"))
    with pytest.raises(ShardError, match=message):
        Shard(folder, 1).size()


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


@pytest.mark.parametrize("description", ["Maintain,IVF,SQfp16", "Maintain,RR32,IVF,SQfp16"])
def test_what_half_floats_may_not_hold_is_refused_before_any_shard_is_asked(description):
    index = ShardedIndex.__new__(ShardedIndex)  # It has no actors to ask.
    index._layout = Layout(D, description, 1, 2)
    x = np.full((3, D), 1000, np.float32)
    index._layout.check_rows(x)
    x[2, 5] = -4e4
    with pytest.raises(ValueError, match=r"row 2 .* SQfp16"):
        index.add_with_ids(x, [1, 2, 3])
