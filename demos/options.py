"""Options that several lessons take. A lesson names the ones it wants, with its own defaults:

def lesson(run: Training, data: options.Data = None, cell: options.Cell = "lstm") -> None:
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tinygrad_rnn import nn

CELLS = {"rnn": nn.RNNCell, "lstm": nn.LSTMCell, "gru": nn.GRUCell}


def option(help: str, *names: str, **settings: Any) -> Any:
    """Declare an option: `steps: Annotated[int, option("How many.", min=1)] = 4`."""
    return typer.Option(*names, help=help, **{"callback": _finite, **settings})


def positive(value: float | None) -> float | None:
    """An option's `callback`, for a number above zero."""
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value} is not a number above zero.")
    return value


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number.")
    return value


def file_option(help: str, *names: str) -> Any:
    return option(help, *names, exists=True, dir_okay=False, metavar="FILE", show_default=False)


Cell = Annotated[Literal["rnn", "lstm", "gru"], option("The recurrent cell.")]
Hidden = Annotated[int, option("Size of the hidden state.", min=1, max=2048)]
AdaptedHidden = Annotated[
    int | None, option("Size of the hidden state.", min=1, max=2048, show_default="suits the data")
]
Tokens = Annotated[Literal["words", "chars"], option("Read text by words or by characters.")]
Prompt = Annotated[str, option("Text to continue. Uses a trained model if there is one.")]
Temperature = Annotated[float, option("0 takes the likeliest token; above 1 is wild.", min=0)]
Length = Annotated[int, option("How many tokens to write.", min=1, max=100_000)]

File = Annotated[Path | None, file_option("Your own data, in place of the lesson's.")]
Data = Annotated[
    list[Path] | None,
    file_option("Your own data, in place of the lesson's. Repeat for more files."),
]
Test = Annotated[
    list[Path] | None, file_option("Held-out data to score on, in place of a part of --data.")
]
TextColumn = Annotated[str | None, option("The column of text: its name, or its number from 1.")]
LabelColumn = Annotated[str | None, option("The column of labels: its name, or its number from 1.")]
SourceColumn = Annotated[str | None, option("The column of sources, if it is not the first.")]
TargetColumn = Annotated[str | None, option("The column of targets, if it is not the second.")]
SkipMissing = Annotated[bool, option("Leave out rows with an empty cell.", "--skip-missing")]
Predict = Annotated[
    Path | None,
    file_option("One input a line, answered in predictions.txt. Uses a trained model if any."),
]

Out = Annotated[
    Path | None, option("Folder to write to.", file_okay=False, show_default="out/LESSON")
]
Seed = Annotated[int, option("The same seed gives the same numbers.", min=0)]
Quick = Annotated[bool, option("A rough, small run, to see the page soon.", "--quick")]
Open = Annotated[
    bool | None,
    option("Open the page in a browser.", "--open/--no-open", show_default="from a terminal"),
]
Updates = Annotated[
    int | None, option("Updates for each model.", min=1, show_default="suits the data")
]
Seconds = Annotated[float | None, option("Train for this long in all.", callback=positive)]
LearningRate = Annotated[
    float | None, option("The peak learning rate.", callback=positive, show_default="the lesson's")
]
Resume = Annotated[bool, option("Continue from the checkpoint in --out.", "--resume")]
Fuse = Annotated[bool, option("Compile the time loops, if Numba is installed.")]
