"""Turn a wheel that needs the conda environment into one that needs only glibc.

auditwheel copies in the libraries and gives them names of their own. Two things are added to that:

- Our own copies of two runtimes. FAISS needs a newer libstdc++ than many systems have, and
  auditwheel never copies that. And conda-forge puts LLVM's OpenMP under GNU's name, but two copies
  of LLVM's abort a process, so the wheel gets GNU's.
- Two copies of a library in one process must not share symbols. The loader would share libstdc++'s
  unique ones in any case, and all others with whatever was loaded with RTLD_GLOBAL, as Ray and
  PyTorch are. So every symbol that a bundled library defines gets a prefix.
"""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

PREFIX = "aps_"
OPENMP = "libgomp.so.1"
RUNTIMES = {"libstdc++.so.6": "libstdc++.so.6", OPENMP: "libgomp.so.1.0.0"}  # soname: file
# The module of the wheel serves Python 3.11, and the one that is added serves all later ones.
TAGS = ["--python-tag", "cp311", "--abi-tag", "abi3"]


def run(*command: object) -> None:
    """Run a command, and show its chatter only if it fails."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.args} failed:\n{done.stdout}{done.stderr}")


def tool(*arguments: object) -> None:
    run(sys.executable, "-m", *arguments)


def only(folder: Path) -> Path:
    [path] = folder.iterdir()
    return path


def unpack(wheel: Path, folder: Path) -> Path:
    tool("wheel", "unpack", "--dest", folder, wheel)
    return only(folder)


def pack(tree: Path, folder: Path) -> Path:
    folder.mkdir()
    tool("wheel", "pack", "--dest-dir", folder, tree)
    return only(folder)


def defined_symbols(library: Path) -> Iterator[str]:
    with library.open("rb") as file:
        for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols():
            # Absolute symbols are the names of versions.
            if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS") and symbol.name:
                yield symbol.name


def needed_glibc(library: Path) -> Iterator[int]:
    """Yield N for each version GLIBC_2.N that the library needs."""
    with library.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".gnu.version_r")
        for _, versions in section.iter_versions() if section else ():
            yield from (
                int(v.name.split(".")[1]) for v in versions if v.name.startswith("GLIBC_2.")
            )


def isolate(tree: Path, environment: Path, scratch: Path) -> None:
    libraries = tree / "faiss_aps.libs"
    replacements = []
    for soname, name in RUNTIMES.items():
        private = libraries / f"{PREFIX}{soname}"
        run("strip", "-o", private, environment / "lib" / name)
        run("patchelf", "--set-soname", private.name, private)
        replacements += ["--replace-needed", soname, private.name]
    names = {name for library in libraries.iterdir() for name in defined_symbols(library)}
    renames = scratch / "renames"
    renames.write_text("".join(f"{name} {PREFIX}{name}\n" for name in sorted(names)))
    for library in tree.rglob("*.so*"):
        path = "$ORIGIN" if library.parent == libraries else f"$ORIGIN/../{libraries.name}"
        run("patchelf", "--rename-dynamic-symbols", renames, library)
        run("patchelf", *replacements, library)
        run("patchelf", "--force-rpath", "--set-rpath", path, library)


def bundle(wheel: Path, stable_module: Path, environment: Path, out: Path, scratch: Path) -> None:
    tree = unpack(wheel, scratch / "plain")
    shutil.copy(stable_module, tree / "faiss_aps")
    repair = ["repair", "--strip", "--exclude", OPENMP, "--zip-compression-level", 0]
    tool("auditwheel", *repair, "--wheel-dir", scratch / "repaired", pack(tree, scratch / "both"))
    tree = unpack(only(scratch / "repaired"), scratch / "tree")
    isolate(tree, environment, scratch)
    # auditwheel's tag still asks the system for the libstdc++ that is now inside.
    glibc = max(minor for library in tree.rglob("*.so*") for minor in needed_glibc(library))
    tags = [*TAGS, "--platform-tag", f"manylinux_2_{glibc}_{platform.machine()}"]
    tool("wheel", "tags", "--remove", *tags, pack(tree, scratch / "isolated"))
    out.mkdir(exist_ok=True)
    print("Wrote", shutil.copy(only(scratch / "isolated"), out))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="built for Python 3.11")
    parser.add_argument("stable_module", type=Path, help="_core.abi3.so, for 3.12 and later")
    parser.add_argument(
        "environment", type=Path, help="the conda environment that both were built in"
    )
    parser.add_argument("out", type=Path, help="the folder for the finished wheel")
    with tempfile.TemporaryDirectory() as folder:
        bundle(**vars(parser.parse_args()), scratch=Path(folder))
