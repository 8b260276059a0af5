"""A pretrained encoder of the BERT family, running on this package's own layers."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.functions import gelu
from ..nn.attention_layers.masks import blank_ids
from ..saving import read_arrays

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]

# Our name for each part of a block, and its name in the file.
BLOCK_PARTS = {
    "self_attention.query": "attention.self.query",
    "self_attention.key": "attention.self.key",
    "self_attention.value": "attention.self.value",
    "self_attention.output": "attention.output.dense",
    "self_norm": "attention.output.LayerNorm",
    "feed_forward.widen": "intermediate.dense",
    "feed_forward.narrow": "output.dense",
    "feed_norm": "output.LayerNorm",
}


class BertEncoder(nn.Module):
    """tokens (B, T) → vectors (B, T, D): learned positions, and blocks that normalise last.

    `load_pretrained` builds one from a model's `config.json`, and fills in its weights.
    """

    def __init__(self, config: Mapping[str, Any], **shared: Any) -> None:
        size, eps = config["hidden_size"], config["layer_norm_eps"]
        self.embedding = nn.Embedding(config["vocab_size"], size, **shared)
        self.positions = nn.LearnedPositions(config["max_position_embeddings"], size, **shared)
        self.norm = nn.LayerNorm(size, eps, **shared)
        self.stack = nn.TransformerStack(
            size,
            config["num_attention_heads"],
            config["num_hidden_layers"],
            hidden_size=config["intermediate_size"],
            norm_first=False,
            activation=gelu,
            eps=eps,
            **shared,
        )

    def forward(self, tokens: ArrayLike, lengths: ArrayLike | None = None) -> Tensor:
        """A vector for each token, zero past `lengths` (B,). `.stack.weights` is its attention."""
        x = self.embedding(blank_ids(tokens, lengths)).named("x")
        return self.stack(self.norm(self.positions(x)), lengths)


def load_pretrained(source: str | os.PathLike[str] = MINI_LM) -> tuple[BertEncoder, Any]:
    """A BERT encoder and its tokenizer, from a folder or by name on Hugging Face.

    Call `encoder(tokenizer.encode(text).ids)`. It needs the `pretrained` extra.
    """
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise ImportError(
            'A pretrained encoder needs the `pretrained` extra: pip install ".[pretrained]" in a '
            "clone of this project."
        ) from None
    folder = Path(source) if os.path.isdir(source) else _download(os.fspath(source))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(
            f"{source} has no {', '.join(missing)}. A model's folder holds {', '.join(FILES)}."
        )
    try:
        config = json.loads((folder / "config.json").read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding = tokenizer.truncation = None
        compiled = tokenizer.compile()
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(f"A JSON file of {source} is damaged ({error}). Copy it again.") from None
    kind = [config.get(key) for key in ("model_type", "hidden_act")]
    if kind != ["bert", "gelu"] or config.get("position_embedding_type", "absolute") != "absolute":
        raise ValueError(
            f"{source} is a {kind[0]} model with activation {kind[1]}. Only BERT with gelu and "
            f"absolute positions can be read, such as {MINI_LM}."
        )
    arrays, _ = read_arrays(folder / "model.safetensors")
    try:
        state = _our_names(arrays, config["num_hidden_layers"])
        encoder = BertEncoder(config, rng=0)
    except KeyError as error:
        raise ValueError(f"{source} lacks {error}, which BERT needs. Copy it again.") from None
    encoder.load_state_dict(state)
    return encoder.eval(), compiled


def _download(name: str) -> Path:
    """The cached copy if there is one, so that a second run needs no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, file) for file in FILES]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        paths = [hf_hub_download(name, file) for file in FILES]
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        raise FileNotFoundError(
            f"{name} is not a folder, and it could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name. If you are offline, run "
            f"`hf download {MINI_LM} {' '.join(FILES)} --local-dir minilm` on a machine that is "
            "online, copy that folder here, and give its path as the model."
        ) from None
    return Path(paths[0]).parent


def _our_names(arrays: Mapping[str, Array], layers: int) -> dict[str, Array]:
    """The file's weights are (outputs, inputs), as in PyTorch; ours are their transpose."""
    theirs = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value
        for key, value in arrays.items()
    }
    parts = {"norm": "embeddings.LayerNorm"} | {
        f"stack.blocks.{i}.{ours}": f"encoder.layer.{i}.{name}"
        for i in range(layers)
        for ours, name in BLOCK_PARTS.items()
    }
    state = {
        "embedding.W": theirs["embeddings.word_embeddings.weight"],
        # BERT adds a vector that says "first sentence of a pair" to every position alike.
        "positions.W": theirs["embeddings.position_embeddings.weight"]
        + theirs["embeddings.token_type_embeddings.weight"][0],
    }
    for ours, name in parts.items():
        weight, bias = ("gamma", "beta") if ours.endswith("norm") else ("W", "b")
        state[f"{ours}.{weight}"] = theirs[f"{name}.weight"].T
        state[f"{ours}.{bias}"] = theirs[f"{name}.bias"]
    return state
