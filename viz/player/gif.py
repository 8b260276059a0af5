"""The player's story as a GIF: the same scene drawn again for each slide, above a caption."""

import io
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from PIL import Image

from .. import text
from ..render.backend import render
from ..render.dot import to_dot
from ..scene import style
from ..scene.elements import Box, Line, Rail, Scene, Tap, Wire
from ..scene.lines import GAP
from ..views import UNROLLED
from .alarms import alarm_slides
from .slides import Slide
from .story import Story

WIDTH = 1200  # pixels, unless that would make the text too small
ZOOMS = 0.8, 1.6  # pixels to a point, least and most
CAPTION_HEIGHT = 76
MOST_SLIDES, MOST_PIXELS = 300, 500e6
MILLISECONDS = {"folded": 2200, "unrolled": 1600, "forward": 350, "backward": 1100, "done": 4000}
# For wires that carry no gradient yet, where pale grey would be hard to follow.
PLAIN = style.Scale(idle_colour=style.MUTED, idle_width=1.8)


def to_gif(story: Story, folded: Scene | None, title: str) -> bytes:
    scene = story.scene
    zoom = min(max(WIDTH / scene.width, ZOOMS[0]), ZOOMS[1])
    size = max(round(scene.width * zoom), 760), round(scene.height * zoom)
    if len(story.slides) > MOST_SLIDES or len(story.slides) * size[0] * size[1] > MOST_PIXELS:
        raise ValueError(
            f"A GIF of {len(story.slides):,} frames of {size[0]:,}×{size[1]:,} pixels is too "
            'large. Save it as .html, or animate view="cells" or fewer steps, as in steps=range(4).'
        )

    def frame(shown: Scene, slide: Slide) -> Image.Image:
        canvas = Image.new("RGB", (size[0], size[1] + CAPTION_HEIGHT), "white")
        picture = _image(shown, min(size[0] / shown.width, size[1] / shown.height, ZOOMS[1]))
        canvas.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2))
        canvas.paste(_image(_caption(slide, size[0], title), 1), (0, size[1]))
        return canvas

    palette = _palette(frame(scene, story.slides[-1]))
    frames, durations = [], []
    for shown, slide, milliseconds in _scenes(story, folded):
        frames.append(frame(shown, slide).quantize(palette=palette, dither=Image.Dither.NONE))
        durations.append(milliseconds)
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def _scenes(story: Story, folded: Scene | None) -> Iterator[tuple[Scene, Slide, int]]:
    scene = story.scene
    pending = {box for slide in story.slides if slide.stage == "forward" for box in slide.boxes}
    graded, sums = set[Box | Wire | Tap](), dict[Box, str]()
    alarms = alarm_slides(scene, story.slides)
    for at, slide in enumerate(story.slides):
        if slide.stage == "forward":
            pending -= set(slide.boxes)
        else:
            graded.update(slide.boxes, slide.wires, slide.taps)
        sums |= slide.sums
        alarmed = {part for part, first in alarms.items() if first <= at}
        if slide.stage == "done":
            shown = scene
        elif slide.stage == "folded" and folded:
            bare = replace(folded, captions=[], legend=None, scale=PLAIN)
            shown = _so_far(bare, slide, (), (), {}, ())
        else:
            shown = _so_far(scene, slide, pending, graded, sums, alarmed)
        if slide.stage == "unrolled" and folded:
            yield from ((_fanned(shown, part), slide, 90) for part in (0.05, 0.25, 0.5, 0.75, 0.93))
        yield shown, slide, MILLISECONDS[slide.stage]


def _so_far(
    scene: Scene,
    slide: Slide,
    pending: Collection[Box],
    graded: Collection[Box | Wire | Tap],
    sums: Mapping[Box, str],
    alarmed: Collection[Box | Wire],
) -> Scene:
    """The scene without the values and gradients that are still to come."""

    def line(line: Line, box: Box) -> Line:
        if line.part == "gradient" and box not in graded:
            return line._replace(text=sums.get(box, " "))
        if line.part in ("value", "numbers") and box in pending:
            return line._replace(text=" ")
        if line.part == "numbers" and box not in graded:
            return line._replace(text=line.text.split(GAP)[0])
        return line

    def box(box: Box) -> Box:
        waits = box in pending and slide.stage == "forward" and box.kind != "gap"
        lines, kind = [line(each, box) for each in box.lines], "op" if waits else box.kind
        return replace(box, lines=lines, kind=kind, marked=box in slide.boxes, alarm=box in alarmed)

    def rail(rail: Rail) -> Rail:
        taps = [tap if tap in graded else replace(tap, norm=None, label="") for tap in rail.taps]
        return replace(rail, box=box(rail.box), taps=taps)

    boxes, rails = list(map(box, scene.boxes)), list(map(rail, scene.rails))
    wires = [wire if wire in graded else replace(wire, norm=None) for wire in scene.wires]
    return replace(scene, boxes=boxes, wires=wires, rails=rails)


def _fanned(scene: Scene, part: float) -> Scene:
    """The steps alone, this part of the way from one pile in the middle to their places."""
    shifts = [(scene.width / 2 - f.left - f.width / 2) * (1 - part) for f in scene.frames]
    frames = [replace(f, left=f.left + dx) for f, dx in zip(scene.frames, shifts, strict=True)]
    boxes = [replace(b, x=b.x + shifts[b.column]) for b in scene.boxes if b.column is not None]
    return Scene(scene.view, boxes=boxes, frames=frames, width=scene.width, height=scene.height)


def _caption(slide: Slide, width: int, title: str) -> Scene:
    """The slide's title, above its remark or else what it does with the gradient."""
    sections = (rows for name, rows in slide.sections.items() if name != "Incoming gradient")
    working = [row.formula for rows in sections for row in rows if row.formula]
    while len(working) > 1 and text.width(GAP.join(working) * 2, 7.5) > width:
        working.pop()
    lead = {"forward": "Forward:  ", "backward": "Backward:  "}.get(slide.stage, "")
    detail = slide.remark or (2 * GAP).join(working) or text.literal(title) or " "
    lines = [
        Line(label, min(size, 0.96 * width / text.width(label, 1)), part)
        for label, size, part in ((lead + slide.title, 20, "title"), (detail, 16, "value"))
    ]
    box = Box("caption", "weight", lines=lines, x=width / 2, y=CAPTION_HEIGHT / 2)
    box.width, box.height = width - 16, CAPTION_HEIGHT - 10
    return Scene(UNROLLED, boxes=[box], width=width, height=CAPTION_HEIGHT)


def _image(scene: Scene, zoom: float) -> Image.Image:
    return Image.open(io.BytesIO(render(to_dot(scene), "png", dpi=72 * zoom))).convert("RGB")


def _palette(ending: Image.Image) -> Image.Image:
    """One palette for all the frames, so that each stores only what has changed."""
    exact = [*style.FILLS.values(), style.FRAME_FILL, style.FRAME_OUTLINE, style.NO_GRADIENT]
    exact += [style.INK, style.MUTED, style.OUTLINE, style.MARK, style.ALARM]
    palette = ending.quantize(128 - len(exact), Image.Quantize.MAXCOVERAGE)
    blends = bytes(palette.getpalette() or [])
    palette.putpalette(bytes.fromhex("".join(exact).replace("#", "")) + blends)
    return palette
