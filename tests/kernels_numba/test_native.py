import subprocess
import sys

IN_A_CYCLE = """
import gc
from kernels_numba import native, target
from kernels_numba.lanes import INT64

for _ in range(20):
    cycle = [native.optimise(native.new_module(lambda *_: INT64(1)), target.machine())]
    cycle.append(cycle)
    del cycle
    gc.collect()
"""


def test_a_module_in_a_cycle_is_freed_before_its_context():
    """The traceback of a Ctrl-C during compiling makes such a cycle."""
    assert subprocess.run([sys.executable, "-c", IN_A_CYCLE]).returncode == 0
