"""What the operating system tells us and lets us set. Importing this starts no threads."""

import contextlib
import os
import platform
from pathlib import Path

CAN_PIN = hasattr(os, "sched_setaffinity")
STATUS = Path("/proc/self/status")


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if CAN_PIN else os.cpu_count() or 1


def limit_threads(count: int) -> None:
    """Call before importing NumPy or a peer, which size their pools by the cores they may use."""
    if CAN_PIN:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    import autodiff

    autodiff.set_num_threads(count)


def start_compiler() -> None:
    """Pay what a process pays once, whatever it compiles: Numba's start, and the thread pool's."""
    import numpy as np

    from autodiff.func import grad, jit, vmap

    compiled = jit(vmap(grad(lambda x: np.sum(np.sin(x)))))
    compiled(np.ones((50_000, 1)))


def describe() -> dict[str, object]:
    return {"processor": processor_name(), "cores": os.cpu_count(), "system": platform.platform()}


def processor_name() -> str:
    return _read_fields(Path("/proc/cpuinfo")).get("model name") or platform.machine()


def resident_bytes() -> tuple[int, int]:
    """Now, and at the peak. `getrusage` will not do: its peak starts at the parent's."""
    fields = _read_fields(STATUS)
    now, peak = (1024 * int(fields[name].split()[0]) for name in ("VmRSS", "VmHWM"))
    return now, peak


def forget_peak() -> None:
    with contextlib.suppress(OSError):
        STATUS.with_name("clear_refs").write_text("5")


def _read_fields(path: Path) -> dict[str, str]:
    lines = path.read_text().splitlines() if path.exists() else []
    pairs = (line.partition(":") for line in lines)
    return {name.strip(): value.strip() for name, _, value in pairs}
