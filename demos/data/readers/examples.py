"""Examples from users' files: labelled texts, and pairs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ...console import UserError, say
from ..files import read_lines, read_text
from ..vocabulary import split_sentences
from .rows import find_delimiter
from .tables import Table, column_kind, is_categorical, read_table

MAX_LABELS = 1000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json")
ONE_FILE_A_LABEL = (
    " If this is a plain file of texts that share one label, give such a file for each label: "
    "--data positive.txt --data negative.txt"
)

# Words that mark a row as a header, and a column as the one wanted.
# fmt: off
TEXT_NAMES = ("text", "sentence", "sentences", "review", "document", "comment", "message", "tweet")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "polarity", "target")
SOURCE_NAMES = ("source", "src", "input", "question", "word", "image", "file", "filename", "path")
TARGET_NAMES = (
    "target", "tgt", "trg", "output", "answer", "translation", "pronunciation", "caption",
    "description",
)
LANGUAGES = (
    "en", "eng", "english", "fr", "fra", "french", "de", "deu", "german", "es", "spa", "spanish",
    "it", "ita", "italian", "pt", "por", "portuguese", "ko", "kor", "korean", "ja", "jpn",
    "japanese", "zh", "cmn", "chinese", "ru", "rus", "russian",
)
# fmt: on


def read_labelled(
    paths: Sequence[Path],
    text_column: str | None = None,
    label_column: str | None = None,
    skip_missing: bool = False,
    like: Sequence[str] = (),
) -> tuple[list[str], list[str]]:
    """Texts and their labels. For a test file, give the training labels as `like`."""
    texts, _, labels = _labelled(paths, text_column, label_column, skip_missing, like)
    return texts, labels


def read_documents(
    paths: Sequence[Path],
    text_column: str | None = None,
    label_column: str | None = None,
    skip_missing: bool = False,
    like: Sequence[str] = (),
) -> tuple[list[list[str]], list[str]]:
    """As `read_labelled`, with each text as a list of sentences."""
    texts, is_split, labels = _labelled(paths, text_column, label_column, skip_missing, like)
    pairs = zip(texts, is_split, strict=True)
    return [text.split("\n") if done else split_sentences(text) for text, done in pairs], labels


def _labelled(
    paths: Sequence[Path],
    text_column: str | None,
    label_column: str | None,
    skip_missing: bool,
    like: Sequence[str],
) -> tuple[list[str], list[bool], list[str]]:
    found: list[tuple[str, bool, str]] = []
    if len(paths) > 1 and not any(map(_is_table, paths)):
        for path, name in zip(paths, _labels_from_names(paths), strict=True):
            say(f"{path}: every line is one text with the label {name!r}.")
            found += [(line.strip(), False, name) for line in read_lines(path) if line.strip()]
    else:
        for path in paths:
            try:
                table = read_table(path, [*TEXT_NAMES, *LABEL_NAMES, text_column, label_column])
                text, label = _text_and_label(table, text_column, label_column)
            except UserError as error:
                raise UserError(f"{error}{ONE_FILE_A_LABEL * (not _is_table(path))}") from None
            rows = table.complete_rows([text, label], skip_missing, label)
            found += [(r.cells[text], text in table.list_columns, r.cells[label]) for r in rows]
    labels = unify([label for _, _, label in found], like)
    if not like and not 2 <= len(set(labels)) <= MAX_LABELS:
        raise UserError(
            f"{paths[0]} has {len(set(labels)):,} different label(s), and a classifier takes 2 to "
            f"{MAX_LABELS:,}. Add the other examples, or choose the column with --label-column."
        )
    if not like and (rare := [label for label, n in Counter(labels).items() if n == 1]):
        say(f"{paths[0]}: {len(rare)} label(s) have one example only. Is {rare[0][:40]!r} a slip?")
    return [text for text, _, _ in found], [is_split for _, is_split, _ in found], labels


def _is_table(path: Path) -> bool:
    if path.suffix.lower() in TABLE_SUFFIXES:
        return True
    return find_delimiter(path, read_text(path)) == "\t"


def _labels_from_names(paths: Sequence[Path]) -> list[str]:
    """The part in which the paths differ: pos.txt, reviews.pos or pos/reviews.txt."""
    parts = [(path.stem, path.suffix[1:], path.resolve().parent.name) for path in paths]
    for labels in zip(*parts, strict=True):
        if len(set(labels)) > 1:
            words = [re.split(r"[-_. ]", label) for label in labels]
            shared = set(words[0]).intersection(*words)
            return ["-".join(w for w in ws if w not in shared) or "-".join(ws) for ws in words]
    raise UserError(f"{paths[0]} is given twice. Give one file for each label.")


def _text_and_label(table: Table, text_name: str | None, label_name: str | None) -> tuple[int, int]:
    samples = [table.sample(i) for i in table.columns]
    labels = [i for i in table.columns if is_categorical(samples[i])]
    labels = [i for i in labels if len(set(samples[i])) > 1] or labels
    if len(table.columns) == 1 or not (labels or label_name or table.named(LABEL_NAMES)):
        raise UserError(
            f"{table.path}, from line {table.rows[0].line}: no column looks like labels. Give a "
            "table of text and label, and if need be name the column with --label-column."
        )
    lengths = {
        i: fmean(map(len, cells))
        for i, cells in enumerate(samples)
        if cells and column_kind(cells) == "text"
    }
    texts = [i for i, length in lengths.items() if 2 * length > max(lengths.values())]
    named = table.named(LABEL_NAMES)
    labels = named or [i for i in labels if [i] != texts] or labels
    label = table.choose(label_name, labels, "the labels", "--label-column")
    texts = [i for i in table.named(TEXT_NAMES) or texts if i != label]
    texts = texts or [i for i in lengths if i != label]
    text = table.choose(text_name, texts, "the text", "--text-column")
    if text == label:
        raise UserError("--text-column and --label-column must be different columns.")
    return text, label


def unify(labels: Sequence[str], like: Sequence[str] = ()) -> list[str]:
    """Positive and POSITIVE are one label, as are 1 and 1.0. The commonest spelling stands."""

    def key(label: str) -> str:
        label = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        if re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", label):
            return str(float(label.replace(",", ".")))
        return re.sub(r"(?<=\w)\.$", "", label)

    spellings: dict[str, str] = {}
    for label, _ in Counter(like).most_common() + Counter(labels).most_common():
        spellings.setdefault(key(label), " ".join(label.split()))
    chosen = {label: spellings[key(label)] for label in set(labels)}
    return [chosen[label] for label in labels]


def read_pairs(
    paths: Sequence[Path],
    source_column: str | None = None,
    target_column: str | None = None,
    skip_missing: bool = False,
) -> list[tuple[str, str]]:
    """(source, target) from the first two columns. Row numbers before them are passed over."""
    pairs = []
    for path in paths:
        names = [*SOURCE_NAMES, *TARGET_NAMES, *LANGUAGES, source_column, target_column]
        table = read_table(path, names)
        columns = [i for i in table.columns if table.sample(i)]
        if len(columns) < 2:
            raise UserError(
                f"{path}, line {table.rows[0].line}: there is one column. Put a source and its "
                "target on each line, with a tab between them."
            )
        if len(columns) > 2 and _numbers_the_rows(table, columns[0]):
            del columns[0]
        if all(len(table.named(role)) == 1 for role in (SOURCE_NAMES, TARGET_NAMES)):
            columns = table.named(SOURCE_NAMES) + table.named(TARGET_NAMES)
        source = table.choose(source_column, columns[:1], "the source", "--source-column")
        others = [i for i in columns if i != source]
        target = table.choose(target_column, others[:1], "the target", "--target-column")
        if source == target:
            if source_column:
                raise UserError("--source-column and --target-column must be different columns.")
            source = others[0]
        rows = table.complete_rows([source, target], skip_missing)
        pairs += [(row.cells[source], row.cells[target]) for row in rows]
    return pairs


def _numbers_the_rows(table: Table, column: int) -> bool:
    first = table.cells(column)[:5]
    return column in table.named(["id", "index"]) or first in (list("01234"), list("12345"))
