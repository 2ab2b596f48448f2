"""Running a program: check the feed, compile what the fetches need, and keep the plan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import compile_graph
from autodiff.core.arrays import clean_array
from autodiff.core.graph import Graph, history
from autodiff.core.node import Node
from autodiff.core.orders import orders
from autodiff.numpy_api.convert import as_node
from autodiff.static.program import Program, Variable, current_program, require_program
from autodiff.tensor import Tensor


class Executor:
    """Runs programs through the compiler. The only `place` is the CPU."""

    def __init__(self, place: str | None = None) -> None:
        if place is not None and not (isinstance(place, str) and place.lower() == "cpu"):
            raise ValueError(f"place is {place!r}, but programs run on the CPU. Write Executor().")

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[Any, Any] | None = None,
        fetch_list: Any = None,
    ) -> list[Any]:
        """A fresh array for each entry of `fetch_list`, or None for None.

        `feed` maps variables, or their names, to values. It may leave out those that no fetch
        needs. Without a `program`, the current one runs.
        """
        program = current_program() if program is None else program
        require_program(program, "Executor.run")
        values = _read_feed(program, {} if feed is None else feed)
        if not isinstance(fetch_list, list | tuple):
            fetch_list = [] if fetch_list is None else [fetch_list]
        fetches = [None if each is None else _fetched(program, each) for each in fetch_list]
        unknown = tuple(node for node in fetches if node is not None and node.scope is not None)
        computed = iter(_compute(program, unknown, values) if unknown else ())

        def value_of(node: Node) -> np.ndarray:
            return np.asarray(next(computed)) if node.scope else np.array(node.value, order="C")

        return [None if node is None else value_of(node) for node in fetches]


def _compute(program: Program, outputs: tuple[Node, ...], values: dict[Node, Any]) -> list[Any]:
    needed, plan = program.plans.get(outputs) or (_needed(program, outputs), None)
    missing = [x.name for x in needed if x.source not in values and x.source not in program.seeds]
    if missing:
        raise ValueError(f"The fetches need {missing}, which the feed lacks. Add a value for each.")
    inputs = [variable.source for variable in needed]
    if plan is None:
        orders.highest = 0
        plan = compile_graph(Graph(inputs, outputs))
        program.plans[outputs] = needed, plan
    return plan(*(values[x] if x in values else np.ones(x.shape, x.dtype) for x in inputs))


def _needed(program: Program, outputs: tuple[Node, ...]) -> list[Variable]:
    nodes = history(outputs, lambda node: node.scope is not None)
    for node in nodes:
        if node.scope is not None and node.scope is not program:
            node.scope.check_open()
            raise RuntimeError(
                f"A fetch belongs to {node.scope.name} other than the program being run. Pass "
                "the program under whose program_guard it was built."
            )
    reached = set(nodes)
    return [variable for variable in program.variables.values() if variable.source in reached]


def _fetched(program: Program, entry: Any) -> Node:
    if isinstance(entry, str):
        return program.named(entry).node
    if not isinstance(entry, Tensor | np.ndarray | np.generic | int | float):
        raise TypeError(
            f"fetch_list holds a {type(entry).__name__}. Give one flat list of variables, and "
            "index a Jacobian or Hessian first, as in J[:]."
        )
    return as_node(entry)


def _read_feed(program: Program, feed: Any) -> dict[Node, np.ndarray]:
    if not isinstance(feed, Mapping):
        raise TypeError(f"feed must be a dict, as in {{'x': array}}, not a {type(feed).__name__}.")
    values = {}
    for key, value in feed.items():
        variable = program.named(key) if isinstance(key, str) else key
        if not isinstance(variable, Variable):
            raise TypeError(
                f"The feed has the key {key!r}. Only what data, linearize or transpose declared "
                "can be fed: use such a variable, or its name."
            )
        if variable.source.scope is not program:
            raise RuntimeError(f"The feed holds {variable.name!r} of another program. Remove it.")
        if variable.source in values:
            raise ValueError(f"{variable.name!r} is fed twice. Use its name or itself, not both.")
        values[variable.source] = _fed_value(variable, value)
    return values


def _fed_value(variable: Variable, value: Any) -> np.ndarray:
    array, (shape, dtype) = clean_array(value), variable.source.spec
    if array.shape != shape:
        raise ValueError(
            f"{variable.name!r} has shape {shape}, but was fed shape {array.shape}. Reshape the "
            "value, or build a program for its shape."
        )
    # Python's numbers have no precision of their own to lose.
    if not np.can_cast(array.dtype, dtype, "safe" if hasattr(value, "dtype") else "same_kind"):
        raise ValueError(
            f"{variable.name!r} has dtype {dtype}, which cannot hold the {array.dtype} that was "
            f"fed. Convert the value with .astype('{dtype}')."
        )
    return array.astype(dtype, copy=False)
