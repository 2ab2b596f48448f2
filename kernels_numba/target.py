"""The processor that Numba compiles for, which need not be the one that this process runs on.

A name, a list of features and Numba's settings all bear on it, and one feature implies others. So
LLVM is asked to compile a probe, and its instructions are the answer.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from kernels_numba import internals

_PROBE = """
declare double @llvm.fma.f64(double, double, double)
define double @probe(ptr %vector, double %a, double %b, double %c) {
  %loaded = load <8 x double>, ptr %vector
  %squared = fmul <8 x double> %loaded, %loaded
  store <8 x double> %squared, ptr %vector
  %fused = call double @llvm.fma.f64(double %a, double %b, double %c)
  ret double %fused
}
"""


def machine() -> Any:
    """A new LLVM target machine, with the options of Numba's own."""
    from llvmlite import binding

    triple, name, features = internals.processor()
    target = binding.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(name, features, 3, relocation, "jitdefault", jit=True)


@functools.cache
def _assembly(processor: tuple[str, str, str]) -> str:
    from llvmlite import binding

    module = binding.parse_assembly(_PROBE)
    module.triple = processor[0]
    return machine().emit_assembly(module)


def vector_bytes() -> int:
    """The size of a SIMD register. It is 64 only with AVX-512."""
    assembly = _assembly(internals.processor())
    return 64 if "%zmm" in assembly else 32 if "%ymm" in assembly else 16


def has_fused_multiply_add() -> bool:
    """Without the instruction, LLVM calls the C library's `fma`."""
    return not re.search(r"(?<![A-Za-z0-9])fma\b", _assembly(internals.processor()))
