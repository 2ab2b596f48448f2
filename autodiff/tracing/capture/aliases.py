"""Arrays that share memory on some paths, or after some numbers of steps, and not on others.

After `c = a if test else b`, a write to `c` may or may not change `a`. Each has its own storage,
and the three are "entangled": a write to one "spoils" the others. That does no harm unless a spoilt
one is read, and then the call starts over without capturing that branch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from autodiff.core.errors import TraceError
from autodiff.core.node import Node, Scope
from autodiff.tensor import Tensor
from autodiff.tensor.moving_views import root_of
from autodiff.tensor.storage import Storage
from autodiff.tracing.capture.attempts import Attempts, current
from autodiff.tracing.capture.sites import CodeSite

REASON = "an array is written to that two variables share on some paths only"


class _Spoilt(Scope):
    """Where the contents of a spoilt storage come from. They cannot be used."""

    def __init__(self, attempts: Attempts, site: CodeSite) -> None:
        super().__init__(str(site))
        self._attempts, self._site = attempts, site

    def check_open(self) -> None:
        if current() is self._attempts:
            self._attempts.refuse(self._site, REASON)
        raise TraceError(f"{self._site}: {REASON}, so its entries are unknown. Use a .copy().")


def is_spoilt(node: Node) -> bool:
    return isinstance(node.scope, _Spoilt)


def storage_of(leaf: Any) -> Storage | None:
    """The storage behind a tensor and all its views, or None if it cannot be written to."""
    is_array = isinstance(leaf, Tensor) and leaf._is_mutable()
    return root_of(leaf._linked().storage) if is_array else None


def spoil(attempts: Attempts, site: CodeSite, storage: Storage) -> None:
    """Mark the storage's contents as unusable."""
    if not is_spoilt(storage.node):
        attempts.spoilt.append(storage)
        storage.reset(_Spoilt(attempts, site).input(*storage.node.spec))


def entangle(
    attempts: Attempts, site: CodeSite, merged: Iterable[tuple[Any, set[Storage]]], since: int
) -> None:
    """For pairs of an array and the storages that it may share, of which some are new.

    A storage from before the serial `since` may have other holders, and so is entangled itself.
    """
    holders: dict[Storage, list[Storage]] = {}
    for array, sources in merged:
        if (storage := storage_of(array)) is not None:
            attempts.sources.setdefault(storage, set()).update(sources)
            for source in sources:
                holders.setdefault(source, [source] * (source.birth < since)).append(storage)
    for group in holders.values():
        _link(attempts, site, list(dict.fromkeys(group)))


def _link(attempts: Attempts, site: CodeSite, group: list[Storage]) -> None:
    """From now on, a write to one of the storages spoils the others."""

    def on_write(written: Storage, earlier: Any) -> None:
        if earlier is not None:
            earlier()
        for other in group:
            if other is not written:
                spoil(attempts, site, other)

    for storage in group if len(group) > 1 else ():
        attempts.entangled.append(storage)
        storage.read()  # a write to a queue that is open would go unseen
        storage.on_write = functools.partial(on_write, storage, storage.on_write)
