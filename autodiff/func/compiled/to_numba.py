"""`jit(f).to_numba`: an `@njit` function that checks its arguments and runs a graph.

Its source is written afresh for the types that it is given, so an argument that is already what
the kernel reads costs one comparison of its shape.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import Inlined, compile_for_numba
from autodiff.core import trees
from autodiff.core.arrays import clean_array
from autodiff.core.graph import Graph
from autodiff.core.node import Node
from autodiff.core.user_code import parameters_of
from autodiff.func.boundary import Function
from autodiff.func.compiled.signatures import Signature
from kernels_numba import internals, jit

_STATIC_KINDS = (int, float, str, np.number, np.bool_)
_REAL = (int, float, np.integer, np.floating, np.bool_)


def make_dispatcher(
    function: Function,
    key: Signature,
    graph: Graph,
    nesting: trees.Structure,
    serves: Callable[[int, Any], bool],
) -> Any:
    """An `@njit` function with the parameters of `function`, which runs `graph`.

    `serves(place, value)` says whether `graph` is also right for another static argument.
    """
    parts = key.structure[2][0][2]
    parameters = _parameters(function, len(parts))
    names = [parameter.name for parameter in parameters]
    statics = {int(place): static.value for place, static in key.statics}
    for place, value in statics.items():
        if not all(isinstance(leaf, _STATIC_KINDS) for leaf in trees.flatten(value)[0]):
            raise TypeError(
                f"to_numba got {value!r} for the static argument {names[place]}, which Numba "
                "cannot compare. Bind it first, with a lambda or functools.partial."
            )
    for name, part in zip(names, parts, strict=True):
        _require_nesting(part, tuple, name, "Pass arrays, numbers and tuples of them.")
    _require_nesting(nesting, tuple | list, "the result", "Return a tuple.")
    inlined = compile_for_numba(graph)

    def specialise(given: Any) -> Function:
        source, nodes = _Source(graph), iter(graph.inputs)
        for place, (name, part, kind) in enumerate(zip(names, parts, given, strict=True)):
            if place in statics:
                path, also = f"given[{place}]", functools.partial(serves, place)
                source.check_static(path, name, kind, statics[place], also)
            else:
                source.read(f"given[{place}]", name, kind, part, nodes)
        return source.finish(inlined, nesting)

    unique = uuid.uuid4().hex  # so that no parameter hides one of these
    callees = {
        f"run_{unique}": jit.specialised(specialise),
        f"borrow_{unique}": internals.borrowing(),
    }
    lines = [f"return run_{unique}(borrow_{unique}({_tuple(names)}))"]
    derivative = _define("derivative", names, lines, callees)
    derivative.__defaults__ = tuple(x.default for x in parameters if x.default is not x.empty)
    # Once warm, Numba's dispatcher would drop a mask, and read swapped bytes as native ones.
    return internals.preparing(jit.compile_lazily(derivative), _clean)


def _serves_within(serves: Callable[[Any], bool], whole: Any, at: int, entry: Any) -> bool:
    return serves(trees.make_sequence(type(whole), [*whole[:at], entry, *whole[at + 1 :]]))


def _clean(x: Any) -> Any:
    if isinstance(x, tuple):
        leaves, structure = trees.flatten_arguments(x)
        return trees.unflatten(structure, map(_clean, leaves))
    x = trees.numbers_as_array(x)
    return clean_array(x) if hasattr(x, "__array__") and not isinstance(x, np.generic) else x


def _parameters(function: Function, count: int) -> list[inspect.Parameter]:
    """The first `count`, under made-up names where `*args` takes them."""
    named = [each for each in parameters_of(function) if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if len(named) >= count:
        return named[:count]
    names = [each.name for each in named] + [f"argument_{at}" for at in range(len(named), count)]
    return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]


def _require_nesting(structure: trees.Structure, allowed: Any, what: str, advice: str) -> None:
    if structure not in (None, trees.LEAF):
        if not issubclass(structure[0], allowed):
            raise TypeError(f"to_numba found a {structure[0].__name__} in {what}. {advice}")
        for part in structure[2]:
            _require_nesting(part, allowed, what, advice)


def _tuple(entries: Sequence[str]) -> str:
    return f"({''.join(f'{entry}, ' for entry in entries)})"


def _define(name: str, parameters: Sequence[str], lines: list[str], names: dict[str, Any]) -> Any:
    """A function in a module of its own, since equal names can share one symbol."""
    module = types.ModuleType(f"autodiff.generated_{uuid.uuid4().hex}")
    vars(module).update(names)
    sys.modules[module.__name__] = module
    exec("\n    ".join([f"def {name}({', '.join(parameters)}):", *lines]), vars(module))
    return getattr(module, name)


class _Source:
    """Writes the source of a function that checks `given`, the arguments, and runs the kernel.

    A `path` is an expression such as `given[0][1]`, a `label` is the user's name for that, and a
    `kind` is its Numba type.
    """

    def __init__(self, graph: Graph) -> None:
        import numba

        self._graph, self._types, self._from_dtype = graph, numba.types, numba.from_dtype
        self._names: dict[str, Any] = {"np": np}
        self._lines: list[str] = []
        self._operands: list[str] = []

    def _name(self, value: Any) -> str:
        self._names[name := f"constant{len(self._names)}"] = value
        return name

    def _assign(self, expression: str) -> str:
        name = f"local{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _raise_if(self, condition: str, error: type[Exception], message: str) -> None:
        self._lines.append(f"if {condition}: raise {self._name(error)}({message!r})")

    def _refuse(self, error: type[Exception], message: str) -> None:
        """Always raise, but by a test that Numba cannot fold, so that the result keeps a type."""
        self._raise_if("len(given)", error, message)

    def _empty(self, node: Node) -> str:
        return f"np.empty({node.shape}, {self._name(node.dtype.type)})"

    def _blank(self, node: Node) -> str:
        """Something of the type that the kernel reads, for the code after a refusal."""
        return self._empty(node) if node.shape else f"{self._name(node.dtype.type)}(0)"

    def check_static(
        self, path: str, label: str, kind: Any, value: Any, serves: Callable[[Any], bool]
    ) -> None:
        """Raise unless a static argument is `value`, or an equal number that `serves` too."""
        message = f"{label} is static, and must be {value!r}, as in the example given to to_numba."
        kinds, kind = self._types, self._types.unliteral(kind)
        numbers = kinds.Float | kinds.Integer | kinds.Boolean
        is_text = isinstance(value, str) and isinstance(kind, kinds.UnicodeType)
        if value is None:
            self._raise_if(f"{path} is not None", ValueError, message)
        elif isinstance(value, tuple) and isinstance(kind, kinds.BaseTuple):
            if len(kind) != len(value):
                return self._refuse(ValueError, message)
            for at, entry in enumerate(value):
                also = functools.partial(_serves_within, serves, value, at)
                self.check_static(f"{path}[{at}]", f"{label}[{at}]", kind[at], entry, also)
        elif isinstance(value, _REAL) and isinstance(kind, numbers):
            self._check_number(path, np.dtype(str(kind)), value, serves, message)
        elif is_text or isinstance(kind, kinds.EnumMember | kinds.Complex):
            self._raise_if(f"{path} != {self._name(value)}", ValueError, message)
        else:
            self._refuse(ValueError, message)

    def _check_number(
        self, path: str, dtype: np.dtype, value: Any, serves: Callable[[Any], bool], message: str
    ) -> None:
        example = np.asarray(value)
        with np.errstate(all="ignore"):
            given = example.astype(dtype)[()]
        if dtype != example.dtype and not serves(given.item() if dtype.itemsize == 8 else given):
            self._refuse(ValueError, message)
        differs = f"== {path}" if value != value else f"!= {self._name(value)}"
        self._raise_if(f"{path} {differs}", ValueError, message)
        if value == 0 and dtype.kind == "f" and not serves(-given.item()):
            self._raise_if(f"np.signbit({path}) != {np.signbit(given)}", ValueError, message)

    def read(
        self, path: str, label: str, kind: Any, structure: trees.Structure, nodes: Iterator[Node]
    ) -> None:
        if structure == trees.LEAF:
            self._operands.append(self._read_leaf(path, label, kind, next(nodes)))
        elif structure is None:
            self.check_static(path, label, kind, None, bool)
        elif isinstance(kind, self._types.BaseTuple) and len(kind) == len(structure[2]):
            for at, part in enumerate(structure[2]):
                self.read(f"{path}[{at}]", f"{label}[{at}]", kind[at], part, nodes)
        else:
            self._refuse(
                TypeError, f"{label} must be a tuple of {len(structure[2])}, but is {kind}."
            )
            self._operands += map(
                self._blank, itertools.islice(nodes, trees.count_leaves(structure))
            )

    def _read_leaf(self, path: str, label: str, kind: Any, node: Node) -> str:
        """Check an array or a number, and bring it to the one form that the kernel reads."""
        kinds, is_array = self._types, isinstance(kind, self._types.Array)
        element, rank = (kind.dtype, kind.ndim) if is_array else (kinds.unliteral(kind), 0)
        wrong_shape = f"{label} must have shape {node.shape}, as in the example given to to_numba."
        if not isinstance(element, kinds.Float | kinds.Integer | kinds.Boolean):
            self._refuse(TypeError, f"{label} must be a real array or number, but is {kind}.")
            return self._blank(node)
        if rank != node.ndim:
            self._refuse(ValueError, wrong_shape)
            return self._blank(node)
        if rank:
            self._raise_if(f"{path}.shape != {node.shape}", ValueError, wrong_shape)
        elif is_array:
            path += "[()]"
        if element == self._from_dtype(node.dtype):
            return f"np.ascontiguousarray({path})" if rank and kind.layout != "C" else path
        target = self._name(node.dtype.type)
        converted = self._assign(
            f"np.ascontiguousarray({path}).astype({target})" if rank else f"{target}({path})"
        )
        if node.dtype.kind != "f":
            message = (
                f"{label} holds a value that is no {node.dtype}, the dtype of its example. "
                "Give to_numba a float example."
            )
            changed = f"({converted} != {path})"
            self._raise_if(f"{changed}.any()" if rank else changed, TypeError, message)
        return converted

    def finish(self, inlined: Inlined, nesting: trees.Structure) -> Function:
        outputs, places = self._graph.outputs, itertools.count(1)
        arrays = {at: self._assign(self._empty(y)) for at, y in enumerate(outputs) if y.shape}
        operands = _tuple([*self._operands, *arrays.values()])
        found = self._assign(f"{self._name(inlined.body)}({operands})")
        for status, failure in inlined.failures.items():
            self._raise_if(f"{found}[0] == {status}", *failure)
        results = (arrays.get(at) or f"{found}[{next(places)}]" for at in range(len(outputs)))
        lines = [*self._lines, f"return {self._nest(nesting, results)}"]
        return _define("run", ["given"], lines, self._names)

    def _nest(self, structure: trees.Structure, leaves: Iterator[str]) -> str:
        if structure in (None, trees.LEAF):
            return next(leaves) if structure else "None"
        container, _, parts = structure
        maker = self._name(container) if hasattr(container, "_fields") else ""
        return maker + _tuple([self._nest(part, leaves) for part in parts])
