"""Dr.Jit's LLVM back end at its best: a frozen function, with one array for each entry."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from autodiff import get_num_threads

from .case import Contender, SkippedError
from .scalars import on_scalars


def load() -> ModuleType:
    import drjit

    if not drjit.has_backend(drjit.JitBackend.LLVM):
        raise SkippedError(
            "it found no libLLVM; install LLVM, or name the library in DRJIT_LIBLLVM_PATH"
        )
    drjit.set_thread_count(get_num_threads())
    return drjit


def contenders(
    function: Callable[[Any], Any], shape: tuple[int, ...], dtype: str
) -> list[Contender]:
    """For the Jacobian at each sample. Its arrays are neither split nor joined on the clock."""
    drjit, result_shapes, batches = load(), [], []
    array = getattr(importlib.import_module("drjit.llvm.ad"), dtype.capitalize())
    keep_graph = drjit.ADFlag.ClearVertices

    def jacobian(columns: list[Any], forward: bool) -> list[Any]:
        inputs = [array(x) for x in columns]
        drjit.enable_grad(inputs)
        results, result_shape = on_scalars(function, inputs, shape, drjit)
        result_shapes.append(result_shape)
        # A pass clears the derivative of an input, and of a result that another is computed from.
        # Times 1, each result is a vertex of its own, at no cost in the kernel.
        outputs, found = [array(y) * 1 for y in results], []
        for start in inputs if forward else outputs:
            if drjit.grad_enabled(start):
                (drjit.forward if forward else drjit.backward)(start, keep_graph)
            found.append([drjit.grad(end) for end in (outputs if forward else inputs)])
            drjit.clear_grad([inputs, outputs])
        return [x for row in (zip(*found, strict=True) if forward else found) for x in row]

    def place(samples: np.ndarray) -> list[Any]:
        batches.append(len(samples))
        return [array(np.ascontiguousarray(x)) for x in samples.reshape(len(samples), -1).T]

    def collect(entries: list[Any]) -> np.ndarray:
        # A constant has one entry, or as many as the batch had when the function was frozen.
        columns = [np.resize(x.numpy(), batches[-1]) for x in entries]
        return np.stack(columns, -1).reshape(-1, *result_shapes[0], *shape)

    def contender(mode: str) -> Contender:
        frozen = drjit.freeze(lambda columns: jacobian(columns, mode == "forward"))

        def call(columns: list[Any]) -> list[Any]:
            try:
                entries = frozen(columns)
            except RuntimeError as error:  # whose own message says only "see above"
                raise error.__cause__ or error from None
            drjit.sync_thread()
            return entries

        return Contender(mode, call, place, collect)

    return [contender("forward"), contender("reverse")]
