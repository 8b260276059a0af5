"""What the lessons share: options, the page, the training loop, checkpoints and readers."""

from . import options
from .console import UserError, missing_extra, say, track
from .data import datasets
from .data.batching import Batches, Split, in_batches, pad, split
from .data.corpus import Corpus, stream_loss
from .data.files import read_lines, read_text
from .data.readers.examples import check_lengths, read_documents, read_labelled, read_pairs
from .data.readers.series import read_series
from .data.readers.tagged import read_tagged
from .data.vocabulary import END, PAD, START, UNKNOWN, Vocabulary, join, split_sentences, tokenise
from .options import CELLS, option
from .report.page import Page, mark
from .training import evaluation
from .training.checkpoints import Saved
from .training.compiling import fast
from .training.history import History, learning_curve
from .training.run import Run, Training
from .training.trainer import Update, train

# fmt: off
__all__ = [
    "CELLS", "END", "PAD", "START", "UNKNOWN", "Batches", "Corpus", "History", "Page", "Run",
    "Saved", "Split", "Training", "Update", "UserError", "Vocabulary", "check_lengths", "datasets",
    "evaluation", "fast", "in_batches", "join", "learning_curve", "mark", "missing_extra", "option",
    "options", "pad", "read_documents", "read_labelled", "read_lines", "read_pairs", "read_series",
    "read_tagged", "read_text", "say", "split", "split_sentences", "stream_loss", "tokenise",
    "track", "train",
]
# fmt: on
