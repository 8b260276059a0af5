import math
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_bert import write_tiny_bert

from tinygrad_rnn import models


def bert_in_numpy(arrays, ids):
    def dense(x, name):
        return x @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * arrays[f"{name}.LayerNorm.weight"] + arrays[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
    x = sum(arrays[f"embeddings.{name}_embeddings.weight"][row] for name, row in rows.items())
    x = norm(x.astype(float), "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        names = (f"{layer}.attention.self.{name}" for name in ("query", "key", "value"))
        q, k, v = (dense(x, name).reshape(-1, 2, 4) for name in names)
        weights = np.exp(np.einsum("ihd,jhd->hij", q, k) / 2)
        mixed = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), v)
        name = f"{layer}.attention.output"
        x = norm(x + dense(mixed.reshape(-1, 8), f"{name}.dense"), name)
        wide = dense(x, f"{layer}.intermediate.dense")
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    return x


def test_a_folder_loads_and_computes_what_bert_does(tmp_path):
    arrays = write_tiny_bert(tmp_path / "내 모델")
    encoder, tokenizer = models.load_pretrained(tmp_path / "내 모델")
    ids = tokenizer.encode("The animal was tired").ids
    assert ids == [1, 3, 4, 7, 9, 2]
    assert_allclose(encoder(ids).data, bert_in_numpy(arrays, ids), atol=1e-4)
    assert_allclose(encoder([[*ids, -1]], [6]).data[0, :6], encoder(ids).data, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "gpt2"}, "Only BERT"),
        ({"num_hidden_layers": 3}, "lacks 'encoder.layer.2"),
        ({"intermediate_size": 16}, "do not fit"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, config, words):
    write_tiny_bert(tmp_path, **config)
    with pytest.raises(ValueError, match=words):
        models.load_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_or_missing_file_is_explained(tmp_path, name):
    write_tiny_bert(tmp_path)
    (tmp_path / name).write_bytes(b"{ cut short")
    with pytest.raises(ValueError, match="Copy it again"):
        models.load_pretrained(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        models.load_pretrained(tmp_path)


def test_offline_with_no_copy_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="hf download sentence-transformers"):
        models.load_pretrained()


def test_the_real_model_matches_the_reference(monkeypatch):
    # Mirrors advise a timeout of decades, which overflows in the hub's HTTP client.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 3600)
    try:
        encoder, tokenizer = models.load_pretrained()
    except FileNotFoundError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    for adjective, expected in (("tired", 0.68), ("wide", 0.28)):
        text = tokenizer.encode(
            f"The animal didn't cross the street because it was too {adjective}."
        )
        encoder(text.ids)
        it, animal = (text.ids.index(tokenizer.token_to_id(word)) for word in ("it", "animal"))
        weight = encoder.stack.weights[3, 1, it, animal]
        assert weight == pytest.approx(expected, abs=0.005)
