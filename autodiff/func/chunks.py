"""A compiled `vmap` over Dask arrays: one lazy task for each chunk of the batch."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.func.mapping import Mapped
from autodiff.numpy_api.convert import clean_array
from autodiff.tensor import Tensor
from kernels_numba import pool


def is_dask_array(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("dask.array"), "Array", ()))


class _Task:
    """Calls the function with one chunk of each lazy argument."""

    def __init__(
        self, function: Callable[..., Any], leaves: list[Any], structure: Any, lazy: list[int]
    ) -> None:
        self.function, self.structure, self.lazy = function, structure, lazy
        self.leaves = [None if place in lazy else leaf for place, leaf in enumerate(leaves)]

    def nested(self, *chunks: Any) -> Any:
        given = dict(zip(self.lazy, chunks, strict=True))
        args, kwargs = trees.unflatten(
            self.structure, (given.get(*x) for x in enumerate(self.leaves))
        )
        # Dask already runs a task on each core that it has been given.
        with pool.one_thread():
            return self.function(*args, **kwargs)

    def __call__(self, *chunks: Any) -> tuple[Any, ...]:
        return tuple(trees.flatten(self.nested(*chunks))[0])


def map_chunks(function: Any, mapped: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`function`, which is `jit(mapped)`, applied lazily."""
    import dask.array

    leaves, structure = trees.flatten((tuple(args), kwargs))
    mapped = mapped if isinstance(mapped, Mapped) else getattr(mapped, "outermost", None)
    if mapped is None or any(isinstance(leaf, Tensor) for leaf in leaves):
        raise TypeError(
            "A Dask array is mapped chunk by chunk, which needs jit(vmap(f)) and no tensors among "
            "the arguments. Write that, or call .compute() on the array first."
        )
    given = mapped.given_axes(structure)
    lazy = [at for at, leaf in enumerate(leaves) if given[at] is not None or is_dask_array(leaf)]
    arrays = [
        x if is_dask_array(x) else clean_array(x).copy() for x in map(leaves.__getitem__, lazy)
    ]
    # A length that Dask does not know yet is NaN.
    shapes = [tuple(n if n == n else -1 for n in array.shape) for array in arrays]
    axes, _ = mapped.input_axes([given[at] for at in lazy], shapes)
    if any(
        -1 in (n for at, n in enumerate(s) if at != axis)
        for s, axis in zip(shapes, axes, strict=True)
    ):
        raise ValueError("A sample's shape must be known. Call .compute_chunk_sizes() first.")
    leaves = [
        leaf.copy() if isinstance(leaf, np.ndarray) and at not in lazy else leaf
        for at, leaf in enumerate(leaves)
    ]
    task = _Task(function, leaves, structure, lazy)
    # An empty batch shows the results' shapes, and any error, now and not on a worker.
    blanks = [
        np.zeros([0 if at == axis else n for at, n in enumerate(shape)], array.dtype)
        for array, shape, axis in zip(arrays, shapes, axes, strict=True)
    ]
    models, nesting = trees.flatten(task.nested(*blanks))
    out_axes = trees.match(nesting, mapped.out_axes, "out_axes", prefix=True)
    if None in out_axes:
        raise ValueError("With a Dask array, every result needs an axis in out_axes.")
    operands = []
    for position, (array, axis) in enumerate(zip(arrays, axes, strict=True)):
        array = array if is_dask_array(array) else dask.array.from_array(array, chunks=-1)
        operands += [
            array,
            ["batch" if at == axis else f"in {position} {at}" for at in range(array.ndim)],
        ]
    packed = dask.array.blockwise(
        task, ["batch"], *operands, concatenate=True, meta=np.empty(0, object)
    )
    results = []
    for position, (model, axis) in enumerate(zip(models, out_axes, strict=True)):
        index = ["batch" if at == axis % model.ndim else f"out {at}" for at in range(model.ndim)]
        lengths = {name: n for name, n in zip(index, model.shape, strict=True) if name != "batch"}
        meta = np.empty((0,) * model.ndim, model.dtype)
        arguments = (packed, ["batch"], position, None)
        results.append(
            dask.array.blockwise(operator.getitem, index, *arguments, new_axes=lengths, meta=meta)
        )
    return trees.unflatten(nesting, results)
