"""One run of the benchmark: measure the chosen cases, print the report, give the exit status."""

import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from . import batched, eager, machine, memory, report, spellings, whole_batch
from .case import Case
from .peers import find_peers
from .speed import Speed, measure_speed

_LISTED: list[Case] = [*batched.CASES, *eager.CASES, *whole_batch.CASES, *spellings.CASES]
CASES = {case.name: case for case in _LISTED}


def run_speed(cases: Sequence[Case], batch: int | None, threads: int) -> int:
    peers, notes = find_peers()
    if "JAX" in peers and threads < machine.count_cores():
        notes.append("This system cannot pin a process to cores, so JAX used all of them.")
    _print_setting(threads, peers)
    results = [measure_speed(case, _batch_for(case, batch), peers) for case in _announce(cases)]
    print(report.speed_tables(results), *notes, sep="\n")
    return _conclude(results)


def run_memory(cases: Sequence[Case], batch: int | None, threads: int) -> int:
    _print_setting(threads, {})
    batch = batch or memory.DEFAULT_BATCH
    results = [
        memory.measure_memory(case, _batch_for(case, batch), threads) for case in _announce(cases)
    ]
    print(report.memory_table(results))
    return _conclude(results)


def _batch_for(case: Case, asked: int | None) -> int:
    return asked if asked and case.resizable else case.default_batch


def _print_setting(threads: int, peers: dict[str, str]) -> None:
    versions = {"Numba": version("numba"), "NumPy": version("numpy"), **peers}
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    print(f"{machine.processor_name()}; threads: {threads}; float64; {software}\n", flush=True)


def _announce(cases: Sequence[Case]) -> Iterator[Case]:
    """Show on a terminal which case is running, on a line that is erased afterwards."""
    for number, case in enumerate(cases, 1):
        if sys.stderr.isatty():
            print(f"[{number}/{len(cases)}] {case.name}", end="", file=sys.stderr, flush=True)
        yield case
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def _conclude(results: Sequence[Speed | memory.Memory]) -> int:
    failed = [result for result in results if result.failure]
    for result in failed:
        print(f"{result.case.name}: {result.failure}", file=sys.stderr)
    if not failed:
        print("Every result was checked and is right.")
    return 1 if failed else 0
