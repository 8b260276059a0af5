"""What a picture with no numbers has in their place: a textbook's ⊕ on a state's additive path."""

from collections.abc import Mapping

from ..graph import patterns
from ..graph.groups import Group
from .elements import Box, Scene, Wire
from .lines import label_sign


def circle_sums(scene: Scene, groups: Mapping[Box, list[Group]]) -> None:
    """A state that only adds other boxes up gets their sum from a ⊕ that stands before it."""
    spare = max(box.role for box in scene.boxes) + 2  # roles start from −1
    for box, (*_, group) in groups.items():
        if len(group.members) > 1 or not patterns.adds(group.head.op) or scene.view.every_op:
            continue
        terms = [wire for wire in scene.wires if wire.target is box]
        is_whole = len({wire.source.role for wire in terms}) == len(group.head.uses) > 1
        if box.round:
            label_sign(box, "⊕")
        elif box.kind == "state" and box.column is not None and is_whole:
            plus = Box(f"{box.id}_sum", "op", column=box.column, role=spare + box.role, round=True)
            label_sign(plus, "⊕")
            for wire in terms:
                wire.target = plus
            scene.wires.append(Wire(f"wire_{plus.id}", plus, box))
            for boxes in (scene.boxes, scene.frames[box.column].boxes):
                boxes.insert(boxes.index(box), plus)
