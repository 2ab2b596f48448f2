"""A run as a JSON file."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .case import OURS, UsageError

VERSION = 1


@dataclass
class Run:
    measures: str
    """Either speed or memory."""
    date: str
    command: list[str]
    hardware: dict[str, Any]
    software: dict[str, str]
    complete: bool = False
    notes: list[str] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Baseline:
    path: Path
    hardware: dict[str, Any]
    seconds: dict[tuple[str, str, int], float]
    """Ours, by workload, dtype and batch."""


def check_writable(flag: str, path: Path) -> None:
    try:
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise UsageError(
            f"{flag} cannot write {path} ({error.strerror}); name a file in a folder that exists"
        ) from None


def save(run: Run, path: Path) -> None:
    text = json.dumps({"version": VERSION, **asdict(run)}, indent=2) + "\n"
    path = path.resolve()
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        path.write_text(text)
        return
    draft = path.with_name(f".autodiff-perf-{os.getpid()}")
    try:
        draft.write_text(text)
        draft.replace(path)  # so an interruption leaves a whole file
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Baseline:
    def refusal(reason: str, advice: str = "pass a file that --json wrote") -> UsageError:
        return UsageError(f"--compare cannot use {path}: {reason}; {advice}")

    try:
        run = json.loads(path.read_bytes())  # from bytes, it knows UTF-16 and byte order marks
    except OSError as error:
        raise refusal(str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not JSON ({error})") from None
    version: Any = run.get("version") if isinstance(run, dict) else None
    if type(version) not in (int, float) or version < 1:
        raise refusal('it has no "version" number')
    if version > VERSION:
        raise refusal(f"it has version {version}, and we read {VERSION}", "upgrade numba-autodiff")
    if run.get("measures") == "memory":
        raise refusal("it holds memory, not times", "save a run without --memory")
    if not isinstance(run.get("results"), list) or not isinstance(run.get("hardware"), dict):
        raise refusal('it lacks "results" or "hardware"')
    seconds = {}
    for number, result in enumerate(run["results"], 1):
        try:
            if result.get("failure"):
                continue
            key = result["workload"], result["dtype"], result["batch"]
            seconds[key] = time = result["best"][OURS]["steady_seconds"]
        except KeyError as error:
            raise refusal(f"result {number} has no {error}") from None
        except (AttributeError, TypeError):
            raise refusal(f"result {number} does not have the form of one") from None
        numbers = {"batch": key[2], "steady_seconds": time}
        for name, value in numbers.items():
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise refusal(f"result {number} has {name} {value!r}, not a positive number")
    return Baseline(path, run["hardware"], seconds)
