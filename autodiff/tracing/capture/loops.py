"""Turns a user's loop into one of the graph's, by tracing a single step on unknown values.

A trace shows which variables and arrays the step changes. Those become carries, and the step is
traced again, until no more turn up and their types stay the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.control.counters import Counting
from autodiff.control.ranges import run_range
from autodiff.core.arrays import INT64
from autodiff.core.catching import is_handled
from autodiff.core.graph import Graph, history
from autodiff.core.node import Node, Nodes, Scope, constant, next_serial
from autodiff.core.state import setting
from autodiff.primitives.checks import check
from autodiff.primitives.logic import cast
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.storage import Storage
from autodiff.tracing.capture import regions
from autodiff.tracing.capture.aliases import entangle, is_spoilt, spoil, storage_of
from autodiff.tracing.capture.attempts import Attempts
from autodiff.tracing.capture.carries import CarriedVariable, Carry, UnlikeError, overwritten
from autodiff.tracing.capture.joining import Joining
from autodiff.tracing.capture.optionals import as_maybe, need_maybe
from autodiff.tracing.capture.regions import Block, CodeRegion, Ending, NotCapturableError
from autodiff.tracing.capture.sites import CodeSite, Exit, Flag, WayOut
from autodiff.tracing.paths.holders import EMPTY
from autodiff.tracing.paths.merging import Failure, failures

_MOST_TRACES = 12
_RESULT = "the result"
_SHARED = "it passes on a list or a dict that may be changed in place"
_TRIAL_STEPS = 1100
"""A number that doubles in each step has by then outgrown a float."""

RunStep = Callable[[Any], Exit | None]
"""Runs the body in the scope that it is given."""


def _node(flag: Flag) -> Node:
    return flag if isinstance(flag, Node) else constant(np.bool_(flag))


def _require_no_reduction(carries: Sequence[Carry], nodes: Sequence[Node]) -> None:
    """Raise if the step reduces a number that was made an array, as its sum would differ."""
    uniform = {x.input for x in carries if x.input is not None and x.has_grown}
    for node in nodes if uniform else ():
        if node.dtype is not None and not uniform.isdisjoint(node.operands):
            if any(x in uniform and x.size > node.size for x in node.operands):
                raise UnlikeError("a variable changes its shape")
            if all(x in uniform or x.size == 1 for x in node.operands if x.dtype is not None):
                uniform.add(node)


def _try_integers(scope: Counting, carries: Sequence[Carry], following: Nodes) -> None:
    """Raises if a Python integer soon overflows, since it would not in an unrolled loop."""
    pairs = {x.input: (x.start, y) for x, y in zip(carries, following, strict=False) if x.weak}
    pairs = {x: pair for x, pair in pairs.items() if x is not None and not pair[0].scope}
    parts = {x: history([y], lambda part: part.scope is not None) for x, (_, y) in pairs.items()}
    while needing_data := [
        x for x in pairs if not all(y.operands or y in (scope.counter, *pairs) for y in parts[x])
    ]:
        del pairs[needing_data[0]]
    if scope.taken is None and any(y.primitive is check for x in pairs for y in parts[x]):
        graph = Graph([scope.counter, *pairs], [y for _, y in pairs.values()])
        values = [start.value for start, _ in pairs.values()]
        for counter in np.arange(min(scope.length or 0, _TRIAL_STEPS)):
            with np.errstate(all="ignore"):
                values = graph.evaluate(counter, *values)


class _StepScope(Scope):
    hides_an_error = False
    """Whether an `except` waits for an index that is now checked only at run time."""

    def adopt(self, node: Node) -> None:
        super().adopt(node)
        if node.primitive is check and node.params["error"] is IndexError:
            self.hides_an_error |= is_handled((IndexError,))


class _CountingStepScope(_StepScope, Counting):
    pass


class _LoopTracer:
    def __init__(self, attempts: Attempts, site: CodeSite, blocks: Sequence[Block]) -> None:
        self.attempts, self.site = attempts, site
        self.region = region = CodeRegion(attempts, site, blocks)
        self._first = {
            name: CarriedVariable(value, True)
            for name, value in region.first.items()
            if name in site.changed and value is not EMPTY
        }
        self.variables = {
            name: variable
            for name, variable in self._first.items()
            if name in site.entering and regions.is_scalar(region.first[name])
        }
        """The variables that a step reads and replaces. Arrays join them once that is seen."""
        self.storages: dict[Storage, Node] = {}
        """The storages that a step writes to, with their first contents."""
        self._traces, self._optional = 0, set[str]()
        self.in_try = is_handled(())
        """Then a step that raises must end the loop, and leave its variables as they are."""

    def trace(self, scope: Scope, step: RunStep) -> bool:
        """Run one step on unknown carries. Gives False if it found more, and must run again."""
        region, self._traces = self.region, self._traces + 1
        if self._traces > _MOST_TRACES:
            raise NotCapturableError("its variables keep changing their types")
        spoilt = len(self.attempts.spoilt)
        with undoing_captured_writes() as held:
            held.update(self.storages)
            self.held = {x: scope.input(*y.spec, y.dtype.kind == "f") for x, y in held.items()}
            for storage, node in self.held.items():
                storage.reset(node)
            lent = {name: variable.lend(scope) for name, variable in self.variables.items()}
            region.assign(region.first | lent)
            self.joining, self.ending, self.failed = self._explore(scope, step)
            is_widened = self._receive(lent)
        region.assign(region.first)
        if self.variables.keys() != lent.keys():  # what it wrote to may have been those
            return False
        self.storages = {storage: storage.read() for storage in self.ending.writes}
        if is_widened or self.storages.keys() != self.held.keys():
            return False
        if any(region.is_old_container(self.ending.variables[name]) for name in lent):
            raise NotCapturableError(_SHARED)
        for storage in overwritten(self.carries, self.joining, [*self.storages], scope.serial):
            spoil(self.attempts, self.site, storage)
        # The next step must not read what this one has spoilt.
        return all(storage.birth > scope.serial for storage in self.attempts.spoilt[spoilt:])

    def _explore(self, scope: Scope, step: RunStep) -> tuple[Joining, Ending, list[Failure]]:
        since = next_serial()
        lent = {storage_of(x.lent) for each in self.variables.values() for x in each.carries}
        outcomes, before = self.region.explore(lambda: step(scope))
        if all(each.error is not None for each in outcomes):
            raise outcomes[0].error or AssertionError
        joining = Joining(self.region, before, since)
        ending = joining([x for x in outcomes if x.result and (x.error is None or self.in_try)])
        writes = {storage: node for storage, node in ending.writes.items() if storage not in lent}
        return joining, ending._replace(writes=writes), failures(outcomes)

    def _receive(self, lent: dict[str, Any]) -> bool:
        """Take in what the step left in the variables. Gives whether a carry had to widen."""
        first, ending, is_widened = self.region.first, self.ending, False
        self.leaving: dict[str, CarriedVariable] = {}
        values = {name: ending.variables.get(name, EMPTY) for name in self.region.changed}
        if ending.exit and WayOut.RETURN in ending.exit.ways:
            is_old = type(ending.exit.value) is list and self.region.existed(ending.exit.value)
            values[_RESULT] = EMPTY if is_old else ending.exit.value
        for name, value in values.items():
            old = first.get(name, EMPTY)
            if name not in lent and (value is old or value is EMPTY):
                continue
            if self.region.entries and [*regions.containers(value)]:
                raise NotCapturableError(_SHARED)
            if old is EMPTY and name in self.site.probed:
                raise UnlikeError(f"an `except` may wait for `{name}` to be unset")
            is_optional = name in self.site.optional and need_maybe(old, value)
            if is_optional and name not in self._optional:
                self._optional.add(name)
                self._first[name] = CarriedVariable(as_maybe(old), True)
                if name in lent:
                    self.variables[name], is_widened = self._first[name], True
            if name in self._optional:
                value = as_maybe(value)
            if name not in lent:
                is_read = name in self.site.entering or name in self.region.entries
                if name in self.region.entries and old is not EMPTY:
                    self._first[name] = CarriedVariable(old, True)
                group = self.variables if is_read else self.leaving
                group[name] = self._first.get(name) or CarriedVariable(value, False)
            is_wider = (self.variables | self.leaving)[name].receive(name, value, ending)
            is_widened |= is_wider and name in lent
        return is_widened

    @property
    def carries(self) -> list[Carry]:
        return [x for each in (self.variables | self.leaving).values() for x in each.carries]

    def close(self, scope: Scope, running: Node | None) -> list[Node]:
        """Make the loop. Gives the last carries, storages, exit flags and counts of failures."""
        ways = self.ending.exit.ways if self.ending.exit else {}
        is_entered = scope.first < scope.last if isinstance(scope, Counting) else running
        assert is_entered is not None
        for carry in self.carries:
            carry.check_growth(is_entered, self.site in self.attempts.peeled)
        own = [x.input for x in self.carries]
        starts = [x.start for x in self.carries] + [*self.storages.values()]
        following = [x.following for x in self.carries]
        following += [self.ending.writes.get(storage, node) for storage, node in self.held.items()]
        starts += [_node(False)] * len(ways) + [constant(np.int64(0))] * len(self.failed)
        own += [*self.held.values(), *[None] * (len(ways) + len(self.failed))]
        inputs = [
            scope.input(*start.spec, start.dtype.kind == "f") if x is None else x
            for x, start in zip(own, starts, strict=True)
        ]
        following += map(_node, ways.values())
        failing = [condition for condition, _ in self.failed]
        following += [
            x + cast(y, INT64) for x, y in zip(inputs[len(following) :], failing, strict=True)
        ]
        can_end = ways or self.in_try or running is not None
        ends = [*map(_node, ways.values()), *failing] if can_end else []
        goes_on = _node(True)
        for end in ends:
            goes_on &= ~end
        goes_on, *following = self.attempts.explorer.share.each([goes_on, *following])
        made = history([goes_on, *following], lambda x: x.serial > scope.serial)
        _require_no_reduction(self.carries, made)
        if isinstance(scope, Counting):
            if not ends:
                _try_integers(scope, self.carries, following)
            return run_range(scope, inputs, following, starts, goes_on if ends else None)
        return repeat_while(Graph(inputs, [goes_on, *following]), is_entered, starts, scope.serial)

    def deliver(self, last: Nodes, since: int) -> tuple[Exit | None, list[Failure]]:
        """Give the variables and the storages their last values."""
        nodes = iter(last)
        results = {carry: carry.result(next(nodes)) for carry in self.carries}
        for storage in self.storages:
            storage.replace(next(nodes))
        values = {name: x.result(results) for name, x in (self.variables | self.leaving).items()}
        value = values.pop(_RESULT, self.ending.exit and self.ending.exit.value)
        self.region.assign(values)
        is_counting = any(node.scope and node.dtype.kind == "i" for node in last[: len(results)])
        self.attempts.used[self.site] |= is_counting
        self._entangle(results, since)
        ways = dict(zip(self.ending.exit.ways if self.ending.exit else (), nodes, strict=False))
        flags = {way: x if x.scope else True for way, x in ways.items() if x.scope or x.value}
        failed = [(count > 0, error) for count, (_, error) in zip(nodes, self.failed, strict=True)]
        return Exit(flags, value) if flags else None, failed

    def _entangle(self, results: dict[Carry, Any], since: int) -> None:
        """Entangle each last array with those that it may be, such as a first value."""
        lent = {storage_of(x.lent): x.origin for x in results if x.lent is not None}

        def sources(carry: Carry) -> set[Storage]:
            ends = self.joining.storages(carry.last)
            firsts = [carry.origin, *(lent[x] for x in ends if x in lent)]
            found = (ends - lent.keys()).union(*map(self.joining.storages, firsts))
            return {x for x in found if not is_spoilt(x.node)}

        self.joining.note_twins((x.origin, x.last, y) for x, y in results.items())
        entangle(self.attempts, self.site, [(y, sources(x)) for x, y in results.items()], since)


def capture_loop(
    attempts: Attempts,
    site: CodeSite,
    blocks: Sequence[Block],
    step: RunStep,
    bounds: Sequence[Node] = (),
    running: Node | None = None,
) -> Exit | None:
    """A loop over a range with those `bounds`, or else one that starts if `running`.

    `step` never gives `continue`. Either loop ends with the first step that gives another exit.
    """
    with regions.refusing(attempts, site):
        loop, last = _LoopTracer(attempts, site, blocks), None
        attempts.loops += 1
        try:
            while last is None:
                scope = _CountingStepScope("a loop", *bounds) if bounds else _StepScope("a loop")
                with scope:
                    is_complete = loop.trace(scope, step)
                    if scope.hides_an_error:
                        raise NotCapturableError("an `except` may wait for an IndexError")
                    if is_complete:
                        with setting(recording=True):
                            last = loop.close(scope, running)
        except UnlikeError:
            if site in attempts.peeled:
                raise
            attempts.peeled.add(site)
            attempts.start_over(site)
        finally:
            attempts.loops -= 1
        if not attempts.loops:
            attempts.arrays.clear()
        exit, failed = loop.deliver(last, scope.serial)
    attempts.explorer.fail(failed, True)
    return exit
