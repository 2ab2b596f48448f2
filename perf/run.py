"""One run of the benchmark: measure the chosen cases, print the report, give the exit status."""

import platform
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from time import monotonic

from . import (
    batched,
    brusselator,
    callers,
    conduction,
    eager,
    hencky,
    loop_cases,
    machine,
    memory,
    mesh_hessian,
    numba_code,
    peak,
    peers,
    plot,
    programs,
    report,
    saved,
    spellings,
    startup,
    thin_film,
    user,
    whole_batch,
    whole_cases,
)
from .case import Case, UsageError
from .speed import Speed, measure_speed

GROUPS: dict[str, Sequence[Case]] = {
    "small": [case for case in batched.CASES if case.in_mean],
    "first": batched.FIRST,
    "networks": [*(case for case in batched.CASES if not case.in_mean), batched.WIDE_NETWORK],
    "programs": programs.CASES,
    "whole": whole_cases.CASES,
    "growth": whole_cases.GROWTH,
    "eager": eager.CASES,
    "lazy": whole_batch.CASES,
    "linalg": spellings.CASES,
    "hencky": hencky.CASES,
    "complex": thin_film.CASES,
    "numba": numba_code.CASES,
    "loops": loop_cases.LOOPS,
    "iterations": loop_cases.ITERATIONS,
    "sparse": [brusselator.CASE, mesh_hessian.CASE],
    "solve": [conduction.CASE],
    "to_numba": [callers.CASE],
    "startup": [startup.CASE],
}
CASES = {case.name: case for group in GROUPS.values() for case in group}
GROUPS["default"] = [*GROUPS["small"], *GROUPS["networks"], *GROUPS["programs"]]
GROUPS["all"] = list(CASES.values())


class Benchmark:
    """Making one checks all that can be checked before the run, and raises `UsageError`."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.dtypes = ["float64", "float32"] if options.dtype == "both" else [options.dtype]
        self.peers = _choose_peers(options.peers)
        self.cases = _choose_cases(options, self.dtypes)
        self.baseline = saved.load(options.compare) if options.compare else None
        if options.json:
            saved.check_writable("--json", options.json)
        if options.plot:
            plot.check_ready(options.plot)
            if options.json and options.json.resolve() == options.plot.resolve():
                raise UsageError(f"--json and --plot both name {options.plot}; give each a file")
        self.started = monotonic()

    def run(self, arguments: Sequence[str]) -> int:
        options = self.options
        run = self._start(arguments)
        print(report.setting(run), end="\n\n", flush=True)
        status = 0
        try:
            for result in self._measure(run):
                run.results.append(result)
                if getattr(result, "operations", None) and "peak" not in run.hardware:
                    run.hardware |= peak.measure()
                self._save(run)
            run.complete = True
        except KeyboardInterrupt:
            run.notes.append("The run was interrupted, so these results are only a part of it.")
            status = 130
        problems = self._save(run)
        if options.memory:
            print(report.memory_table(run.results), *run.notes, sep="\n")
        else:
            print(report.speed_report(run, self.baseline))
        failed = [result for result in run.results if result.failure]
        problems += [f"{result.workload}: {result.failure}" for result in failed]
        if not failed and run.results:
            print("Every result was checked and is right.")
        if options.plot and len(failed) < len(run.results):
            try:
                plot.draw(run).savefig(options.plot, dpi=130)
            except OSError as error:
                problems.append(f"--plot could not write {options.plot}: {error}")
        for problem in dict.fromkeys(problems):
            print(problem, file=sys.stderr)
        return 1 if problems else status

    def _start(self, arguments: Sequence[str]) -> saved.Run:
        run = saved.Run(
            "memory" if self.options.memory else "speed",
            datetime.now(UTC).isoformat(timespec="seconds"),
            ["autodiff-perf", *arguments],
            {**machine.describe(), "threads": self.options.threads},
            {"autodiff": _our_version(), "Python": platform.python_version()},
        )
        run.software |= {name: version(name) for name in ("Numba", "NumPy")}
        if not self.options.memory:
            self._announce("starting the libraries")
            machine.start_compiler()
            versions, run.notes = peers.find_peers(self.peers)
            run.software |= versions
            if "JAX" in versions and self.options.threads < machine.count_cores():
                run.notes.append("This system cannot pin a process, so JAX used every core.")
        return run

    def _measure(self, run: saved.Run) -> Iterator[Speed | memory.MemoryUse]:
        options = self.options
        rivals = [peer.name for peer in self.peers if peer.name in run.software]
        asked = list(dict.fromkeys(options.batch or [memory.DEFAULT_BATCH] * options.memory))
        jobs = [
            (case, dtype, asked if asked and case.resizable else [case.default_batch])
            for dtype in self.dtypes
            for case in self.cases
        ]
        number, total = 0, sum(len(batches) for _, _, batches in jobs)
        for case, dtype, batches in jobs:
            results: Iterator[Speed | memory.MemoryUse] = (
                (memory.measure_memory(case, batch, options.threads, dtype) for batch in batches)
                if options.memory
                else measure_speed(case, dtype, batches, rivals)
            )
            for batch in batches:
                number += 1
                self._announce(f"{number}/{total} {case.name}, {dtype}, batch {batch:,}")
                yield next(results)

    def _announce(self, text: str) -> None:
        print(f"[{monotonic() - self.started:3.0f} s] {text}", file=sys.stderr, flush=True)

    def _save(self, run: saved.Run) -> list[str]:
        """Write the JSON file. A failure is returned, so that the report is still printed."""
        try:
            if self.options.json and run.results:
                saved.save(run, self.options.json)
        except OSError as error:
            return [f"--json could not write {self.options.json}: {error}"]
        return []


def _our_version() -> str:
    try:
        return version("numba-autodiff")
    except PackageNotFoundError:
        return "(not installed)"


def _choose_peers(names: Sequence[str] | None) -> list[peers.Peer]:
    if names is None:
        return peers.PEERS
    if set(names) == {"none"}:
        return []
    known = {name: peer for peer in peers.PEERS for name in (peer.name.lower(), peer.requirement)}
    for name in names:
        if name not in known:
            choices = ", ".join(peer.requirement for peer in peers.PEERS)
            raise UsageError(f"no peer is named {name!r}; choose from {choices}, or none alone")
    return [peer for peer in peers.PEERS if peer in map(known.get, names)]


def _choose_cases(options: Namespace, dtypes: Sequence[str]) -> list[Case]:
    cases: list[Case] = []
    for name in dict.fromkeys(options.workloads or ["default"]):
        if name in CASES or name in GROUPS:
            cases += GROUPS.get(name) or [CASES[name]]
        elif ":" in name or name.endswith(".py"):
            case = user.make_case(name, options.derivative, options.shape, options.range, dtypes)
            if case.name in [each.name for each in cases]:
                raise UsageError(f"two workloads would be named {case.name}; rename a file")
            cases.append(case)
        else:
            raise UsageError(
                f"no workload is named {name!r}; choose from {', '.join(CASES)}; "
                f"or a group: {', '.join(GROUPS)}; or your own file.py:function"
            )
    if not any(isinstance(case, user.UserCase) for case in cases):
        for flag in ("derivative", "shape", "range"):
            if getattr(options, flag) is not None:
                raise UsageError(f"--{flag} describes your own function; name a file.py:function")
    if options.memory and startup.CASE in cases and "all" not in options.workloads:
        raise UsageError(f"{startup.CASE.name} measures only time; leave out --memory")
    cases = [case for case in cases if not options.memory or case is not startup.CASE]
    return list({case.name: case for case in cases}.values())
