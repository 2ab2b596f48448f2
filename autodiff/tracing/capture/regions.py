"""Runs the blocks of a loop or a branch once for each path, and undoes what each run did."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import dataclass_nodes, trees
from autodiff.core.catching import is_handled
from autodiff.core.errors import Noted
from autodiff.core.node import Node
from autodiff.core.state import setting
from autodiff.core.user_code import cells_of, is_users
from autodiff.tensor import Tensor
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.storage import Storage
from autodiff.tracing.capture.attempts import Attempts
from autodiff.tracing.capture.sites import CodeSite, Exit
from autodiff.tracing.njit.widths import dtype_for_numba
from autodiff.tracing.paths import holders
from autodiff.tracing.paths.effects import stored_cells, traits
from autodiff.tracing.paths.merging import Outcome

Block = Callable[..., Any]
_DTYPES: Sequence[Any] = (np.float64, np.float32, np.int64, np.bool_)


class NotCapturableError(BaseException):
    """Its message says why, as a clause. It is no `Exception`, as it is not how a path ends."""


class _MoreEntries(BaseException):
    """The region has found more changed entries, and must run its paths again."""


class HeldContents(NamedTuple):
    """A tensor, and what it held at the end of a path."""

    tensor: Tensor
    node: Node


class Ending(NamedTuple):
    """What one path leaves: how it exits, its variables, and the contents of what it wrote to."""

    exit: Exit | None
    variables: dict[str, Any]
    writes: dict[Storage, Node]
    contents: dict[int, HeldContents]
    """By id, for the tensors in the variables and the returned value."""


def _entry(holder: Any, key: Any) -> Any:
    return (holders.read(holder) if isinstance(holder, types.CellType) else holder)[key]


def containers(thing: Any) -> Iterator[Any]:
    """The lists and dicts in a value, each as often as it occurs."""
    if isinstance(thing, list | dict):
        yield thing
    elif dataclass_nodes.is_record(thing) and not dataclass_nodes.is_mutable(thing):
        thing = dataclass_nodes.attributes(thing)
    parts = thing.values() if isinstance(thing, dict) else thing
    for part in parts if isinstance(thing, tuple | list | dict) else ():
        yield from containers(part)


class CodeRegion:
    """Some blocks, and the state that they start from.

    An entry that they replace, in a list, a dict or a closure that the traceable function made, is
    treated as one more variable.
    """

    def __init__(self, attempts: Attempts, site: CodeSite, blocks: Sequence[Block]) -> None:
        self.attempts, self.site, self.explorer = attempts, site, attempts.explorer
        cells = {name: cell for block in blocks for name, cell in cells_of(block).items()}
        stored = set().union(*(stored_cells(block.__code__) for block in blocks))
        self._cells = {name: cell for name, cell in cells.items() if name in stored}
        self.entries: dict[str, tuple[Any, Any]] = {}
        """By a made-up name, the holder of each such entry and its key."""
        self.first = self.variables()
        self._marked = self.explorer.ledger.mark()
        self._seen = set[int]()
        for cell in cells.values():
            self._watch(cell)

    def _watch(self, thing: Any) -> None:
        """Record everything that a block could change through `thing`."""
        if id(thing) in self._seen or isinstance(thing, Tensor):
            return
        self._seen.add(id(thing))
        parts: Iterable[Any] = ()
        if isinstance(thing, types.CellType | tuple | list | dict):
            self._marked.watch(thing)
            parts = thing if isinstance(thing, tuple) else holders.entries(holders.read(thing))
        elif isinstance(thing, types.FunctionType) and not hasattr(thing, "is_converted"):
            if traits(thing.__code__).has_unseen_effects and is_users(thing):
                raise NotCapturableError(f"{thing.__name__} assigns to more than its own variables")
            parts = (thing.__closure__ or ()) if is_users(thing) else ()
        elif type(thing).__name__.endswith("Namespace"):
            parts = [vars(thing)]
        else:
            self._marked.watch_object(thing)
        for part in parts:
            self._watch(part)

    def existed(self, thing: Any) -> bool:
        """Whether the object is known to be older than the region."""
        is_seen = id(thing) in self._seen or id(thing) in self.attempts.shared
        return is_seen or self.explorer.ledger.watches(thing)

    def is_old_container(self, thing: Any) -> bool:
        """Whether it holds an older list or dict, in which others would see a later change."""
        return any(map(self.existed, containers(thing)))

    @property
    def changed(self) -> list[str]:
        return sorted(self.site.changed | self.entries.keys())

    def variables(self) -> dict[str, Any]:
        places = {name: (cell, 0) for name, cell in self._cells.items()} | self.entries
        return {name: _entry(*place) for name, place in places.items()}

    def assign(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            holder, key = self.entries.get(name) or (self._cells[name], 0)
            if isinstance(holder, types.CellType):
                holders.restore(holder, [value])
            else:
                holder[key] = value

    def _require_no_effect(self, is_unseen: bool) -> None:
        """Undo the path's changes to entries, and raise if it changed anything else."""
        ledger, own = self.explorer.ledger, set(map(id, self._cells.values()))
        self.assign({name: self.first[name] for name in self.entries})
        known, is_changed = len(self.entries), ledger.changed_since(self._marked, own)
        for holder, key, before in self._marked.replaced() if is_changed else ():
            if id(holder) not in own and not ledger.watches(holder):
                name = f"entry {len(self.entries)} of a list, a dict or a closure"
                self.entries[name], self.first[name] = (holder, key), before
        if len(self.entries) > known:
            raise _MoreEntries
        if any(self._marked.draws()) or any(ledger.draws()):
            raise NotCapturableError("it draws from a generator or an iterator")
        if is_unseen or is_changed:
            raise NotCapturableError("it changes a list, a dict, an object or an integer array")

    def _require_own_containers(self, kept: tuple[Any, ...]) -> None:
        """Raise if a new list or dict has two names, since merging would copy it for each."""
        new = [id(x) for x in containers(kept) if not self.existed(x)]
        if len(set(new)) < len(new):
            raise NotCapturableError("it makes a list or a dict that has two names")
        self.attempts.shared |= {id(x): x for x in containers(kept[-1]) if self.existed(x)}

    def explore(self, run: Callable[[], Exit | None]) -> tuple[list[Outcome], dict[Storage, Node]]:
        """Each path's `Ending`, and what the storages that any of them wrote to still hold.

        A path that raises has an ending too, since a `try` or a `with` may go on from there.
        """
        start = self.variables()
        while True:
            try:
                return self._explore(run, start)
            except _MoreEntries:
                self.assign(start := self.first | start)

    def _explore(
        self, run: Callable[[], Exit | None], start: dict[str, Any]
    ) -> tuple[list[Outcome], dict[Storage, Node]]:
        explorer, branched, raised = self.explorer, self.explorer.branched, dict[int, Ending]()

        def attempt() -> Ending:
            effects = explorer.effects
            try:
                exit = run()
            except Exception as error:
                if id(error) in raised and is_handled(()):
                    raise NotCapturableError("two of its paths raise one object") from None
                if not isinstance(error, Noted):
                    raised[id(error)] = ending(None, False)
                raise
            return ending(exit, explorer.effects != effects)

        def ending(exit: Exit | None, has_unseen_effects: bool) -> Ending:
            variables = self.variables()
            kept = (*map(variables.get, self.changed), exit and exit.value)
            self._require_own_containers(kept)
            with setting(recording=True):
                tensors = [x for x in trees.flatten(kept)[0] if isinstance(x, Tensor)]
                nodes = explorer.share.each([x.node for x in tensors] + [x.read() for x in written])
            contents = {
                id(x): HeldContents(x, node) for x, node in zip(tensors, nodes, strict=False)
            }
            writes = dict(zip(written, nodes[len(tensors) :], strict=True))
            self._require_no_effect(has_unseen_effects)
            return Ending(exit, variables, writes, contents)

        def undo() -> None:
            self.assign(start)
            for storage, node in written.items():
                storage.reset(node)

        with undoing_captured_writes() as written:
            outcomes = explorer.explore(attempt, undo)
            undo()
        explorer.branched = branched
        return [x._replace(result=raised.get(id(x.error), x.result)) for x in outcomes], written


@contextmanager
def refusing(attempts: Attempts, site: CodeSite) -> Iterator[None]:
    """After any error inside, start the call over without capturing the site."""
    attempts.used.setdefault(site, False)
    try:
        yield
    except NotCapturableError as error:
        attempts.refuse(site, str(error))
    except Exception as error:
        kind = "" if isinstance(error, Noted) else f"{type(error).__name__}: "
        attempts.refuse(site, f"on unknown values it raises {kind}{error}")


def is_number(leaf: Any) -> bool:
    """Whether it is a number or an array that a tensor can stand for, with the same wrapping."""
    if isinstance(leaf, Tensor):
        return dtype_for_numba(leaf) == leaf.dtype
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype in _DTYPES or (leaf.dtype == np.int32 and not leaf.shape)
    return type(leaf) in (float, bool) or (type(leaf) is int and -(2**63) <= leaf < 2**63)


def is_scalar(value: Any) -> bool:
    """Whether it is a number, and not an array of no axes, which can be written to."""
    is_array = value._is_mutable() if isinstance(value, Tensor) else type(value) is np.ndarray
    return is_number(value) and not is_array
