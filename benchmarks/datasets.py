"""Make and cache the benchmark data sets, all from packages.

Each set is a folder with `base.npy` and one `.npy` file per kind of query.
Needs Debian's `apt-get` and one of micromamba, mamba or conda.
"""

import argparse
import gzip
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
CACHE = Path(__file__).resolve().parent.parent / ".deps" / "data"
QUERIES = 3000
SEED = 1


@dataclass(frozen=True)
class DataSet:
    """A base, one kind of query on it, and the list count to index it with."""

    folder: str
    queries: str
    metric: str
    nlist: int

    def path(self, part: str) -> Path:
        return CACHE / self.folder / f"{part}.npy"

    def load(self) -> tuple[Matrix, Matrix]:
        """Return base and queries, with unit length if the metric is cosine."""
        base, queries = np.load(self.path("base")), np.load(self.path(self.queries))
        return (unit(base), unit(queries)) if self.metric == "cosine" else (base, queries)


SETS = {
    "fashion": DataSet("fashion", "queries", "l2", 256),
    "sift": DataSet("sift", "queries", "l2", 1024),
    "hog": DataSet("hog", "queries", "l2", 512),
    "words": DataSet("words", "queries", "cosine", 1024),
    "words-ip": DataSet("words", "queries", "ip", 1024),
    "phrases": DataSet("words", "phrases", "cosine", 1024),
    "text": DataSet("text", "queries", "cosine", 1024),
    "headwords": DataSet("text", "headwords", "cosine", 1024),
    "spans": DataSet("spans", "queries", "cosine", 2048),
    "passages": DataSet("passages", "queries", "cosine", 512),
    "terms": DataSet("passages", "headwords", "cosine", 512),
}


def unit(rows: Matrix) -> Matrix:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.maximum(lengths, 1e-30), np.float32)


def unpack_debian(work: Path, *packages: str) -> Path:
    subprocess.run(["apt-get", "download", "-qq", *packages], cwd=work, check=True)
    for archive in work.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", archive, work], check=True)
    return work / "usr" / "share"


def make_fashion(work: Path) -> dict[str, Matrix]:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""
    share = unpack_debian(work, "dataset-fashion-mnist")

    def images(split: str) -> Matrix:
        raw = gzip.decompress(next(share.rglob(f"{split}-images*.gz")).read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return {"base": images("train"), "queries": images("t10k")[:QUERIES]}


def wallpapers(work: Path) -> Iterator[NDArray[np.uint8]]:
    """Yield Debian's wallpapers in grey, 2,600 pixels on the longer side."""
    import cv2

    share = unpack_debian(
        work,
        "plasma-workspace-wallpapers",
        "lomiri-wallpapers-16.04",
        "lomiri-wallpapers-20.04",
        "ukui-wallpapers",
        "mate-backgrounds",
    )
    # A picture may come in several sizes: keep its largest file.
    pictures: dict[str, Path] = {}
    files = [p for p in share.rglob("*") if p.suffix in (".jpg", ".png") and not p.is_symlink()]
    for path in sorted(files, key=lambda p: (p.stat().st_size, p)):
        in_theme = "contents" in path.parts
        name = path.parts[path.parts.index("contents") - 1] if in_theme else path.stem
        pictures[re.sub(r"_\d+x\d+$", "", name)] = path

    for _, path in sorted(pictures.items()):
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        assert image is not None, f"cannot read {path}"
        scale = 2600 / max(image.shape)
        yield cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def by_picture(found: list[Matrix], most: int | None = None) -> dict[str, Matrix]:
    """Every tenth picture gives queries, and the others the base."""
    rng = np.random.default_rng(SEED)
    base = np.concatenate([rows for i, rows in enumerate(found) if i % 10])
    return {
        "base": rng.permutation(base)[:most],
        "queries": rng.permutation(np.concatenate(found[::10]))[:QUERIES],
    }


def make_sift(work: Path) -> dict[str, Matrix]:
    """SIFT descriptors of the wallpapers."""
    import cv2

    detector = cv2.SIFT.create(nfeatures=40_000, contrastThreshold=0.015)
    found = (detector.detectAndCompute(image, None)[1] for image in wallpapers(work))
    return by_picture([np.asarray(rows, np.float32) for rows in found if rows is not None])


def make_hog(work: Path) -> dict[str, Matrix]:
    """Histograms of 8 gradient directions in 10 x 10 cells, for tiles of the wallpapers."""
    cell, side, bins = 4, 10, 8
    found = []
    for image in wallpapers(work):
        down, across = (size // (cell * side) for size in image.shape)
        dy, dx = np.gradient(image[: down * cell * side, : across * cell * side].astype(np.float32))
        direction = (np.arctan2(dy, dx) % np.pi * (bins / np.pi)).astype(np.int8) % bins
        planes = (direction[..., None] == np.arange(bins, dtype=np.int8)) * np.hypot(dy, dx)[
            ..., None
        ]
        cells = planes.reshape(down, side, cell, across, side, cell, bins).sum(axis=(2, 5))
        tiles = cells.transpose(0, 2, 1, 3, 4).reshape(down * across, -1)
        found.append(unit(np.sqrt(tiles[tiles.sum(axis=1) > (cell * side) ** 2])))  # Not flat ones.
    return by_picture([rows for rows in found if len(rows)], 100_000)


def make_words(work: Path) -> dict[str, Matrix]:
    """The word vectors of spaCy's en_core_web_lg (Explosion), in order of frequency."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))))
    package = "spacy-model-en_core_web_lg"
    subprocess.run(
        [conda, "create", "-qy", "--no-deps", "-p", work / "env", "-c", "conda-forge", package],
        check=True,
    )
    vectors = np.load(next(work.rglob("vocab/vectors"))).astype(np.float32)
    vectors = vectors[np.linalg.norm(vectors, axis=1) > 0]
    rng = np.random.default_rng(SEED)
    phrases = unit(unit(vectors[:20_000])[rng.integers(20_000, size=(QUERIES, 3))].mean(axis=1))
    vectors = rng.permutation(vectors)
    return {"base": vectors[QUERIES:], "queries": vectors[:QUERIES], "phrases": phrases}


def definitions(share: Path) -> Iterator[tuple[str, str]]:
    """Yield (headword, definition) from WordNet (Princeton) and GCIDE."""
    for part in ("noun", "verb", "adj", "adv"):
        for line in (share / "wordnet" / f"data.{part}").read_text("latin-1").splitlines():
            if line[0].isdigit():
                word = re.sub(r"\(.*", "", line.split()[4]).replace("_", " ")
                yield word, line.split("|", 1)[1].split('; "')[0].strip()
    gcide = gzip.decompress((share / "dictd" / "gcide.dict.dz").read_bytes()).decode("latin-1")
    for entry in re.split(r"\n(?=\S[^\n\\]* \\)", gcide)[1:]:
        numbered = re.findall(r"\n   \d+\. (.*?)\[1913 Webster\]", entry, re.DOTALL)
        for sense in numbered or re.findall(r"[].)]\n   ([A-Z].*?)\[1913", entry, re.DOTALL)[:1]:
            text = " ".join(re.sub(r"[{}]|--.*", "", sense, flags=re.DOTALL).split())
            if len(text) > 20:
                yield entry.split(" \\")[0].lower(), text


def shuffled_definitions(work: Path, count: int, min_words: int = 0) -> dict[str, str]:
    """Return so many definitions in random order, each with its headword."""
    share = unpack_debian(work, "wordnet-base", "dict-gcide")
    headwords = {text: word for word, text in definitions(share) if len(text.split()) >= min_words}
    texts = sorted(headwords)
    order = np.random.default_rng(SEED).permutation(len(texts))[:count]
    return {texts[i]: headwords[texts[i]] for i in order}


def embedded_definitions(
    work: Path, model: str, precision: str, size: int, min_words: int = 0
) -> dict[str, Matrix]:
    """Embedded dictionary definitions; queries are held-out definitions, or bare headwords."""
    from embedding import embed

    headwords = shuffled_definitions(work, size + QUERIES, min_words)
    words = list(headwords.values())[QUERIES : 2 * QUERIES]
    vectors = unit(np.concatenate(embed([*words, *headwords], model, precision)))
    return dict(
        zip(
            ("headwords", "queries", "base"), np.split(vectors, [QUERIES, 2 * QUERIES]), strict=True
        )
    )


def make_text(work: Path) -> dict[str, Matrix]:
    """Definitions of any length, by all-MiniLM-L6-v2 (Sentence-Transformers)."""
    return embedded_definitions(work, "sentence-transformers/all-MiniLM-L6-v2", "float32", 200_000)


def make_spans(work: Path) -> dict[str, Matrix]:
    """Every four tokens of the same definitions, by the same model, run in 8 bits."""
    from embedding import embed

    texts = list(shuffled_definitions(work, 200_000 + QUERIES))
    spans = embed(texts, "sentence-transformers/all-MiniLM-L6-v2", "int8", span=4)
    rng = np.random.default_rng(SEED)
    return {
        "queries": unit(rng.permutation(np.concatenate(spans[:QUERIES]))[:QUERIES]),
        "base": unit(rng.permutation(np.concatenate(spans[QUERIES:]))),
    }


def make_passages(work: Path) -> dict[str, Matrix]:
    """The longer definitions, by all-distilroberta-v1 (Sentence-Transformers), run in 8 bits."""
    model = "sentence-transformers/all-distilroberta-v1"
    return embedded_definitions(work, model, "int8", 100_000, min_words=10)


MAKERS: dict[str, Callable[[Path], dict[str, Matrix]]] = {
    "fashion": make_fashion,
    "sift": make_sift,
    "hog": make_hog,
    "words": make_words,
    "text": make_text,
    "spans": make_spans,
    "passages": make_passages,
}


def ensure(name: str) -> DataSet:
    """Return the set, making its files first if they are not cached."""
    data = SETS[name]
    if not data.path("base").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            made = Path(scratch) / "made"
            made.mkdir()
            for part, rows in MAKERS[data.folder](Path(scratch)).items():
                np.save(made / f"{part}.npy", rows)
            made.rename(CACHE / data.folder)
    return data


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"any of: {', '.join(SETS)}")
    for name in parser.parse_args().sets:
        path = ensure(name).path("base")
        print(name, np.load(path, mmap_mode="r").shape, path.parent, flush=True)
