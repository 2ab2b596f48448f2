"""Check and time one case, on our library and on its peers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import kernels

from . import timing
from .case import BUILT_IN, OURS, Case, Contender, Inputs, cast, explain
from .checks import WrongResultError, check_agreement
from .writing import writer

_FAR_SLOWER = 1.7
"""A mode whose trial takes this many times its library's best is not timed further."""

_WRITING = ("", "writing")


@dataclass(frozen=True)
class Timing:
    mode: str
    first_seconds: float
    steady_seconds: float


@dataclass
class Speed:
    """Its fields are those of a result in the JSON file."""

    workload: str
    task: str
    dtype: str
    batch: int
    in_mean: bool
    peers: list[str] = field(default_factory=list)
    """The libraries that were asked to do the job."""
    best: dict[str, Timing] = field(default_factory=dict)
    """Each library's fastest mode. Empty after a failure: a wrong result earns no time."""
    skipped: dict[str, str] = field(default_factory=dict)
    write_seconds: float | None = None
    failure: str | None = None
    operations: float | None = None
    """How many vector instructions one of our calls runs, as the compiler counts them."""

    @property
    def seconds(self) -> float:
        return self.best[OURS].steady_seconds

    def ratios(self) -> dict[str, float]:
        """Each peer's time over ours. Above 1, we are the faster."""
        timed = [peer for peer in self.peers if peer in self.best]
        return {peer: self.best[peer].steady_seconds / self.seconds for peer in timed}


def measure_speed(
    case: Case, dtype: str, batches: Iterable[int], peers: Sequence[str]
) -> Iterator[Speed]:
    """A result for each batch. The batches share their compiled functions, as a user's would."""
    kernels.clear()  # or a case could find its kernel compiled by an earlier one
    fields: dict[str, list[Contender] | Exception] = {}
    for library in (*BUILT_IN, *peers):
        try:
            fields[library] = case.contenders(library, dtype)
        except Exception as error:
            fields[library] = error
    rivals = [library for library, modes in fields.items() if modes and library != OURS]
    for batch in batches:
        speed = Speed(case.name, case.task, dtype, batch, case.in_mean, rivals)
        try:
            _measure(case, fields, speed)
        except WrongResultError as error:
            speed.failure = f"wrong result: {error}"
        except Exception as error:  # the other cases can still be measured
            speed.failure = explain(error)
        yield speed


def _measure(case: Case, fields: dict[str, list[Contender] | Exception], speed: Speed) -> None:
    inputs = cast(case.inputs(speed.batch), speed.dtype)
    if isinstance(modes := fields[OURS], Exception):
        raise modes
    (contender,) = modes
    call = contender.bind(inputs)
    result, seconds = timing.time_once(call)
    case.check(inputs, contender.collect(result))
    # The calls that are timed take another path than the first, which compiles.
    ours = contender.collect(call())
    if not np.array_equal(ours, contender.collect(result)):
        case.check(inputs, ours)
    speed.operations = contender.operations(inputs)
    entries = {(OURS, contender.mode): (call, seconds)}
    for peer in speed.peers:
        entries |= _enter(peer, fields[peer], inputs, ours, speed.skipped)

    calls = {key: call for key, (call, _) in entries.items()}
    if case.resizable and len(ours) == speed.batch:
        calls[_WRITING] = writer(ours.nbytes)
    del ours, result
    steady = timing.time_steady(calls)
    speed.write_seconds = steady.pop(_WRITING, None)
    for key in sorted(steady, key=steady.__getitem__):
        speed.best.setdefault(key[0], Timing(key[1], entries[key][1], steady[key]))


def _enter(
    peer: str,
    modes: list[Contender] | Exception,
    inputs: Inputs,
    ours: np.ndarray,
    skipped: dict[str, str],
) -> dict[tuple[str, str], tuple[Callable[[], Any], float]]:
    """The call and first time of each mode that runs, agrees, and might be the peer's best."""
    if isinstance(modes, Exception):
        skipped[peer] = explain(modes)
        return {}
    entries, errors = {}, []
    for contender in modes:
        try:
            call = contender.bind(inputs)
            result, seconds = timing.time_once(call)
        except Exception as error:
            errors.append(error)
            continue
        if contender.check:
            contender.check(inputs, contender.collect(result))
        else:
            check_agreement(ours, contender.collect(result), f"{peer}'s {contender.mode}")
        entries[peer, contender.mode] = call, seconds
    if not entries:
        skipped[peer] = explain(errors[0])
    if len(entries) < 2:
        return entries
    trials = {key: timing.time_trial(call) for key, (call, _) in entries.items()}
    limit = _FAR_SLOWER * min(trials.values())
    return {key: entry for key, entry in entries.items() if trials[key] <= limit}
