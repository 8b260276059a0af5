import csv
import io
import json
import unicodedata
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data import files

TEXTS = [
    "A naïve, but fine film",
    'It says "wow"; I didn\'t',
    "Très déçu, à éviter même à la télé",
    "NA",
    "Slow, long, dull",
    "Café society at its best",
] * 3
LABELS = ["good", "bad", "bad", "good", "bad", "good"] * 3
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
HEADER = [["text", "label"]]


def table(rows, delimiter=","):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAME_TABLE = {
    "clean": table(HEADER + ROWS),
    "no header": table(ROWS),
    "unknown header": table([["Avis", "Note"], *ROWS]),
    "semicolons": table(HEADER + ROWS, ";"),
    "quoted tabs": table(HEADER + ROWS, "\t"),
    "bare tabs": "".join("\t".join(row) + "\n" for row in ROWS),
    "CRLF and a mark": "\ufeff" + table(HEADER + ROWS).replace("\n", "\r\n"),
    "Windows-1252": table(HEADER + ROWS).encode("cp1252"),
    "UTF-16": table(HEADER + ROWS, "\t").encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", table(HEADER + ROWS)),
    "title": table([["Survey results", ""], [], *HEADER, *ROWS]),
    "title of two cells": table([["Exported", "today"], *HEADER, *ROWS]),
    "blank rows": table([*HEADER, *ROWS[:4], [], ["", ""], *ROWS[4:], []]),
    "label first": table([row[::-1] for row in ROWS]),
    "extra columns": table(
        [["id", *HEADER[0], "ok"]] + [[i, *r, "y"] for i, r in enumerate(ROWS)],
    ),
    "mixed case": table([*HEADER, [TEXTS[0], " GOOD"], [TEXTS[1], "Bad"], *ROWS[2:]]),
    "two files joined": table(HEADER + ROWS[:9] + HEADER + ROWS[9:]),
    "JSON Lines": "\n".join(json.dumps({"label": y, "text": x}) for x, y in ROWS),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(save, form):
    assert kit.read_labelled([save(SAME_TABLE[form])]) == (TEXTS, LABELS)


def test_korean_in_its_windows_encoding(save):
    rows = [["정말 재미있는 영화였습니다", "1"], ["시간이 아까운 영화", "0"]] * 6
    path = save(table([["document", "label"], *rows], "\t").encode("cp949"), "리뷰 파일.tsv")
    assert list(map(list, zip(*kit.read_labelled([path]), strict=True))) == rows


def test_stray_quotes_in_tsv_swallow_no_rows(save):
    rows = [('"opens here', "a"), ("plain", "b"), ('closes here"', "a"), ("last", "b")]
    assert kit.read_pairs([save("".join(f"{x}\t{y}\n" for x, y in rows), "p.tsv")]) == rows


words = st.text("abc é,;\"'\n|", min_size=1).map(lambda text: f"w{text}w")


@given(st.lists(words, min_size=8, max_size=20, unique=True), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, delimiter):
    labels = [("no", "yes")[i % 2] for i in range(len(texts))]
    path = tmp_path_factory.mktemp("table") / "data.csv"
    path.write_text(table([*HEADER, *zip(texts, labels, strict=True)], delimiter), "utf-8")
    assert kit.read_labelled([path]) == (texts, labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table([*HEADER, *ROWS[:3], ["no label", ""], *ROWS]), "line 5.*--skip-missing"),
        (table([*HEADER, ["two\nlines", "bad"], ["", "good"], *ROWS]), "line 4.*--skip-missing"),
        (table(HEADER + ROWS) + "one, comma too many,bad\n", "line 20.*3 cells"),
        (table(HEADER + ROWS[3:5]) + '"never closed,bad\nmore,good\n', "line 4.*quotation"),
        (table([[*row, row[1][0]] for row in ROWS]), "2, 3 could each.*--label-column"),
        (table([[row[0], *row] for row in ROWS]), "1, 2 could each.*--text-column"),
        (table(HEADER + [[text, "good"] for text in TEXTS]), "1 different label"),
        (table(HEADER), "no rows"),
        ("", "no rows"),
        ('{"text": "a", "label": 1}\n\n{"text": oops}\n', "line 3.*JSON"),
        (b"PK\x03\x04" + bytes(range(256)) * 4, "not a text file"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line_and_remedy(save, content, message):
    with pytest.raises(kit.UserError, match=message):
        kit.read_labelled([save(content)])


def test_options_settle_what_was_refused(save, capsys):
    path = save(table([["a", "b", "c"], *[[*row, row[1][0]] for row in ROWS], ["x", "", "g"]]))
    assert kit.read_labelled([path], "1", "B", skip_missing=True) == (TEXTS, LABELS)
    assert "left out 1 row(s), first line 20" in capsys.readouterr().err
    with pytest.raises(kit.UserError, match=r"no column is called 'd'.*3 \(c\)"):
        kit.read_labelled([path], label_column="d")


def test_a_test_file_takes_the_training_spelling(save):
    path = save(table([*HEADER, ["one", "1.0"], ["two", "GOOD"]]))
    assert kit.read_labelled([path], like=["1", "good"])[1] == ["1", "good"]


@pytest.mark.parametrize("names", [("r.pos", "r.neg"), ("train_pos.txt", "train_neg.txt")])
def test_one_plain_file_for_each_label(save, names):
    paths = [save("fine, really\n\ngood\n", names[0]), save("bad\n", names[1])]
    assert kit.read_labelled(paths) == (["fine, really", "good", "bad"], ["pos", "pos", "neg"])
    with pytest.raises(kit.UserError, match="for each label"):
        kit.read_labelled(paths[:1])


def test_documents_keep_their_sentences_or_are_split(save):
    records = [{"sentences": ["Dr. No. Yes", "b"], "label": 0}, {"sentences": ["c"], "label": 1}]
    path = save("\n".join(map(json.dumps, records)), "d.jsonl")
    assert kit.read_documents([path]) == ([["Dr. No. Yes", "b"], ["c"]], ["0", "1"])
    path = save(table([*HEADER, ["One. Two!", "a"], ["Three", "b"]]))
    assert kit.read_documents([path])[0] == [["One.", "Two!"], ["Three"]]


PAIRS = [("Go.", "Va !"), ("I see, Tom.", "Je vois, Tom."), ("Run!", "Cours !"), ("Hi", "Salut")]


@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [("English", "French"), *PAIRS],
        [(*pair, f"credit {i}") for i, pair in enumerate(PAIRS)],
        [("", "source", "target"), *[(i, *pair) for i, pair in enumerate(PAIRS)]],
        [("target", "source"), *[pair[::-1] for pair in PAIRS]],
    ],
)
@pytest.mark.parametrize("delimiter", ",\t")
def test_pairs(save, rows, delimiter):
    assert kit.read_pairs([save(table(rows, delimiter))]) == PAIRS


def test_pairs_the_other_way_round(save):
    assert kit.read_pairs([save(table(PAIRS))], source_column="2") == [p[::-1] for p in PAIRS]


TAGGED = [(['"', "Hi", ",", '"'], ["P", "X", "P", "P"]), (["#", "1", "NA"], ["S", "N", "X"])]


@pytest.mark.parametrize(
    "line", ["{0}\t{1}", "{0} {1}", "{0} - O {1}", "1\t{0}\t_\t{1}\t_\t_\t0\t_\t_\t_"]
)
def test_tagged_sentences(save, line):
    blocks = ("\n".join(map(line.format, *sentence, strict=True)) for sentence in TAGGED)
    assert kit.read_tagged([save("\n\n".join(blocks), "tags.txt")]) == TAGGED


def test_two_columns_of_tags_need_a_choice(save):
    path = save("Paris\tNOUN\tPLACE\nsleeps\tVERB\tO\n", "tags.tsv")
    with pytest.raises(kit.UserError, match=r"columns 2, 3 .* --tag-column"):
        kit.read_tagged([path])
    assert kit.read_tagged([path], column=3) == [(["Paris", "sleeps"], ["PLACE", "O"])]
    with pytest.raises(kit.UserError, match="from 2 to 3"):
        kit.read_tagged([path], column=4)


def test_a_token_with_no_tag_is_refused(save):
    with pytest.raises(kit.UserError, match="line 3"):
        kit.read_tagged([save("word\ttag\na\tX\nb\nc\tX\n", "tags.tsv")])


VALUES = [12.5, -3.25, 1200.75, 7.0, 0.5] * 8
DAYS = [date(2024, 1, 1) + timedelta(i) for i in range(len(VALUES))]


def dated(day="{:%Y-%m-%d}", number=str, step=1):
    rows = [[day.format(d), number(v)] for d, v in zip(DAYS, VALUES, strict=True)]
    return [["date", "sales"], *rows[::step]]


def month(i):
    return date(1999 + i // 12, i % 12 + 1, 1)


def periodic(when, step=1):
    rows = [[*when(i), v] for i, v in enumerate(VALUES)]
    return [[*["year", "month"][-len(when(0)) :], "sales"], *rows[::step]]


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


SAME_SERIES = {
    "clean": table(dated()),
    "no header": table(dated()[1:]),
    "title": table([["Sales by day"], [], *dated()]),
    "newest first": table(dated(step=-1)),
    "day first, newest first": table(dated("{:%d/%m/%Y}", step=-1)),
    "dates as numbers, newest first": table(dated("{:%Y%m%d}", step=-1)),
    "a spreadsheet's months": table(periodic(lambda i: [f"{month(i):%b-%y}"])),
    "quarters, newest first": table(periodic(lambda i: [f"{2000 + i // 4} Q{i % 4 + 1}"], -1)),
    "year and month, newest first": table(periodic(lambda i: [month(i).year, month(i).month], -1)),
    "days with no year": table(dated("{:%b %d}")),
    "month names": table(dated("{:%b %d, %Y}")),
    "decimal commas": table(dated("{:%d.%m.%Y}", german), ";"),
    "quoted decimal commas": table(dated(number=german)),
    "money": table(dated(number="${:,.2f}".format)),
    "one column": "\n".join(map(str, VALUES)),
    "one column of commas": "sales\n" + "\n".join(map(str, VALUES)).replace(".", ","),
    "years": table([["year", "sales"], *enumerate(VALUES, start=1980)]),
    "JSON Lines": "\n".join(json.dumps({"sales": v}) for v in VALUES),
}


@pytest.mark.parametrize("form", SAME_SERIES)
def test_a_series_reads_the_same_however_it_was_saved(save, form):
    assert kit.read_series(save(SAME_SERIES[form])).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message", "remedy", "first"),
    [
        ("a,b\n1.5,2.5\n3.5,4.5\n", r"1 \(a\), 2 \(b\).*--column", {"column": "b"}, 2.5),
        ("t;v\n1;1.234\n2;987\n3;2.000\n", "line 2.*--decimal", {"decimal": "comma"}, 1234),
        ("12,5\n14,25\n9,75\n3,5\n", "line 1.*--decimal comma", {"decimal": "comma"}, 12.5),
        ("t,v\n1,\n2,4.5\n3,NA\n4,1\n", "line 2.*--fill-missing", {"allow_missing": True}, np.nan),
    ],
)
def test_an_ambiguous_series_names_the_option_that_settles_it(
    save, content, message, remedy, first
):
    with pytest.raises(kit.UserError, match=message):
        kit.read_series(save(content))
    np.testing.assert_equal(kit.read_series(save(content), **remedy).values[0], first)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["Total", "99"], "line 42.*not a date"),
        (["2024-01-05", "1"], "line 42.*time order"),
        (["2024-03-01", "12 kg"], "line 42.*'12 kg'"),
    ],
)
def test_a_faulty_series_is_refused(save, row, message):
    with pytest.raises(kit.UserError, match=message):
        kit.read_series(save(table([*dated(), row])))


def test_lines_keep_their_places(save):
    assert files.read_lines(save("a\r\n\r\nb\u2028c\x0c\n")) == ["a", "", "b\u2028c\x0c"]


def test_sizes_past_the_limits_are_refused(save):
    with (path := save("")).open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(kit.UserError, match="larger than 100 MB"):
        kit.read_text(path)
    with pytest.raises(kit.UserError, match="Example 2 has 4 tokens, and the limit is 3"):
        kit.check_lengths(["abc", "abcd"], 3)


def test_an_encoding_that_had_to_be_guessed_is_reported(tmp_path, capsys):
    for name, encoding in [("old.txt", "cp1252"), ("new.txt", "utf-8")]:
        (tmp_path / name).write_bytes("Un café très réussi, déjà vu.\n".encode(encoding) * 20)
        kit.read_text(tmp_path / name)
    said = capsys.readouterr().err
    assert "old.txt: read as" in said and "new.txt" not in said
