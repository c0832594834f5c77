import numpy as np
import pytest

import faiss_aps
from support import D, floor, mixture, nearest, recall


@pytest.mark.parametrize("description", ["Maintain,IVF,APS", "Maintain,L2norm,IVF,APS", "IVF8,APS"])
def test_random_writes_agree_with_a_dictionary(description, base):
    rng = np.random.default_rng(4)
    index, model = faiss_aps.index_factory(D, description), {}
    if not index.is_trained:
        index.train(base[:1000])
    for step in range(30):
        ids = rng.integers(3000, size=rng.integers(300))
        if step % 3 < 2:
            x = mixture(len(ids), seed=step)
            index.upsert(x, ids)
            if "L2norm" in description:
                faiss_aps.normalize_L2(x)
            model.update(zip(ids.tolist(), x, strict=True))
        else:
            gone = [model.pop(id) for id in set(ids.tolist()) & model.keys()]
            assert index.remove_ids(ids) == len(gone)
        assert index.ntotal == len(model)
    ids, vectors = np.array(list(model)), np.array(list(model.values()))
    np.testing.assert_allclose(index.reconstruct_batch(ids), vectors, atol=1e-6)
    assert (
        index.search(vectors[:50], 5, recall_target=1)[1] == nearest(vectors, vectors[:50], 5, ids)
    ).all()


def test_update_vectors_refuses_an_absent_id(base):
    index = faiss_aps.index_factory(D, "Maintain,IVF,APS")
    index.add(base[:10])
    with pytest.raises(RuntimeError, match="id 10, in row 1: it is not in the index"):
        index.update_vectors([0, 10], base[20:22])
    assert (index.reconstruct_n() == base[:10]).all()


def test_maintain_splits_a_huge_list_and_reports_it(index, base):
    clump = base[0] + 0.2 * mixture(5000, seed=5)
    index.add(clump)
    index = faiss_aps.IndexMaintained(index)
    largest = index.statistics().list_health.max
    plan = index.maintain(dry_run=True)
    assert any(action.kind == "split" and action.size == largest for action in plan.actions)
    assert index.nlist == plan.lists_before == 64

    report = index.maintain()
    assert report.finished
    assert report.splits > 0
    assert report.lists_after == index.nlist
    assert report.summary
    health = index.statistics().list_health
    assert health.max < min(largest, 3.5 * health.mean)
    queries = mixture(1000, seed=6)
    truth = nearest(np.vstack([base, clump]), queries, 10)
    assert recall(index.search(queries, 10, recall_target=0.9)[1], truth) >= floor(0.9)


def test_removal_that_would_abort_faiss_is_refused_until_upgraded(base):
    index = faiss_aps.index_factory(D, "IDMap,IVF4,Flat")
    index.train(base[:500])
    index.add_with_ids(base[:500], 1000 + np.arange(500))
    with pytest.raises(RuntimeError, match="upgrade"):
        index.remove_ids([1000])
    faiss_aps.upgrade(index)
    assert [index.remove_ids([id]) for id in (1000, 1001)] == [1, 1]
    assert (index.search(base[2:500], 1)[1].ravel() == 1000 + np.arange(2, 500)).all()


def test_rows_of_any_length_are_normalised_or_refused(base):
    index = faiss_aps.index_factory(D, "Maintain,L2norm,IVF,APS", faiss_aps.METRIC_INNER_PRODUCT)
    index.add(base[:100] * np.float32(1e-25))
    long = base[:100] * np.float32(1e20)
    with pytest.raises(RuntimeError, match="row 0"):
        index.add(long)
    np.testing.assert_allclose(index.search(long, 1, recall_target=1)[0], 1, rtol=1e-5)
    faiss_aps.normalize_L2(long)
    np.testing.assert_allclose(np.linalg.norm(long, axis=1), 1, rtol=1e-5)
