"""The preload library under an unchanged Python FAISS."""

import os
import subprocess
import sys

PRELUDE = """
import pickle, sys
import faiss, numpy as np
rng = np.random.default_rng(1)
base, queries = np.split(rng.standard_normal((6500, 12), dtype=np.float32), [6000])
truth = faiss.knn(queries, base, 10)[1]
path = sys.argv[1]

def filled(description):
    index = faiss.index_factory(12, description)
    index.train(base)
    index.add(base)
    return index

def recall(index):
    return faiss.eval_intersection(index.search(queries, 10)[1], truth) / truth.size

def is_ours(index):
    return faiss.serialize_index(index).tobytes().endswith(b"FAISSAPS")
"""


def run(program, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program, folder / "index"],
        env=os.environ | {"LD_PRELOAD": os.environ["FAISS_APS_PRELOAD"]} | environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_our_strings_and_files_work(tmp_path):
    program = """
for description in ["IVF64,APS0.9", "RR12,IVF64,APS0.9"]:
    index = filled(description)
    faiss.write_index(index, path)
    unpickled = pickle.loads(pickle.dumps(index))
    for copy in [faiss.read_index(path), faiss.clone_index(index), unpickled]:
        assert is_ours(copy) and recall(copy) >= 0.89
        copy.search(rng.standard_normal((500, 12), dtype=np.float32), 10)
        assert 0.89 <= recall(copy) <= 0.93
try:
    faiss.index_factory(12, "IVF64,APS95")
    assert False
except RuntimeError as error:
    assert "0.95" in str(error)
"""
    run(program, tmp_path)
    run("index = faiss.read_index(path); assert recall(index) > 0.89", tmp_path, LD_PRELOAD="")


def test_stock_indexes_are_untouched_even_when_they_share_a_stream(tmp_path):
    program = """
first, second = filled("IVF64,Flat"), filled("HNSW8")
assert not is_ours(first) and recall(first) < 0.5
writer = faiss.FileIOWriter(path)
faiss.write_index(first, writer)
faiss.write_index(second, writer)
del writer
with open(path, "rb") as file:
    for reader in [faiss.FileIOReader(path), faiss.PyCallbackIOReader(file.read)]:
        assert [recall(faiss.read_index(reader)) for _ in "12"] == [recall(first), recall(second)]
"""
    run(program, tmp_path)


def test_the_switch_upgrades_plain_strings(tmp_path):
    program = """
assert recall(filled("IVF64,Flat")) >= 0.94
assert is_ours(filled("IVF16,PQ4x4np"))
assert recall(filled("IVF16,PQ4x4np,RFlat")) >= 0.94
assert not is_ours(filled("PCA4,IVF16,Flat,RFlat"))
assert not is_ours(filled("IVF16,SQ8")) and not is_ours(filled("Flat"))
assert not is_ours(faiss.index_factory(12, "IVF16,Flat", faiss.METRIC_L1))
"""
    run(program, tmp_path, FAISS_APS_UPGRADE="1")


def test_a_process_without_faiss_loads_nothing_more():
    environment = {"LD_PRELOAD": os.environ["FAISS_APS_PRELOAD"]}
    maps = subprocess.check_output(["/bin/cat", "/proc/self/maps"], env=environment, text=True)
    assert "libfaiss_aps_preload" in maps
    assert "libfaiss.so" not in maps
    assert "libstdc++" not in maps
