"""`find_nan`: log every operation, then follow a result's NaN back to where it first arose."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.control.own_rules import WITH_RULES
from autodiff.control.scan import scan_p
from autodiff.control.steps import Steps
from autodiff.core import trees
from autodiff.core.errors import TraceError, user_line
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive, watching
from autodiff.func.boundary import Function, accept, call
from autodiff.func.plain_calls import is_floating
from autodiff.func.splitting import Split
from autodiff.primitives.slicing import concat, take_region
from autodiff.primitives.structure import insert_axis
from autodiff.tensor import Tensor
from autodiff.transforms.forward import walk_forward
from autodiff.transforms.high_orders import walk_shared
from autodiff.transforms.reverse import walk_back

# Each of these functions holds, in `node`, the operation on whose behalf it applies others.
_WALKS = {
    walk_back.__code__: "reverse derivative",
    walk_forward.__code__: "forward derivative",
    walk_shared.__code__: "forward derivative",
    Graph.interpret.__code__: None,
    reapply.__code__: None,
}
_OUTSIDE = "an argument, a constant or code that ran on plain arrays"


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


class _Operation(NamedTuple):
    primitive: Primitive
    values: Sequence[Any]
    params: dict[str, Any]
    position: int | None
    """Which result, of a primitive with several."""
    origin: Origin


def _has_nan(value: Any) -> bool:
    return value is not None and value.dtype.kind == "f" and bool(np.isnan(value).any())


def _unrolled(values: Sequence[Any], body: Graph, steps: Steps) -> list[Node]:
    """A loop's results once more, by operations that are logged one by one."""
    carries, sequences, shared = steps.split(list(map(constant, values)))
    order, rows = slice(None, None, -1 if steps.reverse else 1), []
    while steps.length is None and carries[0].value:
        carries = body(*carries, *shared)
    for index in range(steps.length or 0)[order]:
        entries = [take_region(x, (index, *[None] * (x.ndim - 1))) for x in sequences]
        results = body(*carries, *entries, *shared)
        carries = results[: steps.carries]
        rows.append([insert_axis(y, 0) for y in results[steps.carries :]])
    return [*carries, *map(concat, zip(*rows[order], strict=True))]


class _Log:
    """The watcher that is told of every operation, and keeps those whose result has a NaN."""

    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._steps: dict[int, tuple[_Operation, Any]] = {}
        """By the identity of each value that holds a NaN, which is kept so that it stays unique."""
        self._given: dict[int, Any] = {}
        """The operands of the user's own operations that hold a NaN, unlike a rule's constants."""

    def __call__(self, primitive: Primitive, operands: Sequence[Node], params: Any) -> Any:
        result = primitive(*operands, **params)
        origin = self._origin(primitive, params, sys._getframe(1))
        several = isinstance(result, list)
        nodes, values = result if several else [result], [x.value for x in operands]
        if origin.stage == "value":
            self._given.update((id(value), value) for value in values if _has_nan(value))
        failed = primitive is scan_p and any(_has_nan(node.value) for node in nodes)
        with watching(self):
            unrolled = _unrolled(values, **params) if failed else None
        for index, node in enumerate(nodes):
            self._origins[node.serial] = origin
            if several and node.operands:
                self._origins[node.operands[0].serial] = origin
            if not _has_nan(node.value) or id(node.value) in self._steps:
                continue
            step = _Operation(primitive, values, params, index if several else None, origin)
            if unrolled and id(unrolled[index].value) in self._steps:
                step = self._steps[id(unrolled[index].value)][0]
            elif primitive in WITH_RULES:
                step = step._replace(values=values[: -len(nodes)])
            elif any(node.value is value for value in values):
                continue
            self._steps[id(node.value)] = step, node.value
        return result

    def _origin(self, primitive: Primitive, params: Any, frame: FrameType | None) -> Origin:
        while frame is not None and frame.f_code is not call.__code__:
            node = frame.f_locals.get("node") if frame.f_code in _WALKS else None
            if node is not None:
                name = node.primitive.name if node.primitive else primitive.name
                origin = self._origins.get(node.serial) or Origin(name, user_line())
                return replace(origin, stage=_WALKS[frame.f_code] or origin.stage)
            frame = frame.f_back
        function = params.get("rule") or params.get("function")
        return Origin(repr(function) if function else primitive.name, user_line())

    def blame(self, value: Any) -> Origin:
        """Follow a NaN in `value` back through the log, to the operation that first made it."""
        wanted, user = np.isnan(value), None
        while id(value) in self._steps:
            step = self._steps[id(value)][0]
            culprit = _culprit(step, wanted)
            if culprit is None:
                return replace(step.origin, detail=_operands_at(step, wanted))
            (value, wanted), user = culprit, step.origin
        if user is None:
            return Origin(_OUTSIDE, user_line())
        if id(value) not in self._given:
            return user
        return replace(user, detail=f", which got it from {_OUTSIDE}")


def _still_nan(step: _Operation, kept: dict[int, Any], wanted: Any) -> bool:
    """Whether a `wanted` entry is still NaN once the operands' NaNs, but the `kept`, become 1."""
    if step.primitive in WITH_RULES:  # its function cannot run again, so any NaN is suspect
        return bool(kept)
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


def _culprit(step: _Operation, wanted: Any) -> tuple[Any, Any] | None:
    """The operand from which the wanted entries get their NaN, and a mask of that one entry.

    None if the operation made the NaN itself.
    """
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


def _operands_at(step: _Operation, wanted: Any) -> str:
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

    split = Split.where(*trees.flatten_arguments((args, kwargs)), is_floating)
    args, kwargs = split.joined(map(Tensor, split.taken))
    with np.errstate(all="ignore"):
        with watching(log):
            leaves = trees.flatten(call(function, *args, **kwargs))[0]
            values = [x.node.value if isinstance(x, Tensor) else np.asarray(x) for x in leaves]
        if any(value is None for value in values):
            raise TraceError(
                f"{user_line()}: find_nan needs values, which are unknown inside vmap, jit, scan "
                "and static programs. Call it outside, as in find_nan(vmap(f), x)."
            )
        return next((log.blame(value) for value in values if _has_nan(value)), None)
