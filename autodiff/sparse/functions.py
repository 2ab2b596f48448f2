"""The public functions: trace once for each kind of arguments, then run what was compiled."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from autodiff.core import trees
from autodiff.core.caches import BoundedDict
from autodiff.core.errors import ComplexError
from autodiff.core.graph import reaches_live
from autodiff.core.node import Node, Scope
from autodiff.core.orders import orders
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
from autodiff.func.pickling import Portable
from autodiff.func.products import Argnums
from autodiff.numpy_api.convert import is_weak
from autodiff.primitives.identity import stand_in
from autodiff.sparse.arguments import SparseCall, used_as_index
from autodiff.sparsity.evaluation import Blocks, Matrix
from autodiff.sparsity.matrices import scipy_sparse
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.stand_ins import APART, Arrangement, Dependence, lending
from autodiff.transforms.matrices import gradients, join
from autodiff.transforms.path import Path

_MOST_REMEMBERED = 16


class _Trace(NamedTuple):
    variables: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    dependence: Dependence


class _SparseDerivative(Portable):
    def __init__(self, fun: Function, argnums: Argnums, second: bool) -> None:
        scipy_sparse()
        self._name = "sparse.hessian" if second else "sparse.jacobian"
        self.function, self._second = accept(fun, self._name), second
        self._numbers, self._several = positions(argnums, "argnums"), isinstance(argnums, Sequence)
        if not self._numbers:
            raise ValueError(f"{self._name} got empty argnums. Name at least one argument.")
        self._structural = BoundedDict(_MOST_REMEMBERED)
        self._matrices = BoundedDict(_MOST_REMEMBERED)
        named_after(fun, self)

    def __getstate__(self) -> dict[str, Any]:
        """The function travels, and each copy prepares for itself."""
        return vars(self) | {
            name: BoundedDict(_MOST_REMEMBERED) for name in ("_structural", "_matrices")
        }

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        matrix, values = self._matrix(args, kwargs)
        return self._nested(matrix(values))

    def pattern(self, /, *args: Any, **kwargs: Any) -> Any:
        """A fresh boolean `csr_array`, true at each entry that a call with these arguments stores.

        The entries are in the same order. Several `argnums` give tuples, as the call does.
        """
        return self._nested(self._matrix(args, kwargs)[0].pattern())

    def _matrix(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Matrix, list[Any]]:
        """The preparation for a call, and the values of its variables."""
        if state.depth:
            raise TypeError(
                f"{self._name} gives a SciPy matrix, which no transform can trace. Call it outside."
            )
        arguments = SparseCall(args, kwargs, resolve(self._numbers, len(args), "argnums"))
        kind = arguments.kind()
        fixed = self._structural.get(kind)
        if fixed is None:
            fixed = arguments.structural(functools.partial(self._may_vary_but, arguments))
        key = kind, arguments.identify(fixed), APART
        matrix, dependence = self._matrices.get(key) or self._prepare(arguments, fixed, key)
        if (arrangement := dependence.of(arguments.leaves)) != APART:
            key = *key[:2], arrangement
            matrix, _ = self._matrices.get(key) or self._prepare(arguments, fixed, key)
        return matrix, [x for at, x in arguments.arrays.items() if at not in fixed]

    def _trace(
        self, scope: Scope, arguments: SparseCall, fixed: Sequence[int], arrangement: Arrangement
    ) -> _Trace:
        orders.highest = 0
        arrays = {at: x for at, x in arguments.arrays.items() if at not in fixed}
        variables = [scope.input(x.shape, x.dtype) for x in arrays.values()]
        inputs = list(map(stand_in, variables[: len(self._numbers)]))
        nodes = zip(arrays, inputs + variables[len(inputs) :], strict=True)
        tensors = {at: wrap(node, is_weak(arguments.leaves[at])) for at, node in nodes}
        args, kwargs = arguments.joined(tensors)
        # A leaf that is not traced has a scalar in its place, which shares nothing.
        lent = [tensors.get(at, Tensor(0.0)) for at in range(len(arguments.leaves))]
        with lending(lent, arrangement) as dependence:
            outputs, nesting = result_nodes(call(self.function, *args, **kwargs), self._name)
        if any(trees.are_imaginary(nesting)):
            raise ComplexError
        return _Trace(variables, inputs, outputs, dependence)

    def _may_vary_but(self, arguments: SparseCall, fixed: Sequence[int]) -> bool:
        with Scope(self._name) as scope, setting(recording=True, compiling=True):
            try:
                variables, _, outputs, _ = self._trace(scope, arguments, fixed, APART)
            except Exception:  # a fault of the function's own comes again when all are fixed
                return False
            return not used_as_index(outputs, [x for x in variables if x.dtype.kind != "f"])

    def _prepare(
        self, arguments: SparseCall, fixed: list[int], key: Any
    ) -> tuple[Matrix, Dependence]:
        with Scope(self._name) as scope, setting(recording=True, compiling=True):
            variables, inputs, outputs, dependence = self._trace(scope, arguments, fixed, key[2])
            if not outputs or (self._second and [node.size for node in outputs] != [1]):
                raise TypeError(
                    f"{self._name} got a function returning shapes {[x.shape for x in outputs]}. "
                    "Return an array for a Jacobian, and one scalar for a Hessian."
                )
            vector = join(gradients(outputs[0], inputs) if self._second else outputs)
            matrix = Matrix(variables, Path([vector], inputs), symmetric=self._second)
        self._structural[key[0]] = fixed
        # As in jit, a captured tensor that is being trained is not frozen.
        if not reaches_live(outputs, scope.serial):
            self._matrices[key] = matrix, dependence
        return matrix, dependence

    def _nested(self, blocks: Blocks) -> Any:
        return blocks[0][0] if not self._several else blocks if self._second else blocks[0]


def jacobian(fun: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the Jacobian as a `csr_array` of shape (output size, input size).

    The pattern comes from the structure of `fun`, and is found at the first call with each
    combination of shapes and of index arguments. A tuple of `argnums` gives a tuple of matrices.
    The function's method `pattern` takes the same arguments, and gives the structure alone.
    """
    return _SparseDerivative(fun, argnums, second=False)


def hessian(fun: Function, argnums: Argnums = 0) -> Function:
    """Like `jacobian`, for the gradient of a scalar function. The matrix is exactly symmetric."""
    return _SparseDerivative(fun, argnums, second=True)
