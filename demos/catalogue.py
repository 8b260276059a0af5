"""The lessons in teaching order. Listing them imports none of them."""

from typing import NamedTuple


class Entry(NamedTuple):
    title: str
    summary: str


class CoursePart(NamedTuple):
    title: str
    folder: str  # in lessons/
    lessons: dict[str, Entry]


# fmt: off
PARTS = [
    CoursePart("Gradients through time", "gradients", {
        "autodiff": Entry("Reverse-mode autodiff", "The chain rule, node by node"),
        "unroll": Entry("Backpropagation through time", "Watch a cell unroll and backpropagate"),
        "truncate": Entry("Truncated BPTT", "What cutting the graph saves, and what it loses"),
        "vanish": Entry("Vanishing and exploding gradients", "A product of Jacobians; clipping"),
        "memory": Entry("Long-term memory", "What gates can learn that a plain RNN cannot"),
    }),
    CoursePart("The shapes of recurrent models", "shapes", {
        "text": Entry("A language model", "Many to many: predict the next character"),
        "sentiment": Entry("Sentiment", "Many to one: read a review, give a label"),
        "frames": Entry("A label for every frame", "Aligned outputs: video frames, or word tags"),
        "forecast": Entry("Forecasting", "Regression: the next values of a series"),
        "caption": Entry("Captions", "One to many: describe an image in words"),
        "blank": Entry("Fill in the blank", "Bidirectional: read both sides of a gap"),
        "translate": Entry("Translation", "Encoder and decoder, without and with attention"),
    }),
    CoursePart("Attention", "attention", {
        "attention": Entry("Query, key, value", "Scores, softmax, weighted sum; soft and hard"),
        "cost": Entry("The cost of attention", "Time and memory against length, measured"),
        "transformer": Entry("The Transformer", "Attention alone, for text and image patches"),
        "pronoun": Entry("Self-attention", "Where 'it' looks in a pretrained encoder"),
        "xl": Entry("Transformer-XL", "Earlier segments are read, but get no gradient"),
        "documents": Entry("Hierarchical attention", "From words to sentences to a document"),
    }),
]
# fmt: on

LESSONS = {name: entry for part in PARTS for name, entry in part.lessons.items()}


def module_of(name: str) -> str:
    """The full name of a lesson's module."""
    folder = next(part.folder for part in PARTS if name in part.lessons)
    return f"{__package__}.lessons.{folder}.{name}"
