"""Four shards on a real cluster. Run these through benchmarks/cluster.py, as ctest does."""

import os
import pickle
import signal
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import ray

import faiss_aps
from cluster import is_isolated, two_nodes
from faiss_aps.ray import ShardedIndex, ShardError
from support import D, floor, mixture, nearest, recall, squared_distances

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="Ray may run only under benchmarks/cluster.py"),
    pytest.mark.filterwarnings("default"),  # Ray's own
]
BASE = mixture(40_000, seed=11)
IDS = 10**12 + 4 * np.arange(len(BASE))


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("shards")


@pytest.fixture(scope="module")
def sharded(cluster, storage):
    """Each test leaves BASE in it, since actors are slow to start."""
    with ShardedIndex(D, storage, shards=4, timeout=120) as index:
        for rows in np.array_split(np.arange(len(BASE)), 4):
            index.add_with_ids(BASE[rows], IDS[rows])
        yield index


def places(index):
    """Return each shard's node and process."""

    def place(_):
        return ray.get_runtime_context().get_node_id(), os.getpid()

    return ray.get([actor.__ray_call__.remote(place) for actor in index.actors])


def assert_holds(index, ids, vectors):
    assert index.ntotal == len(ids)
    np.testing.assert_array_equal(index.reconstruct_batch(ids), vectors)


@pytest.mark.parametrize("share", [1, 0.1])
@pytest.mark.parametrize("target", [0.9, 0.99])
def test_the_merged_answer_meets_the_target(sharded, queries, target, share):
    keep = np.random.default_rng(12).random(len(BASE)) < share
    sel = None if share == 1 else IDS[keep]
    distances, found = sharded.search(queries, 10, recall_target=target, sel=sel)
    assert np.isin(found, IDS[keep]).all()
    assert (np.diff(distances) >= 0).all()
    assert recall(found, nearest(BASE[keep], queries, 10, IDS[keep])) >= floor(target)


def test_exact_calls_agree_with_numpy(sharded, queries):
    assert len({node for node, _ in places(sharded)}) == 2
    queries = queries[:20]
    assert (
        sharded.search(queries, 10, recall_target=1)[1] == nearest(BASE, queries, 10, IDS)
    ).all()
    few = sharded.search(queries, 5, params=faiss_aps.SearchParameters(sel=IDS[:3]))[1]
    assert (few == np.hstack([nearest(BASE[:3], queries, 3, IDS), np.full((20, 2), -1)])).all()
    lims, _, labels = sharded.range_search(queries, 8.0, recall_target=1)
    assert lims.dtype == np.uint64
    assert lims[-1] > 0
    for row, own in enumerate(squared_distances(queries, BASE)):
        assert sorted(labels[lims[row] : lims[row + 1]]) == IDS[own < 8].tolist()


def test_writes_of_each_kind(sharded, queries):
    first, second = sharded.add(queries[:50]), sharded.add(queries[50:100])
    assert first[0] == IDS[-1] + 1
    assert second[0] == first[-1] + 1
    sharded.upsert(queries[100:150], first)
    assert (sharded.search(queries[100:150], 1, recall_target=1)[1].ravel() == first).all()
    assert (sharded.reconstruct(second[3]) == queries[53]).all()
    assert sharded.remove_ids(first) == 50
    assert sharded.remove_ids(range(first[0], 2**62)) == 50
    assert all(report.finished for report in sharded.maintain())
    assert all(stats.list_health.lists > 1 for stats in sharded.statistics())

    bad = queries[:100].copy()
    bad[99] = np.inf
    with pytest.raises(ValueError, match="row 99"):
        sharded.add_with_ids(bad, range(100))
    with pytest.raises(RuntimeError, match="valid range"):
        sharded.search(queries, 1, recall_target=90)
    assert_holds(sharded, IDS, BASE)


def test_a_shard_that_is_killed_during_writes_loses_nothing(sharded):
    victim = places(sharded)[1][1]
    killer = threading.Timer(0.3, os.kill, (victim, signal.SIGKILL))
    model, step, steps_after = {}, 0, 0
    while steps_after < 5:
        ids, x = 50 * step + np.arange(100), mixture(100, seed=100 + step)
        sharded.add_with_ids(x, ids)
        model.update(zip(ids.tolist(), x, strict=True))
        assert sharded.remove_ids(ids[:10]) == len([model.pop(id) for id in ids[:10]])
        step += 1
        if step == 3:
            killer.start()
        steps_after += killer.finished.is_set()
    assert places(sharded)[1][1] != victim
    assert_holds(sharded, [*IDS, *model], np.vstack([BASE, *model.values()]))
    assert sharded.remove_ids(list(model)) == len(model)


def test_a_search_raises_when_a_shard_does_not_answer(sharded, queries):
    frozen = places(sharded)[2][1]
    os.kill(frozen, signal.SIGSTOP)
    sharded.timeout = 2
    try:
        with pytest.raises(ShardError, match=r"shards \[2\] did not answer"):
            sharded.search(queries[:1], 10)
    finally:
        os.kill(frozen, signal.SIGCONT)
        sharded.timeout = 120
    assert sharded.ntotal == len(BASE)


def test_an_add_that_fails_can_be_finished(sharded, queries, monkeypatch):
    frozen, write = places(sharded)[2][1], ShardedIndex.add_with_ids

    def write_to_a_frozen_shard(*arguments):
        os.kill(frozen, signal.SIGSTOP)
        sharded.timeout = 1
        try:
            write(*arguments)
        finally:
            os.kill(frozen, signal.SIGCONT)
            sharded.timeout = 120

    monkeypatch.setattr(ShardedIndex, "add_with_ids", write_to_a_frozen_shard)
    with pytest.raises(ShardError, match="did not answer") as failure:
        sharded.add(queries[:50])
    sharded.upsert(queries[:50], failure.value.ids)
    assert sharded.remove_ids(failure.value.ids) == 50
    assert sharded.ntotal == len(BASE)


def test_shards_move_when_their_node_is_lost(cluster, sharded, queries):
    [node] = cluster.worker_nodes
    assert node.node_id in {place for place, _ in places(sharded)}
    cluster.remove_node(node, allow_graceful=False)
    time.sleep(1)  # Its workers take a moment to follow it.
    found = sharded.search(queries[:20], 10, recall_target=1)[1]
    assert (found == nearest(BASE, queries[:20], 10, IDS)).all()
    assert node.node_id not in {place for place, _ in places(sharded)}


def test_storage_outlives_the_actors(sharded, storage, queries):
    ray.kill(sharded.actors[0])
    with pytest.raises(ShardError, match="will not restart"):
        for _ in range(100):  # The kill is not immediate.
            sharded.search(queries[:1], 1)
    sharded.close()
    with pytest.raises(ShardError, match="closed"):
        sharded.search(queries[:1], 1)
    with ShardedIndex.open(storage) as again:
        assert_holds(again, IDS, BASE)
        again.reset()
        assert again.add(queries[:2]).tolist() == [0, 1]


def test_inner_product_merges_largest_first(cluster, tmp_path, queries):
    with ShardedIndex(D, tmp_path, 2, metric=faiss_aps.METRIC_INNER_PRODUCT) as index:
        index.add(BASE[:300])
        found = index.search(queries[:20], 5)[1]
    assert (found == np.argsort(-queries[:20] @ BASE[:300].T)[:, :5]).all()


def test_a_superseded_actor_that_restarts_stays_superseded(cluster, tmp_path):
    with ShardedIndex(D, tmp_path, 1) as old, ShardedIndex.open(tmp_path) as new:
        new.add_with_ids(BASE[:5], IDS[:5])
        [(_, process)] = places(old)
        os.kill(process, signal.SIGKILL)
        with pytest.raises(ShardError, match="another process"):
            old.reset()
        assert places(old)[0][1] != process
        assert_holds(pickle.loads(pickle.dumps(new)), IDS[:5], BASE[:5])


def test_a_shard_that_restarts_without_its_storage_recovers(cluster, tmp_path):
    with ShardedIndex(D, tmp_path / "here", 1) as index:
        index.add_with_ids(BASE[:5], IDS[:5])
        (tmp_path / "here").rename(tmp_path / "away")
        os.kill(places(index)[0][1], signal.SIGKILL)
        with pytest.raises(ShardError, match="every node must be able"):
            index.reset()
        (tmp_path / "away").rename(tmp_path / "here")
        for _ in range(100):  # Its restart is not immediate.
            with suppress(ShardError):
                index.statistics()
                break
            time.sleep(0.1)
        assert_holds(index, IDS[:5], BASE[:5])
