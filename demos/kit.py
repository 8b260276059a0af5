"""What lessons use, under one name. To see how a model learns, open training/trainer.py."""

# Every import here is for export.
# ruff: noqa: F401
# mypy: implicit-reexport

from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.viz import plots
from tinygrad_rnn.viz.text import number, quoted, subscript, superscript

from . import options
from .console import UserError, missing_extra, say, track
from .data import datasets
from .data.batching import Batches, Split, in_batches, pad, split
from .data.corpus import Corpus, stream_loss
from .data.files import names_of, read_text
from .data.readers.examples import read_documents, read_labelled, read_pairs
from .data.readers.series import read_series
from .data.readers.tagged import read_tagged
from .data.texts import Texts, check_lengths, check_lines
from .data.vocabulary import END, PAD, START, UNKNOWN, Vocabulary, join, split_sentences, tokenise
from .options import CELLS, option
from .report.page import Page, mark
from .training import evaluation
from .training.budget import Budget, Validation
from .training.checkpoints import Saved
from .training.learner import Update
from .training.run import Run, Training
from .training.trainer import Recipe, train
