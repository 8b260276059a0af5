"""Run each lesson at full size, and set its held-out score beside a baseline and a target.

    python -m benchmarks.results [--data-dir DIR] [--out DIR] [LESSON …]

Runs on public data sets need their files in --data-dir; without them they are reported as not run.
"""

import argparse
import json
import operator
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

COMPARE = {"≥": operator.ge, "≤": operator.le}
FILE_SUFFIXES = (".txt", ".tsv", ".jsonl", ".pos", ".neg")
HEADER = ("Lesson", "Data", "Measure", "Score", "Baseline", "Target", "Met", "Training", "In all")


@dataclass(frozen=True)
class Result:
    """`score` and `baseline` are keys of metrics.json, with dots between nested ones."""

    command: str
    data: str
    measure: str
    score: str
    baseline: tuple[str, str] | None  # its name and its key
    target: tuple[str, float] | None = None
    margin: bool = False  # the target is for the score minus the baseline

    @property
    def lesson(self) -> str:
        return self.command.split()[0]


MINUTE = "--seconds 60"
BIGRAMS, BAYES = ("bigrams", "bigram_loss"), ("naive Bayes", "naive_bayes_accuracy")
LOOKUP = ("looking it up", "lookup_accuracy")
TRANSFORMER = "transformer --data shakespeare.txt --seconds 120"

# fmt: off
RESULTS = [
    Result(f"text --data shakespeare.txt {MINUTE}", "Shakespeare", "nats per character",
           "validation_loss", BIGRAMS, ("≤", 1.55)),
    Result(f"text --data names.txt {MINUTE}", "First names", "nats per character",
           "validation_loss", BIGRAMS),
    Result(f"sentiment --data rt-polarity.pos rt-polarity.neg {MINUTE}", "Review sentences",
           "accuracy", "accuracy", BAYES, ("≥", 0.76)),
    Result(f"sentiment --data korean-reviews.tsv --tokens chars {MINUTE}", "Korean reviews",
           "accuracy", "accuracy", BAYES, ("≥", 0.80)),
    Result(f"frames {MINUTE}", "Moving digits", "accuracy", "accuracy",
           ("one frame", "one_frame_accuracy"), ("≥", 0.25), margin=True),
    Result(f"frames --data pos-train.tsv --test pos-test.tsv {MINUTE}", "Parts of speech",
           "accuracy", "accuracy", ("commonest tag", "most_frequent_tag_accuracy"), ("≥", 0.92)),
    Result(f"forecast {MINUTE}", "Seattle temperatures", "mean squared error", "test_mse",
           ("better of last value and last season", "best_baseline_mse"), ("≤", 0), margin=True),
    Result(f"caption {MINUTE}", "Digit strips", "exact captions", "accuracy",
           ("nearest image", "nearest_accuracy"), ("≥", 0.95)),
    Result(f"blank {MINUTE}", "Default text", "accuracy", "accuracy",
           ("one-way", "one_way_accuracy"), ("≥", 0.05), margin=True),
    Result(f"translate {MINUTE}", "Pronunciation", "exact words", "accuracy", LOOKUP, ("≥", 0.60)),
    Result(f"translate --data eng-fra.tsv --reverse {MINUTE}", "French to English",
           "exact sentences", "accuracy", LOOKUP, ("≥", 0.25)),
    Result(f"translate --data eng-kor.tsv {MINUTE}", "English to Korean", "exact sentences",
           "accuracy", LOOKUP),
    Result(TRANSFORMER, "Shakespeare", "nats per character", "validation_loss",
           ("LSTM", "recurrent_loss"), ("≤", 1.70)),
    Result(TRANSFORMER, "Digit patches", "accuracy", "digit_accuracy",
           ("nearest mean", "nearest_mean_accuracy"), ("≥", 0.97)),
    Result("xl", "An answer in an earlier segment", "accuracy", "accuracy",
           ("no cache", "no_cache_accuracy"), ("≥", 0.95)),
    Result(f"documents {MINUTE}", "Long reviews", "accuracy", "accuracy",
           ("flat model", "flat_accuracy"), ("≥", 0.87)),
    Result(f"documents --data long-reviews.jsonl {MINUTE}", "500 long reviews", "accuracy",
           "accuracy", BAYES),
]
# fmt: on


def run(command: str, data: Path, out: Path) -> tuple[dict[str, Any], float] | str:
    """The metrics and the seconds that the whole command took, or else why there are none."""
    words = [data / w if w.endswith(FILE_SUFFIXES) else w for w in command.split()]
    if absent := [w.name for w in words if isinstance(w, Path) and not w.exists()]:
        return f"not run: needs {', '.join(absent)}"
    print(f"\ntinygrad-rnn {command}", file=sys.stderr, flush=True)
    began = time.perf_counter()
    status = subprocess.call(
        [sys.executable, "-m", "tinygrad_rnn", *words, "--no-open", "--out", out]
    )
    if status:
        return f"failed with status {status}"
    metrics = json.loads((out / "metrics.json").read_text(encoding="utf-8"))
    return metrics, time.perf_counter() - began


def cells(result: Result, outcome: tuple[dict[str, Any], float] | str) -> list[str]:
    start = [f"`{result.lesson}`", result.data, result.measure]
    if isinstance(outcome, str):
        return [*start, outcome, "", "", "**no**" if outcome.startswith("failed") else "", "", ""]
    metrics, seconds = outcome
    style = ".1%" if result.measure.startswith(("accuracy", "exact")) else "#.3g"

    def value(key: str) -> float:
        found = reduce(operator.getitem, key.split("."), metrics)
        return float("nan" if found is None else found)  # type: ignore[arg-type]

    score, baseline = value(result.score), value(result.baseline[1]) if result.baseline else 0
    target = met = ""
    if result.target:
        sign, bound = result.target
        bound += baseline * result.margin
        target, met = f"{sign} {bound:{style}}", "yes" if COMPARE[sign](score, bound) else "**no**"
    training = sum(model["seconds"] for model in metrics.get("training", {}).values())
    beside = f"{baseline:{style}} ({result.baseline[0]})" if result.baseline else ""
    return [
        *start,
        f"{score:{style}}",
        beside,
        target,
        met,
        f"{training:.0f} s",
        f"{seconds:.0f} s",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="only these")
    parser.add_argument("--data-dir", type=Path, default=Path("data"), help="the public data sets")
    parser.add_argument("--out", type=Path, default=Path("out/results"))
    options = parser.parse_args()
    if unknown := set(options.lessons) - {result.lesson for result in RESULTS}:
        parser.error(f"there is no result for {', '.join(sorted(unknown))}")

    # Rows are saved as they come, and those of lessons left out this time are kept.
    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "rows.json"
    rows = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
    commands = list(dict.fromkeys(result.command for result in RESULTS))
    for number, command in enumerate(commands, start=1):
        lesson = command.split()[0]
        if lesson in (options.lessons or [lesson]):
            outcome = run(command, options.data_dir, options.out / f"{number}-{lesson}")
            rows |= {repr(r): cells(r, outcome) for r in RESULTS if r.command == command}
            saved.write_text(json.dumps(rows, indent=1), encoding="utf-8")

    found = [rows[repr(result)] for result in RESULTS if repr(result) in rows]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * len(HEADER), *found])
    (options.out / "results.md").write_text(table, encoding="utf-8")
    sys.stdout.buffer.write(table.encode())
    return int("**no**" in table)


if __name__ == "__main__":
    sys.exit(main())
