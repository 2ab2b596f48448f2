"""The disk cache: a folder of checksummed files, one for each key. Any failure is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import math
import os
import re
import stat
import sys
import time
from pathlib import Path

_PACKAGES = ("kernels_numba", "autodiff")
_IMPORTED_AT = time.time()
_DEFAULT_MEGABYTES = 256
_OURS = re.compile(r"[0-9a-f]{40}\.kernel(\.[0-9a-f]{16}\.part)?")
_CHECKSUM_BYTES = 32
_SPARE_SHARE = 1 / 64

_room: dict[tuple[Path, float], float] = {}
"""For a folder and its cap, the bytes that this process may write before it looks through it."""


def directory() -> Path | None:
    """Where the settings put the cache. None if it is off, or there is no home to put it in."""
    chosen = os.environ.get("AUTODIFF_CACHE", "").strip()
    if chosen.lower() in ("off", "0", "false", "no"):
        return None
    if chosen:
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        home = os.path.expanduser("~")
        if not (os.path.isabs(home) and os.path.isdir(home)):
            return None
        base = os.path.join(home, "Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(base, "numba-autodiff")


def _capacity() -> float:
    text = os.environ.get("AUTODIFF_CACHE_MEGABYTES", "").strip()
    try:
        megabytes = float(text or _DEFAULT_MEGABYTES)
    except ValueError:
        megabytes = math.nan
    if not megabytes >= 0:
        raise ValueError(
            f"AUTODIFF_CACHE_MEGABYTES is {text!r}. Set it to a number that is not negative, "
            f"such as {_DEFAULT_MEGABYTES}."
        )
    return megabytes * 1e6


@functools.cache
def _sources() -> bytes | None:
    """A digest of the library. None unless its files are the code that this process runs."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec is None or not (spec.origin or "").endswith(".py"):
            return None
        root = Path(str(spec.origin)).parent
        paths = sorted(path for path in root.rglob("*.py") if path.stem.isidentifier())
        if not paths:
            return None
        for path in paths:
            content, status = path.read_bytes(), path.stat()
            # After an upgrade under a running process, old code would be filed as the new.
            if any(_IMPORTED_AT < at <= time.time() for at in (status.st_mtime, status.st_ctime)):
                return None
            digest.update(f"{path.relative_to(root).as_posix()} {len(content)}".encode() + content)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that will run, so nobody else may have been able to write it."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _path(key: str) -> Path | None:
    folder = directory()
    if folder is None or (sources := _sources()) is None:
        return None
    return folder / f"{hashlib.sha256(sources + key.encode()).hexdigest()[:40]}.kernel"


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that a sound file under another's name is a miss too."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0), 0o600)


def read(key: str) -> bytes | None:
    """What `write` was given for `key` by this version of the library."""
    with contextlib.suppress(OSError):
        path = _path(key)
        if path is None or not _is_private(path.parent.stat()):
            return None
        with open(path, "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(path, content):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content
    return None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _path(key)
        if path is None:
            return
        capacity = _capacity()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return
        size = _CHECKSUM_BYTES + len(content)
        if size <= capacity:
            _replace(path, _checksum(path, content) + content)
        # A full folder has thousands of files, and listing them takes longer than compiling.
        room = _room.get((path.parent, capacity), 0) - size
        if room < 0:
            room = _SPARE_SHARE * capacity
            _evict(path.parent, capacity - room)
        _room[path.parent, capacity] = room


def _replace(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one. What a power cut leaves fails the checksum."""
    part = path.with_name(f"{path.name}.{os.urandom(8).hex()}.part")
    try:
        with open(part, "xb", opener=_open) as file:
            file.write(content)
        os.replace(part, path)
    finally:
        part.unlink(missing_ok=True)


def _evict(folder: Path, capacity: float) -> None:
    """Keep the most recently used files that fit. Other processes may be doing the same."""
    files = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):
            status = os.lstat(folder / name)
            files.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(files, reverse=True):
        capacity -= size
        if capacity < 0:
            with contextlib.suppress(OSError):
                os.unlink(folder / name)
