import numpy as np
import pytest

import faiss_aps
from support import D, floor, nearest, recall, squared_distances


@pytest.mark.parametrize("target", [0.9, 0.99])
def test_meets_a_target_given_with_the_call(index, queries, truth, target):
    cautious, confirmed = (index.search(queries, 10, recall_target=target)[1] for _ in range(2))
    assert floor(target) <= recall(cautious, truth)
    assert floor(target) <= recall(confirmed, truth) <= target + 0.03
    assert index.recall_target == 0.95


def test_each_way_to_name_a_target_gives_the_same_answer(index, queries):
    index.learning = False
    default = index.search(queries, 10)[1]
    by_keyword = index.search(queries, 10, recall_target=0.7)[1]
    by_params = index.search(queries, 10, params=faiss_aps.SearchParametersAPS(recall_target=0.7))
    index.recall_target = 0.7
    assert index.recall_target == 0.7
    assert (by_keyword == by_params[1]).all()
    assert (by_keyword == index.search(queries, 10)[1]).all()
    assert (by_keyword != default).any()


def test_confidence_lifts_the_worst_queries(index, queries, truth):
    found = index.search(queries, 10, recall_target=0.9, confidence=0.95)[1]
    each = (found[:, :, None] == truth[:, None, :]).any(axis=1).mean(axis=1)
    assert (each >= 0.9).mean() >= 0.93


def test_every_form_of_filter_means_the_same(index, base, queries):
    ids = np.arange(1000, 3000)
    mask = np.isin(np.arange(len(base)), ids)
    bits = np.packbits(mask, bitorder="little")
    above = faiss_aps.IDSelectorRange(1000, len(base))
    expected = nearest(base[ids], queries[:20], 10, ids)
    for sel in [
        ids,
        ids.astype(np.uint16),
        ids.tolist(),
        set(ids.tolist()),
        range(1000, 3000),
        range(2999, 999, -1),
        mask,
        faiss_aps.IDSelectorBatch(ids),
        faiss_aps.IDSelectorArray(len(ids), faiss_aps.swig_ptr(ids)),
        faiss_aps.IDSelectorBitmap(bits),
        faiss_aps.IDSelectorBitmap(len(base), faiss_aps.swig_ptr(bits)),
        above & range(3000),
        above ^ range(3000, len(base)),
        ~(~above | range(3000, len(base))),
    ]:
        assert (index.search(queries[:20], 10, recall_target=1, sel=sel)[1] == expected).all()
    both = faiss_aps.SearchParameters(sel=above)
    found = index.search(queries[:20], 10, recall_target=1, sel=range(3000), params=both)[1]
    assert (found == expected).all()


def test_an_empty_filter_lets_nothing_through(index, queries):
    for sel in [], set(), range(5, 5), range(9, 2), np.zeros(100, bool):
        assert (index.search(queries[:3], 5, sel=sel)[1] == -1).all()


def test_a_filtered_search_meets_its_target(index, base, queries):
    ids = np.arange(0, len(base), 3)
    found = index.search(queries, 10, recall_target=0.9, sel=ids)[1]
    assert np.isin(found, ids).all()
    assert recall(found, nearest(base[ids], queries, 10, ids)) >= floor(0.9)


@pytest.mark.parametrize(
    "description",
    [
        "IDMap,IVF16,APS",
        "IDMap2,IVF16,APS,RFlat",
        "RR32,IVF16,APS",
        "RR32,IDMap,IVF16,APS",
        "IDMap,IVF16,PQ4x4np,APS,RFlat",
        "Maintain,IVF,APS",
    ],
)
def test_target_and_filter_reach_through_wrappers(base, queries, description):
    base, queries = base[:2000], queries[:50]
    ids = 10**12 + 7 * np.arange(len(base))
    index = faiss_aps.index_factory(D, description)
    index.train(base)
    index.add_with_ids(base, ids)
    index.recall_target = 0.5
    keep = ids[::2]
    found = index.search(queries, 5, recall_target=1, sel=keep)[1]
    assert (found == nearest(base[::2], queries, 5, keep)).all()

    distances = squared_distances(queries, base[::2])
    radius = np.quantile(distances, 0.02)
    lims, _, labels = index.range_search(queries, radius, recall_target=1, sel=keep)
    for row, own in enumerate(distances):
        assert sorted(labels[lims[row] : lims[row + 1]]) == keep[own < radius].tolist()


def test_a_calls_nprobe_of_one_reads_one_list(index, queries):
    found = index.search(
        queries, 10, params=faiss_aps.SearchParametersAPS(adaptive=False, nprobe=1)
    )
    index.adaptive, index.nprobe = False, 1
    assert np.array_equal(found, index.search(queries, 10))


def test_a_stock_index_refuses_a_target(base):
    for description in "Flat", "IVF4,Flat":
        index = faiss_aps.index_factory(D, description)
        index.train(base[:500])
        with pytest.raises(RuntimeError, match="takes no recall target"):
            index.search(base[:1], 1, recall_target=0.9)
        with pytest.raises(RuntimeError, match="takes no recall target"):
            index.recall_target = 0.9
        assert not hasattr(index, "recall_target")


def test_statistics(index, queries):
    batch = queries[:300].copy()
    batch[7, 0] = np.nan
    _, found, each = index.search_with_statistics(batch, 10, recall_target=0.9)
    assert [row for row, one in enumerate(each) if one.status != "ok"] == [7]
    assert each[7].status == "invalid_query"
    assert (found[7] == -1).all()
    assert all(one.lists <= 64 and one.reranked <= one.vectors_read for one in each)

    stats = index.statistics()
    assert (stats.queries, stats.invalid, stats.capped) == (300, 1, 0)
    assert stats.requested_recall == pytest.approx(0.9)
    assert stats.reference == "original vectors"
    assert stats.audited.low <= stats.audited.mean <= stats.audited.high
    assert stats.lists_per_query == pytest.approx(np.mean([one.lists for one in each]), rel=0.1)
    assert (stats.list_health.lists, stats.list_health.mean) == (64, index.ntotal / 64)
    assert stats.bytes.total > stats.bytes.lists >= index.ntotal * (4 * D + 8)
    assert stats.ceiling is None


def test_a_cap_is_reported(index, queries):
    params = faiss_aps.SearchParametersIVF(max_codes=50)
    each = index.search_with_statistics(queries[:20], 10, recall_target=0.99, params=params)[2]
    assert {one.status for one in each} == {"capped"}


def test_lossy_codes_name_their_ceiling_and_originals_lift_it(base, queries, truth):
    plain = faiss_aps.IndexIVFPQAPS(faiss_aps.IndexFlatL2(D), D, 32, 8, 4)
    plain.train(base)
    kept = faiss_aps.clone_index(plain)
    kept.keep_originals("fp16")
    plain.add(base)
    kept.add(base)
    with pytest.raises(RuntimeError, match="ceiling"):
        plain.search(queries, 10, recall_target=0.9)
    assert plain.statistics().ceiling.recall < 0.9
    assert recall(kept.search(queries, 10, recall_target=0.9)[1], truth) >= floor(0.9)
