"""The last slide: every gradient, the shares that it is the sum of, and where any NaN entered."""

from .. import text
from ..scene.elements import Box, Rail, Scene
from ..scene.gradients import is_broken
from .alarms import fault, gradient_entry, value_entry
from .names import Names, step_title, tap_title
from .slides import Row, Shown, Slide, add_up, as_sum


def ending(names: Names, result: Box) -> Slide:
    scene, slide, rows = names.scene, Slide("done", "Every gradient is known"), []
    for rail in scene.rails:
        if rail.box.gradient is not None:
            slide.taps += rail.taps
            slide.sums[rail.box] = text.gradient(rail.box.gradient)
            rows.append(Row(names.derivative(rail.box).text, _shares(scene, rail)))
    if slide.sums:
        slide.remark = "A shared weight's gradient is the sum of every step's share."
    if any(term.sign and term.array.size > 1 for row in rows for term in row.terms):
        slide.remark += " The arrays add; their norms need not."
    for box in scene.boxes:
        if box.gradient is not None and not names.into[box] and not box.formula:
            rows.append(Row(names.derivative(box).text, [Shown(box.gradient)]))
    slide.sections["Gradients"] = rows
    if scene.seed is None:
        slide = Slide("done", "No backward pass", "Nothing here has requires_grad=True.")

    totals = [row.terms[-1].array for row in rows]
    if broken := sum(is_broken([total]) for total in totals):
        some = f"{broken} of {len(totals)} gradients {'has' if broken == 1 else 'have'}"
        slide.title = f"{'Every gradient has' if broken == len(totals) else some} {fault(totals)}"
    if broken or is_broken([result.value]):
        slide.remark, slide.boxes = _entry(names, result)
    return slide


def _shares(scene: Scene, rail: Rail) -> list[Shown]:
    """Each step's share, and then the total. Signs join them only if they do add up."""
    total = rail.box.gradient
    assert total is not None
    parts = [Shown(tap.share, tap_title(scene, tap)) for tap in rail.taps if tap.share is not None]
    if not add_up([part.array for part in parts], total):  # steps may use different weights of it
        return [*parts, Shown(total, "in all")]
    if len(parts) == 1:
        return [Shown(total, parts[0].caption if scene.frames else "")]
    return as_sum(parts, Shown(total, "sum"))


def _entry(names: Names, result: Box) -> tuple[str, list[Box]]:
    """A sentence on where NaN or infinity came from, and the box to look at."""

    def place(box: Box) -> str:
        step = step_title(names.scene, box.column)
        if box.kind == "gap":
            return f"in what is left out, {step}".rstrip(", ")
        return f"at {names.term(box).text}" + f" ({step})" * bool(step)

    if result.tensor is not None and (entry := value_entry(names.scene, result.tensor)):
        box, is_inherited = entry
        source = "in a step that is left out, and is first seen " * is_inherited
        return f"{fault([box.value])} enters the forward pass {source}{place(box)}.", [box]
    if sender := gradient_entry(names.scene):
        return f"The backward pass goes wrong {place(sender)}.", [sender]
    return "", []
