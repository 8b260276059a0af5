"""Text in HTML, with each token shaded by its weight."""

import html
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .attention import Weights, as_numbers

RED, BLUE = "230, 110, 20", "40, 130, 220"  # light enough for black text at full strength


@dataclass
class ShadedText:
    """What `shaded_text` returns. A notebook shows it inline."""

    html: str  # a fragment that needs no style sheet

    def _repr_html_(self) -> str:
        return self.html

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a web page."""
        path = Path(path)
        if path.suffix.lower() != ".html":
            raise ValueError(f"Shaded text is HTML. Save it as {path.with_suffix('.html')}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        head = '<!doctype html><meta charset="utf-8"><title>Shaded text</title>'
        path.write_text(f'{head}<body style="font-family:sans-serif">{self.html}', encoding="utf-8")
        return path


def shaded_text(
    tokens: Iterable[object],
    weights: Weights,
    sentence_weights: Weights | None = None,
    *,
    separator: str | None = None,
) -> ShadedText:
    """Tokens shaded by weight: orange above zero, blue below. Pointing at one shows its number.

    With `sentence_weights`, tokens and weights are lists with one entry per sentence. Each sentence
    gets a bar, and the words of a sentence that counts for little are shaded less.
    Tokens are joined by spaces, unless they are single characters or `separator` says otherwise.
    """
    if sentence_weights is None:
        values = as_numbers(weights).reshape(-1)
        spans = _spans(tokens, values, _parts(values), separator)
        return ShadedText(f'<span style="line-height:1.8">{spans}</span>')
    return _shaded_sentences(list(tokens), weights, as_numbers(sentence_weights).ravel(), separator)


def _shaded_sentences(
    sentences: list[Any], weights: Any, shares: Array, separator: str | None
) -> ShadedText:
    if not len(sentences) == len(weights) == len(shares):
        raise ValueError(
            f"There are {len(sentences)} sentences, {len(weights)} lists of word weights and "
            f"{len(shares)} sentence weights. Give one of each per sentence."
        )
    rows, bars = [as_numbers(own).reshape(-1) for own in weights], _parts(shares)
    # Times the length, an even spread is 1 in every sentence, so one scale serves them all.
    lifts = [row * len(row) * np.sqrt(bar) for row, bar in zip(rows, bars, strict=True)]
    shades = np.split(_parts(np.concatenate([*lifts, []])), np.cumsum([len(row) for row in rows]))
    lines = [
        '<div style="display:flex;gap:.7em;margin:.25em 0;line-height:1.7">'
        '<span style="flex:none;align-self:flex-start;width:4.5em;padding-left:.3em;background:'
        f"linear-gradient(90deg,rgba({BLUE},.6) {bar:.0%},rgba(128,128,128,.12) {bar:.0%})"
        f'">{share:.2f}</span><span>{_spans(words, row, shade, separator)}</span></div>'
        for words, row, shade, share, bar in zip(
            sentences, rows, shades, shares, bars, strict=False
        )
    ]
    return ShadedText(f"<div>{''.join(lines)}</div>")


def _spans(tokens: Iterable[Any], values: Array, shades: Array, separator: str | None) -> str:
    words = [str(token) for token in tokens]
    if len(words) != len(values):
        raise ValueError(f"There are {len(words)} tokens for {len(values)} weights. Give one each.")
    if separator is None:
        separator = "" if all(len(word) == 1 for word in words) else " "
    return html.escape(separator).join(
        f'<span title="{value:.3g}" style="white-space:pre-wrap;overflow-wrap:anywhere;'
        f'border-radius:3px;background:rgba({BLUE if value < 0 else RED},{0.8 * shade:.2f})">'
        f"{html.escape(word)}</span>"
        for word, value, shade in zip(words, values, shades, strict=True)
    )


def _parts(values: Array) -> Array:
    """Each value's size as a part of the largest."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    return sizes / (sizes.max(initial=0) or 1)
