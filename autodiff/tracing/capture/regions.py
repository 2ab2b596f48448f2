"""Running blocks once for each of their paths, and undoing what each did."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.catching import is_handled
from autodiff.core.errors import Noted
from autodiff.core.node import Node
from autodiff.core.packages import is_users
from autodiff.core.state import setting
from autodiff.tensor import Tensor
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.storage import Storage
from autodiff.tracing import holders
from autodiff.tracing.capture.attempts import Attempts
from autodiff.tracing.capture.sites import BLOCK, Exit, Site
from autodiff.tracing.merging import Outcome
from autodiff.tracing.njit.widths import dtype_for_numba
from autodiff.tracing.paths import traits
from autodiff.tracing.state import Ledger

Block = Callable[..., Any]


class NotCapturableError(Exception):
    """Says why, as a clause."""


class Frozen(NamedTuple):
    """A tensor, and what it held at the end of a path."""

    tensor: Tensor
    node: Node


class Ending(NamedTuple):
    exit: Exit | None
    variables: dict[str, Any]
    writes: dict[Storage, Node]
    contents: dict[int, Frozen]
    """By id, for the tensors in the variables and the returned value."""


def _cells(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


@functools.lru_cache(maxsize=4096)
def _stored(code: types.CodeType) -> set[str]:
    """The cells that a block, or one inside it, assigns."""
    found = {
        x.argval for x in dis.get_instructions(code) if x.opname in ("STORE_DEREF", "DELETE_DEREF")
    }
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType) and x.co_name == BLOCK)
    return found.union(*map(_stored, inner))


class Region:
    """Some blocks, and the state that they start from."""

    def __init__(self, attempts: Attempts, site: Site, blocks: Iterable[Block]) -> None:
        self.attempts, self.site, self.explorer = attempts, site, attempts.explorer
        blocks = list(blocks)
        cells = {name: cell for block in blocks for name, cell in _cells(block).items()}
        stored = set().union(*(_stored(block.__code__) for block in blocks))
        self._cells = {name: cell for name, cell in cells.items() if name in stored}
        self.first = self.variables()
        self._marked = self.explorer.ledger.mark()
        self._effects, self._seen = self.explorer.effects, set[int]()
        for cell in cells.values():
            self._watch(cell)

    def _watch(self, thing: Any) -> None:
        """All that a block can change through it."""
        if id(thing) in self._seen or isinstance(thing, Tensor):
            return
        self._seen.add(id(thing))
        ledger: Ledger = self._marked
        parts: Iterable[Any] = ()
        if isinstance(thing, types.CellType | tuple | list | dict):
            ledger.watch(thing)
            parts = thing if isinstance(thing, tuple) else holders.entries(holders.read(thing))
        elif isinstance(thing, types.FunctionType) and not hasattr(thing, "is_converted"):
            if traits(thing.__code__)[0] and is_users(thing):
                raise NotCapturableError(f"{thing.__name__} assigns to more than its own variables")
            parts = (thing.__closure__ or ()) if is_users(thing) else ()
        elif type(thing).__name__.endswith("Namespace"):
            parts = [vars(thing)]
        else:
            ledger.watch_object(thing)
        for part in parts:
            self._watch(part)

    def existed(self, thing: Any) -> bool:
        return id(thing) in self._seen or self.explorer.ledger.watches(thing)

    def variables(self) -> dict[str, Any]:
        return {name: holders.read(cell)[0] for name, cell in self._cells.items()}

    def assign(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            holders.restore(self._cells[name], [value])

    def _require_no_effect(self) -> None:
        ledger, own = self.explorer.ledger, set(map(id, self._cells.values()))
        if any(self._marked.draws()) or any(ledger.draws()):
            raise NotCapturableError("it draws from a generator or an iterator")
        if self.explorer.effects != self._effects or ledger.changed_since(self._marked, own):
            raise NotCapturableError("it changes a list, a dict, an object or an integer array")

    def explore(self, run: Callable[[], Exit | None]) -> tuple[list[Outcome], dict[Storage, Node]]:
        """Each path's `Ending`, and what the storages that any of them wrote to still hold."""
        explorer, start, branched = self.explorer, self.variables(), self.explorer.branched

        def attempt() -> Ending:
            exit = run()
            self._require_no_effect()
            variables = self.variables()
            kept = [variables.get(name) for name in self.site.changed], exit and exit.value
            with setting(recording=True):
                tensors = [x for x in trees.flatten(kept)[0] if isinstance(x, Tensor)]
                nodes = explorer.share.each([x.node for x in tensors] + [x.read() for x in written])
            contents = {id(x): Frozen(x, node) for x, node in zip(tensors, nodes, strict=False)}
            writes = dict(zip(written, nodes[len(tensors) :], strict=True))
            return Ending(exit, variables, writes, contents)

        def undo() -> None:
            self.assign(start)
            for storage, node in written.items():
                storage.reset(node)

        with undoing_captured_writes() as written:
            outcomes = explorer.explore(attempt, undo)
            undo()
        explorer.branched = branched
        if is_handled(tuple(type(each.error) for each in outcomes if each.error)):
            raise NotCapturableError("an `except` waits for what it raises")
        return outcomes, written


@contextmanager
def refusing(attempts: Attempts, site: Site) -> Iterator[None]:
    """Whatever goes wrong while the site is captured, Python's own way gets its turn."""
    attempts.used.setdefault(site, False)
    try:
        yield
    except NotCapturableError as error:
        attempts.refuse(site, str(error))
    except Exception as error:
        kind = "" if isinstance(error, Noted) else f"{type(error).__name__}: "
        attempts.refuse(site, f"on unknown values it raises {kind}{error}")


def is_number(leaf: Any) -> bool:
    """Whether a tensor can stand for it. Other integers would not wrap as they do."""
    if isinstance(leaf, Tensor):
        return dtype_for_numba(leaf) == leaf.dtype
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype in _DTYPES or (leaf.dtype == np.int32 and not leaf.shape)
    return type(leaf) in (float, bool) or (type(leaf) is int and -(2**63) <= leaf < 2**63)


_DTYPES: Sequence[Any] = (np.float64, np.float32, np.int64, np.bool_)
