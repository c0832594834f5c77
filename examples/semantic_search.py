"""Semantic search: finds the paragraphs that mean what a question asks, whatever their words.

    pip install huggingface_hub onnxruntime tokenizers
    python semantic_search.py "how do I delete a folder and all that is in it"

It searches the documentation of Python's standard library, or the text files given with --text.
The model, all-MiniLM-L6-v2 (Sentence-Transformers, 90 MB), is downloaded on first use.
"""

import argparse
import ast
import io
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import faiss_aps

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSION = 384
MOST_TOKENS = 256  # The model reads no more of a paragraph.
BATCH = 32
QUESTIONS = [
    "delete a folder and everything in it",
    "how similar are two pieces of text",
    "pick something by chance",
]


class Encoder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.tokenizer.enable_padding()
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        """Return the sum of each text's token vectors. Only its direction matters."""
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([one.ids for one in encoded])
        mask = np.array([one.attention_mask for one in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens: NDArray[np.float32] = self.model.run(None, feed)[0]
        return np.asarray((tokens * mask[:, :, np.newaxis]).sum(axis=1), np.float32)


def docstrings() -> Iterator[tuple[str, str]]:
    """Yield the name and the summary of each public function and class."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                yield f"{path.stem}: {node.name}", (ast.get_docstring(node) or "").split("\n\n")[0]


def paragraphs(paths: list[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            sys.exit(f"cannot read {path} as UTF-8 text: {error}")
        yield from ((path.name, paragraph) for paragraph in re.split(r"\n\s*\n", text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--text", nargs="+", type=Path, help="UTF-8 files to search")
    parser.add_argument("--recall", type=float, default=0.95, help="the recall target")
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal may not have every character.

    found = paragraphs(arguments.text) if arguments.text else docstrings()
    sources = {" ".join(text.split()): source for source, text in found if text.strip()}
    texts = sorted(sources, key=len)  # Texts of like length need little padding.
    print(f"Embedding {len(texts):,} paragraphs", file=sys.stderr)
    encode = Encoder()

    # Cosine similarity. The index needs no training and no list count: it grows as vectors come.
    index = faiss_aps.index_factory(
        DIMENSION, "Maintain,L2norm,IVF,APS", faiss_aps.METRIC_INNER_PRODUCT
    )
    index.recall_target = arguments.recall
    for first in range(0, len(texts), BATCH):
        index.add(encode(texts[first : first + BATCH]))

    scores, ids, work = index.search_with_statistics(encode(arguments.questions), 3)
    for question, best, rows, stats in zip(arguments.questions, scores, ids, work, strict=True):
        print(f"\n{question}  ({stats.lists} of {index.nlist} lists read)")
        for score, row in zip(best[rows >= 0], rows[rows >= 0], strict=True):
            print(f"  {score:.2f}  {sources[texts[row]]}  {texts[row][:80]}")


if __name__ == "__main__":
    main()
