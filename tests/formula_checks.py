"""Evaluate what a picture says, as a reader would: by looking each name up in the picture."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np

from tinygrad_rnn import viz
from tinygrad_rnn.viz import listing, text
from tinygrad_rnn.viz.graph.groups import Grouping
from tinygrad_rnn.viz.labels.expressions import (
    Apply,
    Call,
    Data,
    Derivative,
    Expression,
    Fitted,
    NoFormula,
    OverSteps,
    Symbol,
)
from tinygrad_rnn.viz.labels.formulas import BLANK
from tinygrad_rnn.viz.labels.names import Naming
from tinygrad_rnn.viz.player.story import Story
from tinygrad_rnn.viz.scene.gradients import Measurement


class Untrue(AssertionError):
    pass


def require_equal(found, shown, what):
    found, shown = np.asarray(found, float), np.asarray(shown, float)
    if [n for n in found.shape if n != 1] != [n for n in shown.shape if n != 1]:
        raise Untrue(f"{what} has shape {found.shape}, beside {shown.shape}")
    size = np.abs(shown[np.isfinite(shown)]).max(initial=0)
    if not np.allclose(found.ravel(), shown.ravel(), 1e-3, 1e-4 * size + 1e-6, equal_nan=True):
        raise Untrue(f"{what} gives {found}, beside {shown}")


def holds(expression, values, shown, tally):
    try:
        with np.errstate(all="ignore"):
            found = expression.evaluate(values)
    except NoFormula:
        tally["in words"] += 1
        return
    except (KeyError, ValueError, IndexError) as error:
        raise Untrue(f"{expression.text} cannot be evaluated: {error!r}") from error
    require_equal(found, shown, expression.text)
    tally["evaluated"] += 1
    holds_as_printed(expression, values)


def as_printed(x, values):
    """With none of the axes that the text leaves out."""
    if isinstance(x, Fitted):
        return as_printed(x.x, values)
    if isinstance(x, Apply) and x.args.get("keepdims"):
        x = replace(x, args={**x.args, "keepdims": False})
    return x.evaluate(values)


def holds_as_printed(node, values):
    """If NumPy can broadcast the operands as they are written, that must give the same."""
    if isinstance(node, OverSteps):
        for step, term in node.terms.items():
            holds_as_printed(term, values[step])
        return
    for child in node.arguments if isinstance(node, Call) else children(node):
        holds_as_printed(child, values)
    if not (isinstance(node, Apply) and node.op.kind == "elementwise"):
        return
    with suppress(ValueError), np.errstate(all="ignore"):
        read = node.op.forward(*(as_printed(x, values) for x in node.operands), **node.args)
        meant = node.evaluate(values)
        if np.squeeze(read).shape == meant.squeeze().shape and meant.dtype.kind == "f":
            require_equal(read, meant, f"{node.text}, as it is printed,")


def parts(expression):
    """A tree's nodes."""
    yield expression
    for child in children(expression):
        yield from parts(child)


def children(expression):
    for field in vars(expression).values() if not isinstance(expression, Derivative) else ():
        several = field.values() if isinstance(field, dict) else field
        for child in several if isinstance(field, (dict, list)) else [field]:
            if isinstance(child, Expression):
                yield child


def at_step(name, t):
    """hₜ₋₁ as h₂, if t is 3."""
    if t is None:
        return name

    def number(match):
        lag = match[1].translate(str.maketrans("₊₋−₀₁₂₃₄₅₆₇₈₉", "+--0123456789"))
        return str(t + int(lag or 0))

    name = re.sub("ₜ((?:[₊₋][₀-₉]+)?)", lambda match: text.subscript(number(match)), name)
    return re.sub(f"(?<=,)t((?:[+−]\\d+)?)(?={text.UP})", number, name).replace("−", "-")


class Picture:
    """What a scene shows under each name. A name for two things is an error once it is read."""

    def __init__(self, scene):
        self.scene, self.named = scene, defaultdict(dict)
        naming, fold = scene.writer.naming, scene.writer.fold
        for box in (box for box in scene.boxes if box.group):
            if box.group.form != "formula":  # a cell or a module has more results than it can show
                for piece in box.group.members:
                    if any(user not in box.group.members for user, _ in fold.users[piece]):
                        self.named[naming.name(piece)][box] = fold.value(piece)
            self.named[box.name][box] = box.value
        rails = {rail.box.tensor: rail.box for rail in scene.rails if len(rail.box.members) == 1}
        drawn = {box.tensor for box in scene.boxes}
        for weight, name in naming.weights.items():
            if box := rails.get(weight):
                self.named[box.name][box] = box.value
            elif weight not in drawn:  # it shares a rail, or has none
                self.named[name][weight] = weight.value


class Reader(dict):
    """The values of a picture, and the letters of one slide. In a folded view, t is a number."""

    def __init__(self, picture, t=None):
        self.picture, self.t = picture, t

    def __missing__(self, name):
        return only(self.picture.named[at_step(name, self.t)].values(), name)


def only(things, name):
    if len(things := list(things)) != 1:
        raise Untrue(f"{len(things)} things are called {name}")
    return things[0]


def check_boxes(scene, whole, tally):
    """`whole` has all the steps that the scene leaves out or folds."""
    for box in (box for box in scene.boxes if box.expression):
        assert box.formula == box.expression.text
        place = box.group.head.place
        holds(box.expression, Reader(whole, place and place.position + 1), box.value, tally)
        words = defaultdict(list)
        for data in (x for x in parts(box.expression) if isinstance(x, Data)):
            words[data.word].append(data.value)
        words.pop(BLANK, None)
        for word, (first, *others) in words.items():
            assert all(np.array_equal(first, other) for other in others), f"two things are {word}"


def check_slides(story, whole, tally):
    """It returns all that the rows add to the gradient of each name."""
    gains = defaultdict(list)
    for slide in (slide for slide in story.slides if slide.stage in ("forward", "backward")):
        values = Reader(whole)
        if slide.expression:
            assert slide.title.endswith(slide.expression.text)
            holds(slide.expression, values, slide.boxes[0].value, tally)
        for title, rows in slide.sections.items():
            for row in rows:
                check_row(title, row, values, gains, tally)
                if slide.summary and row.formula.startswith(slide.summary.left.text + " +="):
                    assert slide.summary.write() in slide.remark
                    holds(slide.summary.right, values, row.terms[-1].array, tally)
    return gains


def check_row(section, row, values, gains, tally):
    if row.terms[2:] and row.terms[-1].sign == "=":
        *terms, result = (np.ravel(term.array) for term in row.terms)
        combine = np.sum if row.terms[1].sign == "+" else np.prod
        with np.errstate(all="ignore"):
            require_equal(combine(terms, axis=0), result, f"the arrays under {row.formula}")
    if row.equation is None:
        assert "=" not in row.formula.replace('view="', ""), row.formula
        for term in row.terms if section == "Reads" else ():
            if len(values.picture.named[term.caption]) == 1:
                require_equal(values[term.caption], term.array, term.caption)
        return
    left, right, sign = row.equation
    assert row.formula == row.equation.write()
    shown = row.terms[1 if section == "Shared weights" else -1].array
    if not isinstance(right, Derivative):
        holds(right, values, shown, tally)
    if len(row.terms) > 2 and row.terms[1].sign == "+" and section.startswith("Local"):
        for term, part in zip(right.terms, row.terms, strict=False):
            assert part.caption == term.text
            holds(term, values, part.array, tally)
    if sign == "=":
        assert not values.picture.named[left.name] and left.name not in values
        values[left.name] = shown
    elif isinstance(left.x, Symbol):
        gains[left.x.name].append(shown)


def check_gains(gains, whole):
    """All that the rows add to ∂L/∂x comes to the gradient that x's own box or rail shows."""
    boxes = [*whole.scene.boxes, *(rail.box for rail in whole.scene.rails)]
    names = Counter(box.name for box in boxes)
    for box in boxes:
        is_one = (
            len(box.members) == 1 if box.group is None else box.group.form in ("formula", "memory")
        )
        if (
            box.name in gains
            and box.gradient is not None
            and names[box.name] == len(whole.named[box.name]) == 1
            and is_one
        ):
            require_equal(sum(map(np.ravel, gains[box.name])), box.gradient.ravel(), box.name)


def check_pictures(y, views=("ops", "unrolled", "cells", "folded"), steps=None):
    """Every formula in these views and in their players. It counts those that it evaluated."""
    tally, wholes = Counter(), {}
    for view in views:
        unfolded = "unrolled" if view == "folded" else view
        if unfolded not in wholes:
            wholes[unfolded] = Picture(scene_of(y, unfolded))
        whole = wholes[unfolded]
        scene = whole.scene if view == unfolded and steps is None else scene_of(y, view, steps)
        check_boxes(scene, whole, tally)
        if view != "folded":
            gains = check_slides(Story(y, scene), whole, tally)
            if steps is None and not scene.writer.pieces.masked:
                check_gains(gains, whole)
    return tally


def scene_of(y, view, steps=None):
    """The layout takes most of the time, and changes no formula."""
    with (
        mock.patch("tinygrad_rnn.viz.pipeline.lay_out"),
        mock.patch("tinygrad_rnn.viz.pipeline.Figure") as figure,
        mock.patch("tinygrad_rnn.viz.scene.limits.MAX_LAID_OUT", 6000),
    ):
        viz.draw(y, view, steps)
    return figure.call_args.args[0]


class Listing:
    """What the names in `viz.equations` stand for. A δ is worked out from its own line."""

    def __init__(self, y, equations):
        writer = equations.derivation.writer
        self.fold, self.loss = writer.fold, equations.derivation.letters.loss
        naming = Naming(Grouping(self.fold, replace(listing.OPEN, folds=False), ()))
        self.pieces, self.letters = defaultdict(list), {}
        for piece in self.fold.pieces:
            group = naming.grouping.of.get(piece)
            users = [naming.grouping.of.get(user) for user, _ in self.fold.users[piece]]
            is_inner = group and users and all(user is group for user in users)
            if piece.gathers or not (is_inner or (group and group.form == "memory")):
                self.pieces[naming.name(piece)].append(piece)
        if not naming.name(naming.root):
            self.pieces[equations.derivation.letters.result].append(naming.root)
        self.measured = Measurement(writer.pieces.at, self.fold)
        if y.requires_grad:
            self.measured.run(y, np.ones(y.shape), self.fold.pieces)
        for line in equations.lines["Backward"]:
            for place, (left, right, _) in line.cases.items():
                if isinstance(left, Symbol):
                    self.letters[self.absolute(left.name, place)] = right, place

    def absolute(self, name, place):
        return at_step(name, place and place.position + 1)

    def at(self, place):
        return ListingReader(self, place)


class ListingReader(dict):
    def __init__(self, listing, place):
        self.listing, self.place = listing, place

    def __missing__(self, key):
        found = self.listing
        if not isinstance(key, str):
            return found.at(key)
        name = found.absolute(key.rpartition("/∂")[2], self.place)
        if name in found.letters:
            right, place = found.letters[name]
            self[key] = right.evaluate(found.at(place))
            return self[key]
        piece = only(found.pieces[name] or found.pieces[name[1:-1]], name)
        return found.measured.gradient(piece) if key.startswith("∂") else found.fold.value(piece)


def check_equations(y):
    """Each line of `viz.equations`, at each step that it claims to hold for."""
    equations, tally = viz.equations(y), Counter()
    names = Listing(y, equations)
    is_masked = equations.derivation.writer.pieces.masked
    for title, lines in equations.lines.items():
        for line in lines if title == "Forward" or not is_masked else ():
            for place, (left, right, _) in line.cases.items():
                assert (left.text, right.text) == (
                    line.equation.left.text,
                    line.equation.right.text,
                )
                if title == "Forward" or isinstance(left, Derivative):
                    holds(right, names.at(place), left.evaluate(names.at(place)), tally)
    return tally
