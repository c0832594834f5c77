"""Builds an index, and searches it at a recall target."""

import numpy as np

import faiss_aps

rng = np.random.default_rng(0)
basis = rng.normal(size=(12, 64))
vectors, queries = rng.normal(size=(20_000, 12)) @ basis, rng.normal(size=(500, 12)) @ basis

index = faiss_aps.index_factory(64, "Maintain,IVF,APS")
index.add(vectors)
distances, ids = index.search(queries, 10, recall_target=0.9)

exact = index.search(queries, 10, recall_target=1)[1]
recall = np.mean([np.isin(want, got).mean() for want, got in zip(exact, ids, strict=True)])
print(f"recall {recall:.3f} from {index.nlist} lists")
