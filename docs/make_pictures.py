"""Make every image of the manual: python docs/make_pictures.py [--site DIR]

The gallery is copied from the lessons' own pages. Building those takes a few minutes, so
--site can name a folder that `tinygrad-rnn all` has written already.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tinygrad_rnn import viz
from tinygrad_rnn.demos import cli, kit
from tinygrad_rnn.demos.data.characters import read
from tinygrad_rnn.demos.lessons.gradients.unroll.model import NextCharacter, train

IMAGES = Path(__file__).parent / "images"
GALLERY = {
    "autodiff": "graph",
    "unroll": "unrolled",
    "truncate": "cut",
    "memory": "gradient-flow",
    "caption": "captions",
    "translate": "graph",
    "cost": "cost",
    "pronoun": "lines",
    "transformer": "graph",
}


def animation(scratch: Path) -> None:
    """The graph of the lesson `unroll`, played."""
    corpus, vocabulary = read(None, also="hello")
    model = NextCharacter("rnn", len(vocabulary), 24)
    train(kit.Run(kit.Page(scratch, "", "")), model, vocabulary.encode(corpus), 300)
    L, _ = model(vocabulary.encode("hello"))
    viz.animate(L, inputs="hell", targets="ello").save(IMAGES / "unroll.gif")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", type=Path)
    site = parser.parse_args().site
    IMAGES.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        animation(Path(scratch))
        for lesson, picture in GALLERY.items():
            out = Path(site or scratch, lesson)
            if not site and cli.main([lesson, "--no-open", "--out", str(out)]):
                raise SystemExit(f"The lesson {lesson} failed.")
            shutil.copyfile(out / f"{picture}.svg", IMAGES / f"{lesson}.svg")


if __name__ == "__main__":
    main()
