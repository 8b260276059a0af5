"""What the lessons share: options, the page, the training loop, checkpoints and readers."""

from . import datasets, options
from .batching import Batches, Split, in_batches, pad, split
from .checkpoints import Saved
from .compiling import fast
from .console import UserError, missing_extra, say, track
from .corpus import Corpus, stream_loss
from .files import read_lines, read_text
from .history import History, learning_curve
from .options import CELLS, option
from .page import Page, mark
from .readers import check_lengths, read_documents, read_labelled, read_pairs
from .run import Run, Training
from .series import read_series
from .tagged import read_tagged
from .training import Update, train
from .vocabulary import END, PAD, START, UNKNOWN, Vocabulary, join, split_sentences, tokenise

# fmt: off
__all__ = [
    "CELLS", "END", "PAD", "START", "UNKNOWN", "Batches", "Corpus", "History", "Page", "Run",
    "Saved", "Split", "Training", "Update", "UserError", "Vocabulary", "check_lengths", "datasets",
    "fast", "in_batches", "join", "learning_curve", "mark", "missing_extra", "option", "options",
    "pad", "read_documents", "read_labelled", "read_lines", "read_pairs", "read_series",
    "read_tagged", "read_text", "say", "split", "split_sentences", "stream_loss", "tokenise",
    "track", "train",
]
# fmt: on
