"""Labelled searches, and the words for the index's state."""

import pytest

import faiss_aps
from support import D, mixture


def test_each_label_is_confirmed_and_counted_by_itself():
    index = faiss_aps.index_factory(D, "Maintain,IVF64,APS0.9")
    index.add(mixture(20_000, 1))
    index.search(mixture(1000, 2), 10, label="shop")
    index.search(mixture(5, 3), 10, params=faiss_aps.SearchParametersAPS(label="chat"))
    shop, chat = index.statistics("shop"), index.statistics("chat")
    assert (shop.queries, chat.queries, index.statistics().queries) == (1000, 5, 1005)
    assert shop.confirmed
    assert shop.state.startswith("confirmed by")
    assert not chat.confirmed
    assert chat.state.startswith("cautious")
    with pytest.raises(TypeError, match="label"):
        index.search(mixture(1, 4), 10, label=7)
