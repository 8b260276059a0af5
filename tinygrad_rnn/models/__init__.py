"""The model shapes, made of nn parts."""

from .captioner import Captioner
from .classifier import SequenceClassifier
from .decoding import beam_search, greedy
from .encoders import FeatureVectors, ImageEncoder, WordVectors
from .gap_filler import GapFiller
from .seq2seq import Seq2Seq
from .tagger import SequenceTagger

__all__ = [
    "Captioner",
    "FeatureVectors",
    "GapFiller",
    "ImageEncoder",
    "Seq2Seq",
    "SequenceClassifier",
    "SequenceTagger",
    "WordVectors",
    "beam_search",
    "greedy",
]
