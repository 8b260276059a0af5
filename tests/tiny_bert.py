"""A model folder in Hugging Face's layout, with random weights."""

import json

import numpy as np
from safetensors.numpy import save_file

WORDS = ["[UNK]", "[CLS]", "[SEP]", "the", "animal", "street", "it", "was", "too", "tired", "wide"]
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": 8,
    "intermediate_size": 12,
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": len(WORDS),
}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "normalizer": {"type": "Lowercase"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: i for i, word in enumerate(WORDS)},
    },
}


def write_tiny_bert(folder, **config):
    shapes = {
        "embeddings.word_embeddings.weight": (len(WORDS), 8),
        "embeddings.position_embeddings.weight": (24, 8),
        "embeddings.token_type_embeddings.weight": (2, 8),
    }
    parts = {"embeddings.LayerNorm": (8,)}
    for i in range(2):
        squares = ("self.query", "self.key", "self.value", "output.dense")
        block = {f"attention.{name}": (8, 8) for name in squares}
        block |= {"attention.output.LayerNorm": (8,), "output.LayerNorm": (8,)}
        block |= {"intermediate.dense": (12, 8), "output.dense": (8, 12)}
        parts |= {f"encoder.layer.{i}.{name}": shape for name, shape in block.items()}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}

    folder.mkdir(parents=True, exist_ok=True)
    save_file(arrays, folder / "model.safetensors")
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER), encoding="utf-8")
    (folder / "config.json").write_text(json.dumps(CONFIG | config), encoding="utf-8")
    return arrays
