"""Sentence embeddings from a BERT or RoBERTa model of Sentence-Transformers, run by CTranslate2."""

import json
import tempfile
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from ctranslate2 import specs
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

MAX_TOKENS = 48
BATCH = 32


def convert(model: str) -> Any:
    """Return the model's weights as CTranslate2 takes them. Its own converter needs PyTorch."""
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    weights = load_file(hf_hub_download(model, "model.safetensors"))

    def set_linear(linear: Any, *names: str) -> None:
        linear.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
        linear.bias = np.concatenate([weights[f"{name}.bias"] for name in names])

    def set_norm(norm: Any, name: str) -> None:
        norm.gamma = weights[f"{name}.LayerNorm.weight"]
        norm.beta = weights[f"{name}.LayerNorm.bias"]

    encoder = specs.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=specs.Activation.GELU,
        layernorm_embedding=True,
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = weights["embeddings.word_embeddings.weight"]
    # RoBERTa numbers positions from after its padding id. Every token is of the first type.
    first = config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0
    encoder.position_encodings.encodings = (
        weights["embeddings.position_embeddings.weight"][first:]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    set_norm(encoder.layernorm_embedding, "embeddings")
    for number, layer in enumerate(encoder.layer):
        name = f"encoder.layer.{number}"
        projections = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        set_linear(layer.self_attention.linear[0], *projections)
        set_linear(layer.self_attention.linear[1], f"{name}.attention.output.dense")
        set_norm(layer.self_attention.layer_norm, f"{name}.attention.output")
        set_linear(layer.ffn.linear_0, f"{name}.intermediate.dense")
        set_linear(layer.ffn.linear_1, f"{name}.output.dense")
        set_norm(layer.ffn.layer_norm, f"{name}.output")

    spec = specs.TransformerEncoderModelSpec(encoder)
    spec.config.layer_norm_epsilon = config["layer_norm_eps"]
    spec.register_vocabulary([str(token) for token in range(config["vocab_size"])])  # It gets ids.
    spec.validate()
    spec.optimize()
    return spec


def embed(
    sentences: list[str], model: str, precision: str, span: int = MAX_TOKENS
) -> list[NDArray[np.float32]]:
    """Return for each sentence a row for every `span` tokens, which is their mean vector.

    `precision` is "float32" or "int8".
    """
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    with tempfile.TemporaryDirectory() as folder:
        convert(model).save(folder)
        encoder = ctranslate2.Encoder(folder, compute_type=precision)
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(sentences)]
    lengths = np.array([len(ids) for ids in tokens])
    means: list[NDArray[np.float32]] = []
    for length in np.unique(lengths):  # Batches of one length need no padding.
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, len(rows) // BATCH + 1):
            states = encoder.forward_batch([tokens[row] for row in batch]).last_hidden_state
            spans = np.split(np.asarray(states, np.float32), range(span, length, span), axis=1)
            means.extend(np.stack([part.mean(axis=1, dtype=np.float32) for part in spans], axis=1))
    return [means[i] for i in np.argsort(np.argsort(lengths, kind="stable"))]
