"""The "auto" view: lay out the candidates, best first, and take the first that can be read."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, islice

from tinygrad_rnn.core.tensor import Tensor

from .graph.groups import Grouping
from .graph.places import Place
from .graph.roles import Fold
from .layout.page import lay_out
from .scene.elements import Scene
from .scene.frames import LEGIBLE_PHASES
from .scene.gradients import is_broken
from .scene.rails import MOST_WIRES
from .views import CELLS, FOLDED, OPS, UNROLLED, ViewSpec

FEW_STEPS = 4  # up to here, equations come before everything else
OPEN_STEPS = 8  # a longer run of a Module shows its cells, since their name says what they do
MOST_COLUMNS = 12
MOST_OPS, MOST_MODULES = 20, 26  # with no steps
TALLEST = 1150  # points, of a panel with several open cells

Shown = list[set[int]]  # the positions shown, for each phase


class Chooser:
    """`build` makes a candidate's scene. `asked` has the options that all the views share."""

    def __init__(
        self,
        fold: Fold,
        asked: ViewSpec,
        keep: Collection[Tensor],
        build: Callable[[Grouping, Shown], Scene],
        room: float,
    ) -> None:
        self.fold, self.asked, self.keep, self.build, self.room = fold, asked, keep, build, room
        self.notable = self._notable()
        self._groupings: dict[tuple[ViewSpec, bool], Grouping] = {}
        self._tried: list[tuple[float, Grouping, Shown]] = []

    def choose(self, shown: Shown | None, may_fold: bool) -> Scene:
        """The first candidate that fits or, if none does, the narrowest."""
        scenes = self._with_steps(shown, may_fold) if self.fold.has_steps else self._without_steps()
        if scene := next((scene for scene in scenes if scene.width <= self.room), None):
            return scene
        _, grouping, shown = min(reversed(self._tried), key=lambda tried: tried[0])
        lay_out(scene := self.build(grouping, shown), self.room)
        return scene

    def _grouping(self, view: ViewSpec, close_repeats: bool = False) -> Grouping:
        view = replace(view, numbers=self.asked.numbers, rails=self.asked.rails)
        if (key := (view, close_repeats)) not in self._groupings:
            self._groupings[key] = Grouping(self.fold, view, self.keep, close_repeats)
        return self._groupings[key]

    def _try(self, grouping: Grouping, shown: Shown, tallest: float = math.inf) -> Scene:
        """A candidate that cannot be drawn, or is too tall, counts as endlessly wide."""
        try:
            lay_out(scene := self.build(grouping, shown), self.room, give_up=True)
        except ValueError:  # if every candidate is refused, `choose` raises it again
            scene = Scene(grouping.view, width=math.inf)
        if any(frame.height > tallest for frame in scene.frames):
            scene.width = math.inf
        self._tried.append((scene.width, grouping, shown))
        return scene

    def _without_steps(self) -> Iterator[Scene]:
        ops = [piece for piece in self.fold.pieces if piece.uses]
        matrices = (p for p in self.fold.pieces if not p.uses and p.tensor.ndim > 1)
        repeats = any(len(self.fold.users[p]) > MOST_WIRES for p in matrices)  # as a recursion does
        if len(ops) <= MOST_OPS and not (repeats or any(piece.tensor.call for piece in ops)):
            yield self._try(self._grouping(OPS), [])
        for close_repeats in (False, True):
            grouping = self._grouping(UNROLLED, close_repeats)
            if len(grouping.groups) <= MOST_MODULES or not any(g.call for g in grouping.groups):
                yield self._try(grouping, [])
        yield self._try(self._grouping(CELLS), [])
        yield self._try(self._grouping(CELLS.narrowed()), [])

    def _with_steps(self, shown: Shown | None, may_fold: bool) -> Iterator[Scene]:
        every = shown or [set(span) for span in self.fold.phases]
        steps, fold = sum(map(len, every)), self.fold
        is_plain = bool(fold.cells) and not any(piece.tensor.call for piece in fold.ops)
        closed = [] if is_plain else self._grouping(CELLS).groups
        cells = {group.role: group for group in closed if group.form == "cell"}
        are_modules = not is_plain and all(group.call for group in cells.values())
        tallest = TALLEST if are_modules and len(cells) != 1 else math.inf
        if shown and steps <= FEW_STEPS and not may_fold:
            self.room = math.inf  # a file can be as wide as the few steps that were asked for
        elif steps < FEW_STEPS and not may_fold:
            self.room *= 1.5  # rather than lose the only step in the middle
        if steps <= FEW_STEPS or not (are_modules or (shown and steps > MOST_COLUMNS)):
            yield from self._equations(shown, may_fold, tallest)
        elif steps <= OPEN_STEPS:
            yield self._try(self._grouping(UNROLLED), every, tallest)
        yield from self._fewer_and_fewer(self._grouping(CELLS), shown, fewest=1 + may_fold)
        if may_fold:
            for view in _narrower(replace(CELLS, folds=True)):
                yield self._try(self._grouping(view), shown or self._all())

    def _equations(self, shown: Shown | None, may_fold: bool, tallest: float) -> Iterator[Scene]:
        """Two steps show more than the folded view does, and one step less."""
        unrolled = self._grouping(UNROLLED)
        yield from self._fewer_and_fewer(unrolled, shown, 2, tallest)
        for one, folded in zip(_narrower(UNROLLED), _narrower(FOLDED), strict=True):
            if not shown and (self.notable or not may_fold):
                yield self._try(self._grouping(one), self._ends(1), tallest)
            if may_fold:
                yield self._try(self._grouping(folded), shown or self._all(), tallest)

    def _fewer_and_fewer(
        self, grouping: Grouping, shown: Shown | None, fewest: int, tallest: float = math.inf
    ) -> Iterator[Scene]:
        """Each try tells how wide a step is, and so how many must go."""
        longest = max(map(len, self.fold.phases))
        count = max(MOST_COLUMNS // len(self.fold.phases), 5)
        count = longest if longest <= count else max((count - 3) // 2, 2) * 2
        while True:
            yield (scene := self._try(grouping, shown or self._ends(count), tallest))
            if shown or count <= fewest or scene.width == math.inf:
                return
            step = sum({f.phase: f.width for f in scene.frames if f.kind == "step"}.values())
            count = max(count - math.ceil((scene.width - self.room) / step), fewest)

    def _all(self) -> Shown:
        return self._ends(max(map(len, self.fold.phases)))

    def _ends(self, count: int) -> Shown:
        """This many steps of each phase: the notable ones, then from both ends inwards."""
        phases, chosen = self.fold.phases, []
        for phase, span in enumerate(phases):
            notable = (place.position for place in self.notable if place.phase == phase)
            inwards = chain.from_iterable(zip(span, reversed(span), strict=True))
            is_hidden = len(phases) > LEGIBLE_PHASES and 0 < phase < len(phases) - 1
            order = dict.fromkeys(chain(notable, () if is_hidden else inwards))
            chosen.append(set(islice(order, count)))
        return chosen

    def _notable(self) -> list[Place]:
        """The step where a NaN first turns up, and any marked steps."""
        pieces = self.fold.pieces
        marked = [p.place for p in pieces if p.place and p.tensor in self.keep and not p.part]
        if not is_broken([pieces[-1].tensor.value]):
            return marked
        return [*islice((p.place for p in pieces if p.place and is_broken([p.value])), 1), *marked]


def _narrower(view: ViewSpec) -> list[ViewSpec]:
    views = [view, view.narrowed()]
    return views + [replace(each, upright=True) for each in views]
