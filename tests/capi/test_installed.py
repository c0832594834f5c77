"""An installed and moved bundle, in hosts that bring libraries of their own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"
PREFIX = Path(os.environ["FAISS_APS_PREFIX"])
LIBRARY = PREFIX / "lib" / "libfaiss_aps_c.so"
EXTENSION = PREFIX / "lib" / "faiss_aps_sqlite.so"
# Add one that has PyPI's faiss-cpu, for example.
PYTHONS = [sys.executable, *os.environ.get("FAISS_APS_HOST_PYTHONS", "").split()]

STEPS = {
    "faiss": """
import faiss, numpy as np
rows = np.random.default_rng(1).standard_normal((3000, 16), dtype=np.float32)
stock = faiss.index_factory(16, "IVF16,Flat")
stock.train(rows)
stock.add(rows)
assert stock.search(rows[:50], 1)[1][7, 0] == 7
""",
    "sqlite": f"""
import sqlite3
db = sqlite3.connect(":memory:")
db.enable_load_extension(True)
db.load_extension({str(EXTENSION)!r})
db.execute("create virtual table v using faiss_aps(dim=2, threads=2)")
db.executemany("insert into v values (?)", [[str([i % 71, i])] for i in range(1, 5000)])
db.commit()
assert list(db.execute("select rowid from v where embedding match '[9, 9]' and k = 1")) == [(9,)]
db.close()
""",
}


def output(*command, **settings):
    return subprocess.check_output(command, text=True, **settings)


def tool(name):
    """Prefer the system's, whose runtime is older than that of the build."""
    return shutil.which(name, path=os.defpath) or name


def binaries():
    files = (path for path in PREFIX.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if path.read_bytes()[:4] == b"\x7fELF"]


def test_nothing_refers_to_the_build():
    assert len(binaries()) > 10
    for binary in binaries():
        folders = output("patchelf", "--print-rpath", binary).strip().split(":")
        assert all(folder.startswith("$ORIGIN") for folder in folders), binary
        for needed in re.findall(r"=> (\S+)", output("ldd", binary)):
            assert needed.startswith((str(PREFIX), "/lib", "/usr/lib")), (binary, needed)
    for path in [*PREFIX.rglob("*.cmake"), *PREFIX.rglob("*.pc")]:
        assert sys.prefix not in path.read_text(), path


def test_a_host_sees_only_our_prefix():
    files = [LIBRARY, EXTENSION, *(PREFIX / "lib" / "faiss_aps" / "private").iterdir()]
    names = re.findall(r"^\w+ [^A] (\S+)", output("nm", "-D", "--defined-only", *files), re.M)
    assert [name for name in names if not name.startswith("faiss_aps_")] == [
        "sqlite3_faissapssqlite_init"
    ]


def test_a_c_program_needs_only_pkg_config(tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(PREFIX / "lib" / "pkgconfig")}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "faiss_aps", env=environment))
    strict = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]
    output(tool("cc"), *strict, EXAMPLES / "search.c", *flags, "-o", tmp_path / "search")
    assert output(tmp_path / "search").startswith("id 42")


def test_a_cxx_host_keeps_its_own_runtime(tmp_path):
    output(tool("c++"), f"-I{PREFIX}/include", HERE / "host.cc", "-ldl", "-o", tmp_path / "host")
    assert output(tmp_path / "host", LIBRARY) == ""


def test_the_sqlite3_program():
    script = f'.load "{EXTENSION}"\n' + (EXAMPLES / "search.sql").read_text()
    assert output(tool("sqlite3"), "-bail", input=script).startswith("cat|")


@pytest.mark.parametrize("order", ["faiss sqlite faiss", "sqlite faiss sqlite"])
@pytest.mark.parametrize("python", PYTHONS)
def test_beside_another_faiss(python, order):
    program = "".join(STEPS[step] for step in order.split()) + "print('done')"
    assert output(python, "-c", program, env=os.environ | {"OMP_NUM_THREADS": "2"}) == "done\n"


def test_the_preload_library():
    program = "import faiss; print(faiss.index_factory(8, 'IVF16,APS').nlist)"
    preload = {"LD_PRELOAD": str(PREFIX / "lib" / "libfaiss_aps_preload.so")}
    assert output(sys.executable, "-c", program, env=os.environ | preload) == "16\n"
