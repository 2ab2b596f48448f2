"""CasADi at its best: scalar expressions, merged, as C that loops over the batch, threaded."""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np

from autodiff import get_num_threads

from .case import Contender, SkippedError
from .checks import stored_entries
from .scalars import on_scalars

MOST_INSTRUCTIONS = 10_000
"""A C compiler's time grows faster than the program, and reaches minutes at twice this."""

_WORTH_COMPILING = 1.1
"""Times the instructions of the shortest mode."""

_LOOP = """
void run(const casadi_real* x, casadi_real* y, long long batch, int threads) {{
  #pragma omp parallel for num_threads(threads) if(batch > 64)
  for (long long row = 0; row < batch; row++) {{
    const casadi_real* arg[1] = {{x + row * {inputs}}};
    casadi_real* res[1] = {{y + row * {outputs}}};
    casadi_real w[{work} + 1];
    sample(arg, res, 0, w, 0);
  }}
}}
"""


def load() -> ModuleType:
    import casadi

    if not shutil.which(_compiler()[0]):
        raise SkippedError(
            f"there is no C compiler named {_compiler()[0]!r}; install one, or name it in CC"
        )
    return casadi


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def contenders(
    function: Callable[[Any], Any], shape: tuple[int, ...], order: int, dtype: str
) -> list[Contender]:
    casadi = load()
    x = casadi.SX.sym("x", int(np.prod(shape)))
    results, result_shape = on_scalars(function, casadi.vertsplit(x), shape, casadi)
    y = casadi.cse(casadi.SX(casadi.vertcat(*results)))
    _refuse_if_large(casadi.n_nodes(y))
    modes = ["forward", "reverse"] if order == 1 else ["symmetric", "fwd(fwd)", "fwd(rev)"]
    derive = partial(_derive, casadi, x, y)
    by_size = {derive(mode).n_instructions(): mode for mode in reversed(modes)}
    _refuse_if_large(min(by_size))
    return [
        Contender(mode, _batched(partial(derive, mode), result_shape + shape * order, dtype))
        for size, mode in by_size.items()
        if size <= _WORTH_COMPILING * min(by_size)
    ]


def _refuse_if_large(instructions: int) -> None:
    if instructions > MOST_INSTRUCTIONS:
        raise SkippedError(
            f"its program has over {MOST_INSTRUCTIONS:,} instructions, too many to compile quickly"
        )


def _derive(casadi: Any, x: Any, y: Any, mode: str) -> Any:
    def jacobian(y: Any, forward: bool) -> Any:
        return casadi.jacobian(y, x, {"allow_forward": forward, "allow_reverse": not forward})

    def hessian(y: Any) -> Any:
        if mode == "symmetric":
            return casadi.hessian(y, x)[0]
        full = jacobian(casadi.cse(jacobian(y, mode == "fwd(fwd)").T), True)
        return casadi.triu2symm(casadi.triu(full))

    if mode in ("forward", "reverse"):
        result = jacobian(y, mode == "forward").T  # CasADi stores columns, and NumPy rows
    else:
        result = casadi.horzcat(*map(hessian, casadi.vertsplit(y)))
    return casadi.Function("sample", [x], [casadi.densify(result)], {"cse": True})


def _batched(derive: Callable[[], Any], shape: tuple[int, ...], dtype: str) -> Callable[..., Any]:
    threads = get_num_threads()
    build = cache(lambda: _compile(derive(), dtype, threads))  # so the first call pays

    def call(x: np.ndarray) -> np.ndarray:
        result = np.empty((len(x), *shape), dtype)
        build()(x.ctypes.data, result.ctypes.data, len(x), threads)
        return result

    return call


def _compile(sample: Any, dtype: str, threads: int) -> Any:
    single = dtype == "float32"
    code = load().CodeGenerator("sample", {"casadi_real": "float" if single else "double"})
    code.add(sample)
    loop = _LOOP.format(inputs=sample.nnz_in(0), outputs=sample.nnz_out(0), work=sample.sz_w())
    # tgmath.h picks sinf for a float. Static functions can be inlined into the loop.
    source = f"#include <tgmath.h>\n#define CASADI_SYMBOL_EXPORT static\n{code.dump()}{loop}"
    flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
    flags += ["-fsingle-precision-constant"] * single + ["-fopenmp"] * (threads > 1)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "sample.c").write_text(source)
        command = [*_compiler(), *flags, "sample.c", "-o", "sample.so", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().partition("\n")[0]
            raise SkippedError(
                f"the C compiler failed ({reason}); if it lacks OpenMP, pass --threads 1"
            )
        run = ctypes.CDLL(str(Path(folder, "sample.so"))).run
    run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_longlong, ctypes.c_int]
    run.restype = None
    return run


def sparse_contender(mode: str, derive: Callable[[], Any]) -> Contender:
    """`derive` gives a function from a vector to a sparse matrix, for CasADi's virtual machine."""
    casadi = load()

    @cache
    def prepare() -> Any:
        function = derive()
        return function.sparsity_out(0), *function.buffer()

    def run(x: np.ndarray) -> Any:
        """Through a buffer, which spares it the conversion to and from its own matrices."""
        sparsity, buffer, evaluate = prepare()
        data = np.empty(sparsity.nnz())
        buffer.set_arg(0, x.data)
        buffer.set_res(0, data.data)
        evaluate()
        return sparsity, data

    def collect(result: Any) -> np.ndarray:
        return stored_entries(casadi.DM(result[0], casadi.DM(result[1])).sparse())

    return Contender(mode, run, collect=collect)
