"""One case: a new process's time to its first result, beside that of merely starting Numba.

The first call finds the disk cache empty, and the steady calls find it filled.
"""

import atexit
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import autodiff

from . import checks
from .case import NUMBA, OURS, Case, Contender, Inputs
from .workloads import rosenbrock

_FRAME = """
import io, sys
import numpy as np
x = np.load(io.BytesIO(sys.stdin.buffer.read()))
{}
np.save(saved := io.BytesIO(), result)
sys.stdout.buffer.write(saved.getvalue())
"""
_PROGRAMS = {
    OURS: """
from autodiff.func import hessian, jit, vmap

def energy(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)

result = jit(vmap(hessian(energy)))(x)
""",
    NUMBA: """
import numba

@numba.njit(cache=True)
def fill(x, result):
    for row in range(x.shape[0]):
        for i in range(x.shape[1] - 1):
            result[row, i, i] += 1200 * x[row, i] * x[row, i] - 400 * x[row, i + 1] + 2
            result[row, i, i + 1] = result[row, i + 1, i] = -400 * x[row, i]
            result[row, i + 1, i + 1] = 200

fill(x, result := np.zeros((*x.shape, x.shape[1]), x.dtype))
""",
}


class SecondProcess(Case):
    name = "second_process"
    task = "hessian"
    default_batch = 100

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(-0.2, 0.2, (batch, 8)),)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library not in _PROGRAMS:
            return []
        folder = Path(tempfile.mkdtemp(prefix="autodiff-perf-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        script = folder / "program.py"
        script.write_text(_FRAME.format(_PROGRAMS[library]))
        search = [str(Path(autodiff.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "AUTODIFF_CACHE": str(folder / "cache"),
            "NUMBA_CACHE_DIR": str(folder / "numba_cache"),
            "PYTHONPATH": os.pathsep.join(filter(None, search)),
        }

        def run(x: np.ndarray) -> np.ndarray:
            np.save(saved := io.BytesIO(), x)
            command = [sys.executable, str(script)]
            output = subprocess.check_output(command, input=saved.getvalue(), env=environment)
            return np.load(io.BytesIO(output))

        return [Contender("cached", run)]

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        checks.check_batched_derivative(lambda x: rosenbrock(np, x), 2, inputs[0], result)


CASE = SecondProcess()
