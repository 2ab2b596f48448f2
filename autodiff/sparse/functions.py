"""The public functions: trace once for each kind of arguments, then run the compiled products."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler import compile_graph
from autodiff.core import trees
from autodiff.core.graph import Graph, reaches_live
from autodiff.core.node import Node, Scope, Spec, constant
from autodiff.core.state import setting, state
from autodiff.func.boundary import (
    Function,
    accept,
    call,
    named_after,
    positions,
    resolve,
    result_nodes,
)
from autodiff.func.products import Argnums
from autodiff.numpy_api.convert import clean_array, is_weak
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import reshape
from autodiff.sparse.compression import Sweep, compress, compress_symmetric
from autodiff.sparse.matrices import scipy_sparse
from autodiff.sparse.pattern import find_pattern
from autodiff.tensor import wrap
from autodiff.transforms.batching import map_graph
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.matrices import gradients, join
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.absence import ABSENT

_MOST_REMEMBERED = 16
_ENTRIES_AT_ONCE = 1 << 16
"""Products are taken in groups of about this many entries, which stay in the cache."""


def _linear_map(path: Path, forward: bool) -> Graph:
    """The product with the Jacobian or its transpose, from one flat vector to another."""
    sources, targets = (path.inputs, path.outputs)[:: 1 if forward else -1]
    bounds = itertools.pairwise([0, *itertools.accumulate(node.size for node in sources)])
    with Scope("a sparse derivative") as scope:
        seed = scope.input((sum(node.size for node in sources),), join(sources).dtype)
        seeds = [
            cast(reshape(take_range(seed, 0, *part), node.shape), node.dtype)
            for node, part in zip(sources, bounds, strict=True)
        ]
        found = (push_forward if forward else pull_back)(path, seeds)
        return Graph([seed], [join(list(map(settle, found, targets)))])


class _Matrix:
    """The pattern of one derivative, and the compiled function that fills it."""

    def __init__(self, variables: Sequence[Node], path: Path, symmetric: bool) -> None:
        maps = {True: _linear_map(path, True)}
        pattern = find_pattern(maps[True])
        if symmetric:  # each of the two holds every true entry
            pattern = scipy_sparse().csr_array(pattern.multiply(pattern.T))
            pattern.sum_duplicates()
        self.pattern, self.dtype = pattern, maps[True].outputs[0].dtype
        self.widths = [node.size for node in path.inputs]
        self._groups = []
        for sweep in (compress_symmetric if symmetric else compress)(pattern):
            if sweep.forward not in maps:
                maps[False] = _linear_map(path, False)
            self._groups.append(self._compile(variables, maps[sweep.forward], sweep))

    def _compile(self, variables: Sequence[Node], linear: Graph, sweep: Sweep) -> Any:
        length, dtype = linear.outputs[0].size, linear.inputs[0].dtype
        most = max(1, _ENTRIES_AT_ONCE // max(self.pattern.shape))
        size = -(-sweep.count // -(-sweep.count // most))
        with Scope("a sparse derivative") as scope:
            first = scope.input((), np.dtype(np.int64))
            numbers = first + constant(np.arange(size).reshape(size, 1))
            seeds = where(constant(sweep.colours).equals(numbers), constant(dtype.type(1)), ABSENT)
            run = compile_graph(Graph([*variables, first], map_graph(linear, [seeds], size)))
        group, places = np.divmod(sweep.products, size)
        order = np.argsort(group, kind="stable")
        parts = np.split(order, np.cumsum(np.bincount(group))[:-1])
        whole = len(parts) == 1 and sweep.entries.size == self.pattern.nnz
        reads = [
            (
                np.int64(at * size),
                None if whole else sweep.entries[x],
                places[x] * length + sweep.positions[x],
            )
            for at, x in enumerate(parts)
        ]
        return run, reads

    def __call__(self, values: Sequence[Any]) -> Any:
        data = np.empty(self.pattern.nnz, self.dtype)
        for run, reads in self._groups:
            for first, entries, places in reads:
                found = run(*values, first)[0].ravel().take(places)
                if entries is None:
                    data = found.astype(self.dtype, copy=False)
                else:
                    data[entries] = found
        structure = self.pattern.indices.copy(), self.pattern.indptr.copy()
        return scipy_sparse().csr_array((data, *structure), self.pattern.shape)


def _identify(leaf: Any) -> Any:
    """Integers and whatever is not a number can shape the pattern, so they count by value."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype, hashlib.sha256(leaf.tobytes()).digest()
    if scipy_sparse().issparse(leaf):
        entries = leaf.tocoo()
        return leaf.shape, *map(_identify, (entries.row, entries.col, entries.data))
    try:
        hash(leaf)
    except TypeError:
        raise TypeError(
            f"A sparse derivative cannot tell whether a {type(leaf).__name__} has changed. Pass "
            "arrays, numbers or hashable objects, or capture it in the function."
        ) from None
    return type(leaf), leaf


class _SparseDerivative:
    def __init__(self, name: str, fun: Function, argnums: Argnums) -> None:
        scipy_sparse()
        self._name, self.function = name, accept(fun, name)
        self._numbers, self._several = positions(argnums, "argnums"), isinstance(argnums, Sequence)
        self._matrices: dict[Any, _Matrix] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.depth:
            raise TypeError(
                f"{self._name} gives a SciPy matrix, which no transform can trace. Call it outside."
            )
        chosen = resolve(self._numbers, len(args), "argnums")
        primals = [_floats(args[at]) for at in chosen]
        others, nesting = trees.flatten(
            ([None if at in chosen else x for at, x in enumerate(args)], kwargs)
        )
        traced = {at: clean_array(x) for at, x in enumerate(others) if _is_float(x)}
        values = [*primals, *traced.values()]
        weak = [is_weak(x) for x in (*(args[at] for at in chosen), *(others[at] for at in traced))]
        fixed = [None if at in traced else _identify(x) for at, x in enumerate(others)]
        key = (nesting, *((x.shape, x.dtype) for x in values), *weak, *fixed)
        matrix = self._matrices.get(key)
        if matrix is None:
            with Scope(self._name) as scope, setting(recording=True, compiling=True):
                variables = [scope.input(*Spec(x.shape, x.dtype)) for x in values]
                inputs = list(map(stand_in, variables[: len(chosen)]))
                tensors = list(map(wrap, inputs + variables[len(chosen) :], weak))
                replaced = dict(zip(traced, tensors[len(chosen) :], strict=True))
                given, named = trees.unflatten(
                    nesting, (replaced.get(*x) for x in enumerate(others))
                )
                for at, tensor in zip(chosen, tensors, strict=False):
                    given[at] = tensor
                outputs = self._outputs(call(self.function, *given, **named), inputs)
                matrix = _Matrix(variables, Path(outputs, inputs), self._name.endswith("hessian"))
            # As in jit, a captured tensor that is being trained is not frozen.
            if not reaches_live(outputs, scope.serial):
                self._matrices = dict([*self._matrices.items(), (key, matrix)][-_MOST_REMEMBERED:])
        return self._blocks(matrix(values), matrix.widths)

    def _outputs(self, result: Any, inputs: Sequence[Node]) -> list[Node]:
        outputs = result_nodes(result, self._name)[0]
        if self._name.endswith("jacobian") and outputs:
            return [join(outputs)]
        if [node.size for node in outputs] != [1]:
            raise TypeError(
                f"{self._name} got a function that returns shapes {[x.shape for x in outputs]}. "
                "Return an array for a Jacobian, and one scalar for a Hessian."
            )
        return [join(gradients(outputs[0], inputs))]

    def _blocks(self, matrix: Any, widths: Sequence[int]) -> Any:
        if not self._several:
            return matrix
        parts = [slice(*x) for x in itertools.pairwise([0, *itertools.accumulate(widths)])]
        if self._name.endswith("jacobian"):
            return tuple(matrix[:, columns] for columns in parts)
        return tuple(tuple(matrix[rows, columns] for columns in parts) for rows in parts)


def _is_float(leaf: Any) -> bool:
    is_array = (
        hasattr(leaf, "__array__") and getattr(getattr(leaf, "dtype", None), "kind", "f") in "fc"
    )
    return is_array or isinstance(leaf, float)


def _floats(x: Any) -> np.ndarray:
    array = clean_array(x)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def jacobian(fun: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the Jacobian as a `csr_array` of shape (output size, input size).

    The pattern comes from the structure of `fun`, and is found at the first call with each
    combination of shapes and of integer arguments. A tuple of `argnums` gives a tuple of matrices.
    """
    return named_after(fun, _SparseDerivative("sparse.jacobian", fun, argnums))


def hessian(fun: Function, argnums: Argnums = 0) -> Function:
    """Like `jacobian`, for the gradient of a scalar function. The matrix is exactly symmetric."""
    return named_after(fun, _SparseDerivative("sparse.hessian", fun, argnums))
