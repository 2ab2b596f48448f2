"""A compiled `vmap` over Dask arrays: one lazy task for each chunk of the batch."""

from __future__ import annotations

import copy
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.arrays import clean_array
from autodiff.core.node import Spec
from autodiff.core.state import state
from autodiff.func.boundary import Function
from autodiff.func.mapping import Mapped, outermost_map
from autodiff.func.snapshots import Snapshot
from autodiff.func.splitting import Split
from autodiff.tensor import Tensor
from kernels_numba import pool

_BATCH = "batch"


def is_dask_array(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("dask.array"), "Array", ()))


class _Task:
    """Calls the function with a chunk at each of the split's places, and the rest whole."""

    def __init__(self, function: Function, split: Split) -> None:
        self.function, self.split = function, split.with_others(_kept)

    def call(self, function: Function, chunks: Iterable[Any]) -> Any:
        split = self.split.with_others(lambda x: x.get() if isinstance(x, _Static) else x)
        args, kwargs = split.joined(chunks)
        return function(*args, **kwargs)

    def __call__(self, *chunks: Any) -> tuple[Any, ...]:
        # Dask already runs a task on each core that it has been given.
        with pool.one_thread():
            return tuple(trees.flatten(self.call(self.function, chunks))[0])


def _kept(leaf: Any) -> Any:
    """Safe from edits between now and the computation."""
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    return leaf if np.isscalar(leaf) or hasattr(leaf, "__array__") else _Static(leaf)


class _Static:
    """A static object: itself while it is unchanged, and else a copy from when it was passed."""

    def __init__(self, thing: Any) -> None:
        self._snapshot = Snapshot(thing)
        try:
            self._copy = copy.deepcopy(thing)
        except TypeError:  # it holds a lock or a file
            self._copy = None

    def get(self) -> Any:
        if self._snapshot.is_current:
            return self._snapshot.value
        if self._copy is None:
            raise RuntimeError(
                f"A static {type(self._snapshot.value).__name__} has changed since it was passed "
                "with a Dask array, and cannot be copied. Call .compute() before changing it."
            )
        return self._copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _Static, (self.get(),)


def map_chunks(
    compiled: Any, foresee: Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """`compiled`, which is `jit(vmap(f))`, applied lazily. `foresee` gives its results' specs."""
    import dask.array

    mapped = _require_map(compiled.function, trees.flatten_arguments((tuple(args), kwargs))[0])
    leaves, structure = mapped.flatten(tuple(args), kwargs)
    given = mapped.given_axes(structure)
    lazy = [at for at, leaf in enumerate(leaves) if given[at] is not None or is_dask_array(leaf)]
    arrays = [leaves[at] if is_dask_array(leaves[at]) else clean_array(leaves[at]) for at in lazy]
    axes = _batch_axes(mapped, [given[at] for at in lazy], arrays)
    task = _Task(compiled, Split(leaves, structure, lazy))
    # An empty batch shows the results' shapes, and any error, now and not on a worker.
    specs, nesting = task.call(foresee, map(_without_samples, arrays, axes))
    out_axes = trees.match(nesting, mapped.out_axes, "out_axes", prefix=True)
    if None in out_axes:
        raise ValueError("With a Dask array, every result needs an axis in out_axes.")
    operands = []
    for position, (array, axis) in enumerate(zip(_aligned(arrays, axes), axes, strict=True)):
        operands += [array, _index(f"input {position}", array.ndim, axis)]
    packed = dask.array.blockwise(
        task, [_BATCH], *operands, align_arrays=False, concatenate=True, meta=np.empty(0, object)
    )
    pairs = enumerate(zip(specs, out_axes, strict=True))
    return trees.unflatten(nesting, [_unpack(packed, at, *pair) for at, pair in pairs])


def _require_map(function: Function, leaves: Sequence[Any]) -> Mapped:
    mapped = outermost_map(function)
    if mapped is None or state.depth or any(isinstance(leaf, Tensor) for leaf in leaves):
        raise TypeError(
            "A Dask array is mapped chunk by chunk, which needs jit(vmap(f)) outside every other "
            "transform, and no tensors among the arguments. Write that, or call .compute() on the "
            "array first."
        )
    if mapped.size is not None:
        raise ValueError("A Dask array gives each chunk its own size. Leave out axis_size.")
    return mapped


def _batch_axes(mapped: Mapped, given: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """The mapped axis of each array, or None. A length that Dask does not know yet is NaN."""
    shapes = [array.shape for array in arrays]
    unknown = [shape for shape in shapes if any(map(math.isnan, shape))]
    axes, _ = mapped.input_axes(given, [(0,) * len(x) for x in shapes] if unknown else shapes)
    if not unknown:
        return axes
    counts = {
        (x.numblocks[axis] if math.isnan(x.shape[axis]) else None)
        for x, axis in zip(arrays, axes, strict=True)
        if axis is not None
    }
    sample_lengths = (
        n
        for shape, axis in zip(shapes, axes, strict=True)
        for at, n in enumerate(shape)
        if at != axis
    )
    if len(counts) > 1 or any(map(math.isnan, sample_lengths)):
        raise ValueError(
            f"Dask does not know all of the shapes {shapes}. Only the batch's length may be "
            "unknown, and then in every mapped array, with equal chunks. Call "
            ".compute_chunk_sizes() first."
        )
    return axes


def _without_samples(array: Any, axis: int | None) -> np.ndarray:
    return np.zeros([0 if at == axis else n for at, n in enumerate(array.shape)], array.dtype)


def _aligned(arrays: Sequence[Any], axes: Sequence[Any]) -> list[Any]:
    """Dask arrays whose batch is cut wherever any of them was, so that no chunk grows."""
    import dask.array

    pairs = list(zip(arrays, axes, strict=True))
    cuts = [x.chunks[axis] for x, axis in pairs if axis is not None and is_dask_array(x)]
    arrays = [x if is_dask_array(x) else dask.array.from_array(x.copy(), -1) for x in arrays]
    if not cuts or math.isnan(sum(cuts[0])):
        return arrays
    ends = np.unique(np.concatenate([[0], *map(np.cumsum, cuts)]))
    chunks = tuple(np.diff(ends).tolist()) or (0,)
    return [
        x if axis is None else x.rechunk({axis: chunks})
        for x, axis in zip(arrays, axes, strict=True)
    ]


def _index(name: str, rank: int, axis: int | None) -> list[str]:
    return [_BATCH if at == axis else f"{name}, axis {at}" for at in range(rank)]


def _unpack(packed: Any, position: int, spec: Spec, axis: int) -> Any:
    """One of the results that each chunk of `packed` holds."""
    import dask.array

    rank = len(spec.shape)
    index = _index("result", rank, axis % rank)
    lengths = {name: n for name, n in zip(index, spec.shape, strict=True) if name != _BATCH}
    meta = np.empty((0,) * rank, spec.dtype)
    return dask.array.blockwise(
        operator.getitem, index, packed, [_BATCH], position, None, new_axes=lengths, meta=meta
    )
