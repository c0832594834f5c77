import pytest

import faiss_aps
from support import D, mixture, nearest


@pytest.fixture(scope="session")
def base():
    return mixture(10_000, seed=1)


@pytest.fixture(scope="session")
def queries():
    return mixture(1000, seed=2)


@pytest.fixture(scope="session")
def truth(base, queries):
    return nearest(base, queries, 10)


@pytest.fixture(scope="session")
def built(base):
    index = faiss_aps.index_factory(D, "IVF64,APS")
    index.train(base)
    index.add(base)
    return index


@pytest.fixture
def index(built):
    return faiss_aps.clone_index(built)
