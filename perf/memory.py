"""Peak resident memory of one case, in a process that has run nothing else."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial

from . import machine
from .case import OURS, Case, cast, explain
from .checks import WrongResultError

DEFAULT_BATCH = 1_000_000

# Enough to start the threads, and too few to leave freed memory that the large call could reuse.
_WARM_UP_BATCH = 2_000


@dataclass(frozen=True)
class MemoryUse:
    workload: str
    task: str
    dtype: str
    batch: int
    data_bytes: int = 0
    """Input plus output."""
    peak_bytes: int = 0
    """Over the baseline: what was resident after the warm-up."""
    failure: str | None = None


def measure_memory(case: Case, batch: int, threads: int, dtype: str = "float64") -> MemoryUse:
    use = partial(MemoryUse, case.name, case.task, dtype, batch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return use(*process.submit(_measure_here, case, batch, threads, dtype).result())
        except (BrokenProcessPool, MemoryError):
            return use(failure="crashed or out of memory; try a smaller --batch")
        except WrongResultError as error:
            return use(failure=f"wrong result: {error}")
        except Exception as error:
            return use(failure=explain(error))


def _measure_here(case: Case, batch: int, threads: int, dtype: str) -> tuple[int, int]:
    """The bytes of the data, and of the peak over the baseline."""
    machine.limit_threads(threads)
    machine.start_compiler()  # which a small eager call would not
    (contender,) = case.contenders(OURS, dtype)
    if case.resizable:  # a call at full size would leave its temporaries in the baseline
        contender.bind(cast(case.inputs(min(batch, _WARM_UP_BATCH)), dtype))()
    baseline, _ = machine.resident_bytes()
    inputs = cast(case.inputs(batch), dtype)
    machine.forget_peak()  # of making the inputs
    result = contender.collect(contender.bind(inputs)())
    _, peak = machine.resident_bytes()
    case.check(inputs, result)
    return sum(array.nbytes for array in (*inputs, result)), peak - baseline
