"""The last slide: every gradient, and the shares that it is the sum of."""

from .. import text
from ..labels.formulas import ATOM, Term
from ..scene.elements import Box
from .names import Names
from .slides import Row, Shown, Slide, add_up


def ending(names: Names, result: Box) -> Slide:
    def derivative(of: Term) -> str:
        loss = result.name or "out"
        return f"∂{loss}/∂" + (f"({of.text})" if " " in of.text else of.within(ATOM))

    scene = names.scene
    if scene.seed is None:
        return Slide("done", "No backward pass", "Nothing here has requires_grad=True.")
    slide = Slide("done", "Every gradient is known")
    rows = slide.sections["Gradients"] = []
    for rail in scene.rails:
        if (total := rail.box.gradient) is None:
            continue
        slide.remark = "A shared weight's gradient is the sum of every step's share."
        slide.taps += rail.taps
        slide.sums[rail.box] = text.gradient(total)
        parts = [Shown(t.share, names.where(t), "+") for t in rail.taps if t.share is not None]
        parts = parts if add_up([part.array for part in parts], total) else []
        terms = [Shown(total, parts[0].caption if len(parts) == 1 else "")]
        if len(parts) > 1:
            terms = [parts[0]._replace(sign=""), *parts[1:], Shown(total, "sum", "=")]
        rows.append(Row(derivative(Term(rail.box.name)), terms))
    for box in scene.boxes:
        if box.gradient is not None and not names.into[box] and not box.formula:
            rows.append(Row(derivative(names.term(box)), [Shown(box.gradient)]))
    return slide
