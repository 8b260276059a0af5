"""What lessons use, under one name. To see how a model learns, open training/trainer.py."""

from tinygrad_rnn.core.tensor import Array

from . import options
from .console import UserError, missing_extra, say, track
from .data import datasets
from .data.batching import Batches, Split, in_batches, pad, split
from .data.corpus import Corpus, stream_loss
from .data.files import names_of, read_text
from .data.readers.examples import (
    check_lengths,
    check_lines,
    read_documents,
    read_labelled,
    read_pairs,
)
from .data.readers.series import read_series
from .data.readers.tagged import read_tagged
from .data.texts import Texts
from .data.vocabulary import END, PAD, START, UNKNOWN, Vocabulary, join, split_sentences, tokenise
from .options import CELLS, option
from .report.history import History, learning_curve
from .report.page import Page, mark
from .training import evaluation
from .training.budget import Budget, Validation
from .training.checkpoints import Saved
from .training.compiling import fast
from .training.learner import Update
from .training.run import Run, Training
from .training.trainer import Recipe, train

# fmt: off
__all__ = [
    "CELLS", "END", "PAD", "START", "UNKNOWN", "Array", "Batches", "Budget", "Corpus", "History",
    "Page", "Recipe", "Run", "Saved", "Split", "Texts", "Training", "Update", "UserError",
    "Validation", "Vocabulary", "check_lengths", "check_lines", "datasets", "evaluation", "fast",
    "in_batches", "join", "learning_curve", "mark", "missing_extra", "names_of", "option",
    "options", "pad", "read_documents", "read_labelled", "read_pairs", "read_series", "read_tagged",
    "read_text", "say", "split", "split_sentences", "stream_loss", "tokenise", "track", "train",
]
# fmt: on
