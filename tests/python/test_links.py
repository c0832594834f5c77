"""Links, as an attribute and a token."""

import pickle

import pytest

import faiss_aps
from support import D, mixture


def test_links_are_added_saved_and_removed():
    index = faiss_aps.index_factory(D, "Maintain,IVF,APS")
    rows = mixture(5000, 1)
    index.add(rows)
    assert index.links == 0
    index.links = 16
    copy = pickle.loads(pickle.dumps(index))
    assert (copy.links, copy.statistics().unlinked) == (16, 0)
    assert copy.statistics().bytes.links > 5000 * 16 * 4
    assert copy.search(rows[:50], 1)[1].ravel().tolist() == list(range(50))
    index.links = 0
    assert index.statistics().bytes.links == 0


def test_codes_take_no_links():
    with pytest.raises(RuntimeError, match="whole float vectors"):
        faiss_aps.index_factory(D, "IVF16,PQ8,APS,Links")
