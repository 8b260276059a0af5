"""The lessons in teaching order. Listing them imports none of them."""

from typing import NamedTuple


class CoursePart(NamedTuple):
    title: str
    folder: str  # in lessons/
    lessons: dict[str, tuple[str, str]]  # each one's title and summary, by its name


# fmt: off
PARTS = [
    CoursePart("Gradients through time", "gradients", {
        "autodiff": ("Reverse-mode autodiff", "The chain rule, node by node"),
        "unroll": ("Backpropagation through time", "Watch a cell unroll and backpropagate"),
        "truncate": ("Truncated BPTT", "What cutting the graph saves, and what it loses"),
        "vanish": ("Vanishing and exploding gradients", "A product of Jacobians; clipping"),
        "memory": ("Long-term memory", "What gates can learn that a plain RNN cannot"),
    }),
    CoursePart("The shapes of recurrent models", "shapes", {
        "text": ("A language model", "Many to many: predict the next character"),
        "sentiment": ("Sentiment", "Many to one: read a review, give a label"),
        "frames": ("A label for every frame", "Aligned outputs: video frames, or word tags"),
        "forecast": ("Forecasting", "Regression: the next values of a series"),
        "caption": ("Captions", "One to many: describe an image in words"),
        "blank": ("Fill in the blank", "Bidirectional: read both sides of a gap"),
        "translate": ("Translation", "Encoder and decoder, without and with attention"),
    }),
    CoursePart("Attention", "attention", {
        "attention": ("Query, key, value", "Scores, softmax, weighted sum; soft and hard"),
        "cost": ("The cost of attention", "Time and memory against length, measured"),
        "transformer": ("The Transformer", "Attention alone, for text and image patches"),
        "pronoun": ("Self-attention", "Where 'it' looks in a pretrained encoder"),
        "xl": ("Transformer-XL", "Earlier segments are read, but get no gradient"),
        "documents": ("Hierarchical attention", "From words to sentences to a document"),
    }),
]
# fmt: on

LESSONS = {name: entry for part in PARTS for name, entry in part.lessons.items()}


def module_of(name: str) -> str:
    """The full name of a lesson's module."""
    folder = next(part.folder for part in PARTS if name in part.lessons)
    return f"{__package__}.lessons.{folder}.{name}"
