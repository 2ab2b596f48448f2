"""Clocks. Every contender is treated alike."""

from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter, sleep
from typing import Any, TypeVar

Key = TypeVar("Key")

ROUNDS = 7
_TURN_SECONDS = 0.04
_PAUSE_SECONDS = 0.02


def time_once(call: Callable[[], Any]) -> tuple[Any, float]:
    started = perf_counter()
    result = call()
    return result, perf_counter() - started


def time_steady(calls: Mapping[Key, Callable[[], Any]]) -> dict[Key, float]:
    """Seconds per call: the median over rounds of the median within a turn.

    Contenders take turns, so that a change in the machine's load falls on all of them.
    """
    turns: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(ROUNDS):
        for key, call in calls.items():
            turns[key].append(_time_turn(call))
    return {key: median(seconds) for key, seconds in turns.items()}


def _time_turn(call: Callable[[], Any]) -> float:
    sleep(_PAUSE_SECONDS)  # the last contender's threads spin for a while before they sleep
    call()  # wakes this one's threads and refills the caches
    seconds: list[float] = []
    deadline = perf_counter() + _TURN_SECONDS
    while not seconds or perf_counter() < deadline:
        seconds.append(time_once(call)[1])
    return median(seconds)
