"""Check and time one case, on our library and on its peers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from . import timing
from .case import OURS, OURS_PER_SAMPLE, Case
from .checks import WrongResultError, check_agreement


@dataclass(frozen=True)
class Timing:
    mode: str
    first_seconds: float
    steady_seconds: float


@dataclass(frozen=True)
class Speed:
    case: Case
    batch: int
    peers: tuple[str, ...]
    """Those that can do the job."""
    best: dict[str, Timing] = field(default_factory=dict)
    """Each library's fastest mode. Empty after a failure: a wrong result earns no time."""
    failure: str | None = None

    def ratio(self, peer: str) -> float:
        """Above 1, we are the faster."""
        return self.best[peer].steady_seconds / self.best[OURS].steady_seconds


def measure_speed(case: Case, batch: int, peers: Iterable[str]) -> Speed:
    inputs = case.inputs(batch)
    calls = {
        (library, contender.mode): contender.bind(inputs)
        for library in (OURS, OURS_PER_SAMPLE, *peers)
        for contender in case.contenders(library)
    }
    rivals = tuple(dict.fromkeys(library for library, _ in calls if library != OURS))
    first = {}
    try:
        for (library, mode), call in calls.items():
            result, first[library, mode] = timing.time_once(call)
            if library == OURS:
                case.check(inputs, np.asarray(result))
                # The calls that are timed take another path than the first, which compiles.
                ours = np.asarray(call())
                case.check(inputs, ours)
            else:
                check_agreement(ours, np.asarray(result), f"{library}'s {mode}")
    except WrongResultError as error:
        return Speed(case, batch, rivals, failure=f"wrong result: {error}")
    del ours, result

    steady = timing.time_steady(calls)
    best: dict[str, Timing] = {}
    for library, mode in sorted(steady, key=steady.__getitem__):
        best.setdefault(library, Timing(mode, first[library, mode], steady[library, mode]))
    return Speed(case, batch, rivals, best)
