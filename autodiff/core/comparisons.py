"""Records the comparisons that a function makes on values that are being differentiated.

A comparison's result has no history, so the graph cannot show that a search such as bisection
depends on its argument. `func/flat_results.py` warns of that from these records.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from autodiff.core.errors import user_frame
from autodiff.core.node import Node

_OFTEN = 8


@dataclass
class _Comparison:
    count: int = 0
    outcomes: set[bool] = field(default_factory=set)
    operands: list[Node] = field(default_factory=list)
    """Those that last had a derivative."""


class Comparisons:
    """The comparisons of one call of a function, by the place in its code that made them."""

    def __init__(self) -> None:
        self.has_loop = False
        """Whether a loop was traced, whose graph holds its own comparisons."""
        self._places: dict[Any, _Comparison] = {}

    def note(self, operands: Iterable[Node], result: Node) -> None:
        if (live := [x for x in operands if x.live]) and (frame := user_frame()):
            place = self._places.setdefault((frame.f_code, frame.f_lasti), _Comparison())
            place.count, place.operands = place.count + 1, live
            if len(place.outcomes) < 2:
                value = result.value
                place.outcomes |= {True, False} if value is None else {value.any(), value.all()}

    def repeated(self) -> list[Node]:
        """The operands of those that one place in the code made often, with both outcomes."""
        often = (x for x in self._places.values() if x.count >= _OFTEN and len(x.outcomes) == 2)
        return [operand for place in often for operand in place.operands]
