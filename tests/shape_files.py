"""Small files of a user's, each with a rule that a model can learn in a few dozen updates."""

import numpy as np

FILLER = ["the", "film", "was", "quite", "plot", "and", "very", "story", "$x^2$", "<b>"]
PRAISE, BLAME = ["great", "superb", "훌륭한"], ["awful", "dull", "지루한"]
NUMBERS = {"un": "one", "deux": "two", "trois": "three", "quatre": "four", "été": "Summer"}


def write(path, lines, encoding="utf-8"):
    path.write_text("".join(f"{line}\n" for line in lines), encoding=encoding)
    return path


def predictions(out):
    return (out / "predictions.txt").read_text(encoding="utf-8").split("\n")[:-1]


def reviews(count, seed=0):
    rng = np.random.default_rng(seed)
    for i in range(count):
        words = [*rng.choice(FILLER, rng.integers(2, 7)), rng.choice(PRAISE if i % 2 else BLAME)]
        yield f"{' '.join(rng.permutation(words))}\t{'Good' if i % 2 else 'Bad'}"


def tagged(count, seed=0):
    """ "can" is a noun after "the" and a verb after "we", so a word alone cannot tell."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        for noun in rng.random(rng.integers(2, 5)) < 0.5:
            yield "the\tDET" if noun else "we\tPRON"
            yield f"{rng.choice(['can', 'fish', 'run'])}\t{'NOUN' if noun else 'VERB'}"
        yield ""


def agreeing(count, seed=0):
    """Every other word is settled by the word after it, and by nothing before."""
    rng = np.random.default_rng(seed)
    phrases = ["le chat", "la porte", "les amis", "un jour", "une nuit", "des mots"]
    return [" ".join(rng.choice(phrases, 4)) for _ in range(count)]


def numbers(count, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        words = rng.choice(list(NUMBERS), rng.integers(2, 5))
        yield f"{' '.join(words)}\t{' '.join(NUMBERS[word] for word in words)}"
