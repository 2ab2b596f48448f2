"""The user's own per-sample function, `file.py:function`, as a case."""

import inspect
import math
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .batched import BatchedDerivative
from .case import BUILT_IN, Contender, Inputs, SkippedError, UsageError, explain
from .workloads import Workload

DEFAULT_BATCH = 20_000
DEFAULT_RANGE = (0.1, 1.0)


@cache
def _run_file(path: Path) -> dict[str, Any]:
    sys.path.insert(0, str(path.resolve().parent))  # as for a script, which imports its neighbours
    try:
        return runpy.run_path(str(path), run_name="autodiff_perf_workload")
    except SystemExit:
        raise UsageError(
            f"{path} exited when it was imported; put its script under `if __name__ == '__main__':`"
        ) from None
    except Exception as error:
        raise UsageError(f"importing {path} raised {explain(error)}") from None


@cache
def _load(path: Path, name: str) -> tuple[Callable[..., Any], bool]:
    """The function, and whether it takes `xp`."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    names = _run_file(path)
    if not callable(function := names.get(name)):
        found = ", ".join(name for name, value in names.items() if inspect.isfunction(value))
        raise UsageError(f"{path} has no function named {name!r}; it has {found or 'none'}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin
        return function, False
    for arguments in (["x"], ["xp", "x"]):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return function, len(arguments) == 2
    raise UsageError(f"{name} takes {signature}; it must take (x), or (xp, x) to run on peers too")


def _call(path: Path, name: str, xp: Any, x: Any) -> Any:
    function, takes_xp = _load(path, name)
    return function(xp, x) if takes_xp else function(x)


class UserCase(BatchedDerivative):
    """It holds its function by file and name, so that it pickles."""

    def __init__(
        self, path: Path, name: str, task: str, shape: tuple[int, ...], low: float, high: float
    ) -> None:
        function = partial(_call, path, name)
        function.__name__ = f"{path.name}:{name}"  # type: ignore[attr-defined]
        super().__init__(Workload(function, task, math.prod(shape), DEFAULT_BATCH))
        self.shape, self.bounds, self.step = shape, (low, high), self.step * (high - low)
        _, self.takes_xp = _load(path, name)

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(*self.bounds, (batch, *self.shape)),)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if not self.takes_xp and library not in BUILT_IN:
            raise SkippedError("write the function as f(xp, x), with xp in place of np")
        return super().contenders(library, dtype)


def make_case(
    text: str,
    derivative: str | None,
    shape: tuple[int, ...] | None,
    bounds: Sequence[float] | None,
    dtypes: Sequence[str],
) -> UserCase:
    """Raise `UsageError` unless the function gives finite numbers on plain samples."""
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"got {text!r}; name a function of your own as file.py:function")
    _load(path := Path(file).expanduser(), name)  # a mistake there is the first to mend
    if shape is None:
        raise UsageError(f"{text} needs the shape of one sample, as in --shape 8 or --shape 3,3")
    low, high = bounds or DEFAULT_RANGE
    if not (low < high and np.isfinite(high - low)):
        raise UsageError(f"--range is {low:g} {high:g}; pass two finite numbers, the lower first")
    for dtype in dtypes:
        value = _try_out(UserCase(path, name, "jacobian", shape, low, high), dtype)
    if derivative == "gradient" and value.ndim:
        raise UsageError(
            f"{text} returns shape {value.shape}, but a gradient needs a scalar; "
            "pass --derivative jacobian"
        )
    task = derivative or ("jacobian" if value.ndim else "hessian")
    return UserCase(path, name, task, shape, low, high)


def _try_out(case: UserCase, dtype: str) -> np.ndarray:
    for x in case.inputs(32)[0].astype(dtype):
        try:
            with np.errstate(all="ignore"):
                value = case.function(np, dtype)(x)
        except Exception as error:
            raise UsageError(
                f"{case.name} raised {explain(error)}\non a sample of shape {x.shape}; see --shape"
            ) from None
        if not isinstance(value, np.ndarray | np.generic):
            raise UsageError(
                f"{case.name} returned a {type(value).__name__}; return one array or NumPy scalar"
            )
        if value.dtype != dtype:
            raise UsageError(
                f"{case.name} returned {value.dtype} for a {dtype} sample; give its constants the "
                "sample's dtype, as xp.asarray(constant) does"
            )
        if not np.isfinite(value).all():
            raise UsageError(f"{case.name} is not finite at {x}; pass a --range in its domain")
    return np.asarray(value)
