"""Clocks. Every contender is treated alike."""

from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter, sleep
from typing import Any, TypeVar

Key = TypeVar("Key")

ROUNDS = 7
_FEWEST_ROUNDS = 3
_ENOUGH_SECONDS = 0.6
_TURN_SECONDS = 0.03
_PAUSE_SECONDS = 0.02
_READING_SECONDS = 2e-4
"""Quicker calls are repeated between two readings, or the clock's own cost would count."""


def time_once(call: Callable[[], Any]) -> tuple[Any, float]:
    started = perf_counter()
    result = call()
    return result, perf_counter() - started


def time_trial(call: Callable[[], Any]) -> float:
    """A quick look: the least of a few calls, which a hiccup cannot raise."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 10 and sum(seconds) < _TURN_SECONDS):
        seconds.append(time_once(call)[1])
    return min(seconds)


def time_steady(calls: Mapping[Key, Callable[[], Any]]) -> dict[Key, float]:
    """Seconds per call: the median over rounds of the median within a turn.

    Contenders take turns, so that a change in the machine's load falls on all of them.
    """
    turns: dict[Key, list[float]] = {key: [] for key in calls}
    for done in range(ROUNDS):
        for key, call in calls.items():
            if done < _FEWEST_ROUNDS or done * median(turns[key]) < _ENOUGH_SECONDS:
                turns[key].append(_time_turn(call))
    return {key: median(seconds) for key, seconds in turns.items()}


def _time_turn(call: Callable[[], Any]) -> float:
    sleep(_PAUSE_SECONDS)  # the last contender's threads spin for a while before they sleep
    # One call wakes this one's threads and refills the caches, which is nothing to a slow one.
    if (waking := time_once(call)[1]) > 5 * _TURN_SECONDS:
        return waking
    seconds: list[float] = []
    repeats, deadline = 1, perf_counter() + _TURN_SECONDS
    while not seconds or perf_counter() < deadline:
        started = perf_counter()
        for _ in range(repeats):
            call()
        elapsed = perf_counter() - started
        seconds.append(elapsed / repeats)
        if elapsed < _READING_SECONDS:
            repeats *= 2
    return median(seconds)
