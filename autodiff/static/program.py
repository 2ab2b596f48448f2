"""A program, the variables that are fed to it, and which program is being built."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autodiff.core.arrays import clean_dtype
from autodiff.core.caches import BoundedDict
from autodiff.core.errors import user_line
from autodiff.core.graph import history
from autodiff.core.listing import listing
from autodiff.core.node import Node, Scope, Spec
from autodiff.core.state import ThreadState
from autodiff.primitives.attributes import as_shape
from autodiff.tensor import Tensor


class Variable(Tensor):
    """A named input of a program. `source` is the node that is fed, even after assignments."""

    __slots__ = ("name", "source")

    def __init__(self, name: str, source: Node, node: Node | None = None) -> None:
        self._node, self._link, self.weak = source if node is None else node, None, False
        self.name, self.source = name, source


class Program(Scope):
    """Operations on variables that have no values until an `Executor` feeds them."""

    def __init__(self) -> None:
        super().__init__("a static program")
        self.variables: dict[str, Variable] = {}
        self.seeds: set[Node] = set()
        """The inputs that are ones unless they are fed."""
        self.plans = BoundedDict()
        """By the nodes that are fetched: the variables that they need, and their kernel."""
        self._listed: set[Node] = set()

    def __enter__(self) -> Program:
        raise TypeError("Write `with program_guard(program):` instead of `with program:`.")

    def __str__(self) -> str:
        nodes = history(self._listed, lambda node: node.scope is self)
        names = {variable.source: name for name, variable in self.variables.items()}
        return listing(nodes, names, self.seeds)

    def adopt(self, node: Node) -> None:
        self._listed.add(node)

    def forget(self, nodes: Iterable[Node]) -> None:
        """List these nodes only where another operation uses them."""
        self._listed.difference_update(nodes)

    def join(self, older: Scope) -> None:
        if isinstance(older, Program):
            raise RuntimeError(
                f"{user_line()}: these variables belong to different programs. Declare them all "
                "under one program_guard."
            )

    def supply(self, node: Node, purpose: str, remedy: str) -> Any:
        return super().supply(node, purpose, f"{remedy} Executor().run gives a variable's value.")

    def named(self, name: str) -> Variable:
        if name not in self.variables:
            raise ValueError(
                f"The program has no variable named {name!r}. Its names are {list(self.variables)}."
            )
        return self.variables[name]

    def declare(self, name: str, spec: Spec, live: bool = False) -> Variable:
        if name in self.variables:
            raise ValueError(
                f"The program has a variable named {name!r} already. Choose another name, or "
                "start afresh under `with program_guard(Program()):`."
            )
        variable = self.variables[name] = Variable(name, self.input(*spec, live))
        self.adopt(variable.source)
        return variable

    def declare_seed(self, stem: str, spec: Spec) -> Variable:
        """A live variable with a free name like `stem`, which is ones unless it is fed."""
        names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
        seed = self.declare(next(name for name in names if name not in self.variables), spec, True)
        self.seeds.add(seed.source)
        return seed


class _Building(ThreadState):
    guarded: Program | None = None

    def __init__(self) -> None:
        self.default = Program()


_current = _Building()


def current_program() -> Program:
    return _current.guarded or _current.default


def owner(arguments: Iterable[Any], caller: str) -> Program:
    """The program to which derivatives of the tensors among `arguments` are appended."""
    scopes = {each.node.scope for each in arguments if isinstance(each, Tensor)}
    programs = {scope for scope in scopes if isinstance(scope, Program)}
    if _current.guarded is not None:
        programs.add(_current.guarded)
    if len(programs) > 1:
        raise RuntimeError(
            f"{caller} got a variable of another program. Build, and differentiate, under one "
            "program_guard."
        )
    return programs.pop() if programs else _current.default


def require_program(program: Any, caller: str) -> None:
    if not isinstance(program, Program):
        raise TypeError(f"{caller} takes a Program(), but got {type(program).__name__}.")


@contextmanager
def program_guard(
    main_program: Program, startup_program: Program | None = None
) -> Iterator[Program]:
    """Make `data` declare its variables in `main_program`, in this thread.

    Nothing needs initialising, so a `startup_program` stays empty, and running it does nothing.
    """
    require_program(main_program, "program_guard")
    if startup_program is not None:
        require_program(startup_program, "program_guard")
    with _current.setting(guarded=main_program):
        yield main_program


def data(name: str, shape: Sequence[int], dtype: Any = np.float64) -> Variable:
    """An input of the current program. Set `.stop_gradient = False` to differentiate by it."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}. Write data('x', shape, dtype).")
    if not name:
        raise ValueError("name is empty. Give the variable a name to feed it by.")
    if isinstance(shape, list | tuple) and any(length in (None, -1) for length in shape):
        raise ValueError(
            f"{name!r} has shape {tuple(shape)}, but static shapes are fully known. Give every "
            "length, or use autodiff.func.jit, which takes shapes from its arguments."
        )
    return current_program().declare(name, Spec(as_shape(shape), clean_dtype(dtype)))
