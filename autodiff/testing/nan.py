"""`find_nan`: log every operation, then follow a result's NaN back to where it first arose."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import user_line
from autodiff.core.graph import Graph
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, watching
from autodiff.func.boundary import Function, accept, call
from autodiff.tensor import Tensor
from autodiff.transforms.forward import push_forward
from autodiff.transforms.reverse import pull_back

# Each of these functions holds, in `node`, the operation on whose behalf it applies others.
_WALKS = {
    pull_back.__code__: "reverse derivative",
    push_forward.__code__: "forward derivative",
    Graph.interpret.__code__: None,
}


@dataclass(frozen=True)
class Origin:
    """Where a NaN arose. `stage` is "value", "reverse derivative" or "forward derivative"."""

    operation: str
    line: str
    stage: str = "value"
    detail: str = ""

    def __str__(self) -> str:
        path, _, number = self.line.rpartition(":")
        source = linecache.getline(path, int(number)).strip() if number.isdigit() else ""
        text = f"{self.line}: NaN first arose in the {self.stage} of {self.operation}{self.detail}"
        return f"{text}\n    {source}" if source else text


class _Step(NamedTuple):
    primitive: Primitive
    values: Sequence[Any]
    params: dict[str, Any]
    position: int | None
    """Which result, of a primitive with several."""
    origin: Origin


def _has_nan(value: Any) -> bool:
    return value is not None and value.dtype.kind == "f" and bool(np.isnan(value).any())


class _Log:
    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._steps: dict[int, tuple[_Step, Any]] = {}
        """By the identity of each value that holds a NaN, which is kept so that it stays unique."""

    def __call__(
        self, primitive: Primitive, operands: Sequence[Node], params: Any, result: Any
    ) -> None:
        origin = self._origin(primitive, sys._getframe(1))
        several = isinstance(result, list)
        for index, node in enumerate(result if several else [result]):
            self._origins[node.serial] = origin
            if several and node.operands:
                self._origins[node.operands[0].serial] = origin
            if _has_nan(node.value):
                values = [operand.value for operand in operands]
                step = _Step(primitive, values, params, index if several else None, origin)
                if not any(node.value is value for value in values):
                    self._steps[id(node.value)] = step, node.value

    def _origin(self, primitive: Primitive, frame: FrameType | None) -> Origin:
        while frame is not None and frame.f_code is not call.__code__:
            node = frame.f_locals.get("node") if frame.f_code in _WALKS else None
            if node is not None:
                name = node.primitive.name if node.primitive else primitive.name
                origin = self._origins.get(node.serial) or Origin(name, user_line())
                return replace(origin, stage=_WALKS[frame.f_code] or origin.stage)
            frame = frame.f_back
        return Origin(primitive.name, user_line())

    def blame(self, value: Any) -> Origin:
        wanted, user = np.isnan(value), None
        while id(value) in self._steps:
            step = self._steps[id(value)][0]
            culprit = _culprit(step, wanted)
            if culprit is None:
                return replace(step.origin, detail=_operands_at(step, wanted))
            (value, wanted), user = culprit, step.origin
        if user is None:
            return Origin("an argument, a constant or a PyLayer", user_line())
        return replace(user, detail=", which got it from an argument, a constant or a PyLayer")


def _still_nan(step: _Step, kept: dict[int, Any], wanted: Any) -> bool:
    """Whether a wanted entry is NaN when the operands' NaNs, but the `kept` ones, are ones."""
    values = [
        np.where(np.isnan(value) & ~kept.get(position, np.False_), value.dtype.type(1), value)
        if _has_nan(value)
        else value
        for position, value in enumerate(step.values)
    ]
    try:
        result = step.primitive.kernel(*values, **step.params)
    except np.linalg.LinAlgError:
        return False
    return bool(
        (np.isnan(result if step.position is None else result[step.position]) & wanted).any()
    )


def _culprit(step: _Step, wanted: Any) -> tuple[Any, Any] | None:
    """An operand, and one NaN in it, that the wanted entries inherit. Others were not selected."""
    for position, value in enumerate(step.values):
        suspects = np.flatnonzero(np.isnan(value)) if _has_nan(value) else ()

        def chosen(places: Any, value: Any = value) -> Any:
            mask = np.zeros(value.size, bool)
            mask[places] = True
            return mask.reshape(value.shape)

        if len(suspects) and _still_nan(step, {position: chosen(suspects)}, wanted):
            if _still_nan(step, {}, wanted):
                return None
            while len(suspects) > 1:
                first, second = np.array_split(suspects, 2)
                suspects = first if _still_nan(step, {position: chosen(first)}, wanted) else second
            return value, chosen(suspects)
    return None


def _operands_at(step: _Step, wanted: Any) -> str:
    """For an elementwise operation, the numbers that gave the NaN."""
    if not step.primitive.lanes or step.origin.stage != "value":
        return ""
    entries = [np.broadcast_to(value, wanted.shape)[wanted].flat[0] for value in step.values]
    return f"({', '.join(map(str, entries))})"


def find_nan(func: Function, /, *args: Any, **kwargs: Any) -> Origin | None:
    """Where the first NaN in the result of `func(*args, **kwargs)` arose, or None if it has none.

    `func` may be a derivative, or call `grad` or `backward` itself, and runs uncompiled. A NaN that
    was not selected, and so does not reach the result, is ignored.
    """
    function, log = accept(func, "find_nan"), _Log()

    def as_tensor(leaf: Any) -> Any:
        is_floats = (
            isinstance(leaf, float | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind == "f"
        )
        return Tensor(leaf) if is_floats else leaf

    args, kwargs = trees.map_leaves(as_tensor, (args, kwargs))
    with np.errstate(all="ignore"):
        with watching(log):
            leaves = trees.flatten(call(function, *args, **kwargs))[0]
            values = [x.node.value if isinstance(x, Tensor) else np.asarray(x) for x in leaves]
        return next((log.blame(value) for value in values if _has_nan(value)), None)
