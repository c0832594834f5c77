"""The installed wheel, in one process with other copies of FAISS, OpenMP, BLAS and libstdc++."""

import sys
from pathlib import Path

import pytest

import faiss_aps
from support import run_python

PROGRAM = """
import numpy as np
x = np.random.default_rng(0).random((3000, 16), np.float32)
for lib in faiss, faiss_aps:
    lib.omp_set_num_threads(2)
stock = faiss.index_factory(16, "PCA16,IVF16,Flat")
stock.train(x)
stock.add(x)
ours = faiss_aps.index_factory(16, "Maintain,PCA16,IVF16,APS")
ours.train(x)
ours.add(x)
for index in stock, ours, faiss_aps.from_faiss(stock), faiss_aps.to_faiss(ours):
    assert (index.search(x, 1)[1].ravel() == np.arange(len(x))).mean() > 0.95
# Parsing uses the C++ runtime's locales, and failing uses its exceptions.
for lib in faiss, faiss_aps:
    try:
        lib.index_factory(16, "IVF16,Flta")
    except RuntimeError as error:
        assert "Flta" in str(error)
        print(lib.__name__)
"""
# Ray and PyTorch load their libraries in this way. If NumPy's are loaded so too, faiss-cpu can
# crash with nothing of ours in the process.
SHARED = "import ctypes, numpy, os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); "


@pytest.mark.parametrize(
    "imports",
    [
        "import faiss, faiss_aps",
        "import faiss_aps, faiss",
        "import numpy, faiss_aps, faiss",
        SHARED + "import faiss, faiss_aps",
        SHARED + "import faiss_aps, faiss",
    ],
)
def test_any_order_of_imports(imports):
    assert run_python(imports + PROGRAM).split() == ["faiss", "faiss_aps"]


def test_no_library_comes_from_the_build_environment():
    mapped = run_python("""
        import numpy
        def files():
            return {line.split(maxsplit=5)[-1] for line in open("/proc/self/maps") if ".so" in line}
        before = files()
        import faiss_aps
        print(*(files() - before), sep="", end="")
    """).splitlines()
    assert any("libfaiss-" in path for path in mapped)
    allowed = sys.prefix, "/usr/lib", "/lib", f"{sys.base_prefix}/lib/python"
    assert [path for path in mapped if not path.startswith(allowed)] == []


def test_types_are_included():
    assert {"py.typed", "_core.pyi"} <= {p.name for p in Path(faiss_aps.__file__).parent.iterdir()}
