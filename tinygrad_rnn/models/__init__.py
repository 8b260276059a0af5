"""The model shapes, made of nn parts."""

from .captioner import Captioner
from .classifier import SequenceClassifier
from .decoding import beam_search, greedy
from .encoders import FeatureVectors, ImageEncoder, WordVectors
from .forecaster import Forecaster
from .gap_filler import GapFiller
from .hierarchical import HierarchicalAttention
from .language_model import LanguageModel, sample
from .pretrained import BertEncoder, load_pretrained
from .seq2seq import Seq2Seq
from .tagger import SequenceTagger
from .transformer import PatchClassifier, Transformer, TransformerDecoder, TransformerEncoder
from .transformer_xl import TransformerXL

__all__ = [
    "BertEncoder",
    "Captioner",
    "FeatureVectors",
    "Forecaster",
    "GapFiller",
    "HierarchicalAttention",
    "ImageEncoder",
    "LanguageModel",
    "PatchClassifier",
    "Seq2Seq",
    "SequenceClassifier",
    "SequenceTagger",
    "Transformer",
    "TransformerDecoder",
    "TransformerEncoder",
    "TransformerXL",
    "WordVectors",
    "beam_search",
    "greedy",
    "load_pretrained",
    "sample",
]
