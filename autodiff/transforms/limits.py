"""Second derivatives at kinks, by l'Hôpital's rule. `primitives/kinks.py` marks the places.

The second derivative of `abs(x) ** 2` at 0 needs (the slope by r) / r with r = abs(x), which is 0 /
0. Each `bend` is such a ratio, whose divisor is a length or a gap between eigenvalues. If the
function is smooth there, the ratio tends to the slope's own derivative.

A *probe* finds that derivative. It is a forward walk that starts at all the kinks at once and
*opens* them: it moves each divisor away from 0. A second probe opens them at uneven rates. The two
agree only if the limit is the same from every side. The walks enter by `forward` and `reverse`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

import numpy as np

from autodiff.core.graph import UNNAMED
from autodiff.core.node import Node, Shape, constant
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.primitives.elementwise import add, negated, scale, scale_both
from autodiff.primitives.identity import identity, pick
from autodiff.primitives.kinks import LIMITS, bend, limit_term, settled, unknown_beyond
from autodiff.primitives.linalg.eigenpairs import eigenvalues_p
from autodiff.primitives.linalg.singular_pairs import singular_values_p
from autodiff.primitives.linalg.stacks import (
    column_sums,
    largest_entry,
    product,
    rounding_of,
    transposed,
)
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.reductions import any_over
from autodiff.primitives.sorting import sort_p
from autodiff.primitives.structure import absent_like, broadcast
from autodiff.transforms.path import Path, check_unreleased
from kernels_numba.absence import ABSENT

Terms = Sequence[Node | None]
Seeds = dict[int, Node]
"""Tangents, by the serials of their nodes."""

_ROUNDINGS = 256
_AVERAGING = (eigenvalues_p, singular_values_p, sort_p, pick)
"""Their tangents may hide a gap that opens. `pick` stands for all that loops and calls may hold."""
_MOST_PAIRED = 8
"""Up to so many values, a probe opens only pairs that share no member, which is more accurate."""
_MOST_NESTED_NODES = 500
"""A longer probe takes no limits of its own, as each multiplies its length by about eight."""
_DEEPEST_COMPARISON = 12
_primitive_of = attrgetter("primitive")


def has_bends(path: Path) -> bool:
    return bend in map(_primitive_of, path.nodes)


def _uneven(shape: Shape, dtype: np.dtype, seed: int) -> Node:
    return constant(np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(dtype))


def _spelling(node: Node, known: dict[int, Hashable], depth: int = _DEEPEST_COMPARISON) -> Hashable:
    """Equal for nodes that were computed alike, as the two in abs(x) * abs(x) are."""
    if node.serial not in known:
        if not node.live and node.value is not None:
            known[node.serial] = hash((node.shape, np.asarray(node.value).tobytes()))
        elif not (node.operands and depth) or node.primitive is identity:
            known[node.serial] = ("itself", node.serial)
        else:
            operands = [_spelling(operand, known, depth - 1) for operand in node.operands]
            known[node.serial] = hash((node.primitive.name, repr(node.params), *operands))
    return known[node.serial]


def _number(tangent: Node | None, like: Node) -> Node:
    return absent_like(like) if tangent is None else tangent


class _Kink:
    """One bend, and how to probe it. For pairs, entry (i, j) is of values i and j of a row."""

    def __init__(self, node: Node, family: int) -> None:
        self.node, self.kind = node, node.params["kind"]
        self.seed, self.offset, self.source, self.inverse = node.operands
        self.is_pair = self.kind in ("pair", "turn")
        self.marked = marked = self.inverse.differs(0)
        self.is_in_loop = node.scope is not None and node.scope.name == UNNAMED
        """Whether it may be in a loop's body, whose walks do not see the rest of the function."""
        self.rounding = _ROUNDINGS * rounding_of(node)
        self.tolerance = rounding_of(node) ** (0.2 if self.is_pair else 0.5)
        self.weights = _uneven(self.source.shape, node.dtype, family)
        self.sites = {0: marked}
        """For each round of probes, the entries that it opens."""
        if self.is_pair:
            rows, columns = np.indices(node.shape[-2:])
            rounds = rows ^ columns if len(rows) <= _MOST_PAIRED else 1 * (rows != columns)
            sites = {at: marked & constant(rounds == at) for at in range(1, rounds.max() + 1)}
            self.sites = {at: each for at, each in sites.items() if not nowhere(each)}
            self._signs = constant(np.sign(columns - rows).astype(node.dtype))

    def across(self, x: Node) -> Node:
        """From a change in the source to the change in the divisor."""
        return x + negated(transposed(x)) if self.is_pair else x

    def size(self, x: Node) -> Node:
        """The magnitudes of the entries that `across` combines, which bound its rounding."""
        x = abs(stop(x))
        return x + transposed(x) if self.is_pair else x

    def largest(self, x: Node) -> Node:
        """The greatest magnitude among the entries that share their rounding errors."""
        return largest_entry(x) if self.is_pair else abs(stop(x))

    def opening(self, round_: int, even: bool) -> Node:
        """The source's tangent in a probe."""
        if self.is_pair:
            found = column_sums(where(self.sites[round_], self._signs, ABSENT))
        else:
            found = where(self.sites[round_], constant(self.node.dtype.type(1)), ABSENT)
        return broadcast(found if even else scale(found, self.weights), self.source.shape)

    def per_opening(self, round_: int, even: bool) -> Node:
        """One over the rate at which a probe changes the divisor."""
        return 1 / self.across(self.opening(round_, even))

    def reach(self, size: Callable[[Node], Node]) -> Node:
        """The scale on which the source varies, which is taken to be 1 at 0."""
        found = size(self.source)
        return where(found > 0, found, 1) if self.is_pair else found + 1

    def guarded(self, limit: Node) -> Node:
        """The limit, whose derivatives beyond the first are NaN if it is a length's."""
        return limit if self.is_pair else scale(limit, 1 + unknown_beyond(self.offset, order=1))

    def drift(self, change: Node) -> Node:
        """The tangent of a turn's tied values, for a change in its offset. Its own is NaN."""
        own = constant(np.eye(change.shape[-1], dtype=bool))
        is_tied = own & any_over(self.marked, [self.marked.ndim - 2], keepdims=True)
        once = scale(change, 1 + unknown_beyond(self.source, order=0))
        return column_sums(where(is_tied, once, ABSENT))

    def agree(self, first: Node, second: Node, noise: Node) -> Node:
        return abs(first - second) <= self.tolerance * (abs(first) + abs(second)) + noise


class _Probes:
    """Finds the limits for those bends of a path whose offsets depend on its inputs."""

    def __init__(self, path: Path, nested: bool = False) -> None:
        spellings: dict[int, Hashable] = {}
        families: dict[Hashable, int] = {}
        self.outputs, self._whole, self._nested = path.outputs, path, nested
        self.kinks: list[_Kink] = []
        for node in path.nodes:
            if node.primitive is bend and node.operands[1].serial in path.serials:
                check_unreleased(node)
                spelling = _spelling(node.operands[2], spellings)
                self.kinks.append(_Kink(node, families.setdefault(spelling, len(families))))
        self.forward = [kink for kink in self.kinks if not kink.node.params["reverse"]]

    def _openings(self, round_: int, even: bool) -> Seeds:
        kinks = [kink for kink in self.kinks if round_ in kink.sites]
        return {kink.source.serial: kink.opening(round_, even) for kink in kinks}

    def _path(self, outputs: Iterable[Node | None], blocked: Sequence[Node] = ()) -> Path:
        present = [output for output in outputs if output is not None]
        return Path(present, [kink.source for kink in self.kinks], blocked)

    def _hidden(self, seeds: Sequence[Node]) -> Seeds:
        """Tangents for what may depend on the kinks by a way outside a loop's body."""
        if not any(kink.is_in_loop for kink in self.kinks):
            return {}
        earlier = Path([kink.source for kink in self.kinks]).serials
        inputs = [x for x in Path(seeds).inputs if x.scope and x.serial not in earlier]
        return {x.serial: _uneven(x.shape, x.dtype, at) for at, x in enumerate(inputs)}

    def reverse_limits(self) -> Seeds:
        """Each reverse bend's limit. The probes go in step, as one may feed the next."""
        kinks = {kink.node.serial: kink for kink in self.kinks if kink.node.params["reverse"]}
        rounds = sorted({at for kink in kinks.values() for at in kink.sites})
        probes = {(at, even): self._openings(at, even) for at in rounds for even in (True, False)}
        seeds, limits = [kink.seed for kink in kinks.values()], dict[int, Node]()
        hidden = self._hidden(seeds)
        needed = Path(seeds) if hidden else self._path(seeds)
        nodes = {node.serial: node for node in (*needed.nodes, *(x.node for x in kinks.values()))}
        with _known(limits):
            for serial, node in sorted(nodes.items()):
                if (
                    serial in kinks
                    and (limit := _reverse_limit(kinks[serial], probes, hidden)) is not None
                ):
                    limits[serial] = limit
                if serial in needed.serials:
                    for tangents in (*probes.values(), hidden):
                        _step(node, tangents)
        return limits

    def forward_terms(self, changes: Terms) -> list[Node | None]:
        """What the forward bends add to the outputs' tangents, given those of their offsets."""
        groups: dict[tuple[Hashable, int], list[tuple[_Kink, Node]]] = {}
        drifts: Seeds = {}
        for kink, change in zip(self.forward, changes, strict=True):
            if change is not None:
                numerator = kink.guarded(scale_both(kink.seed, change))
                for at in kink.sites:
                    key = kink if kink.kind == "turn" else kink.kind
                    groups.setdefault((key, at), []).append((kink, numerator))
                if kink.kind == "turn":
                    drifts[kink.source.serial] = kink.drift(change)
        totals: list[Node | None] = [None] * len(self.outputs)
        if drifts:
            totals = _tangents(self._path(self.outputs), self.outputs, drifts, resolved=True)
        for (_, at), members in groups.items():
            totals = list(map(_plus, totals, self._forward_limits(at, members)))
        return totals

    def _forward_limits(self, at: int, members: Sequence[tuple[_Kink, Node]]) -> list[Node | None]:
        """A forward bend comes before the function's slope, so its limit is taken at the end."""
        kinks, numerators = [kink for kink, _ in members], dict(members)
        onward = Path(self.outputs, [kink.node for kink in kinks])

        def pushed(seed: Callable[[_Kink], Node], even: bool | None = None) -> Terms:
            """The outputs' tangents for these seeds, or their derivatives along a probe."""
            seeds = {kink.node.serial: broadcast(seed(kink), kink.node.shape) for kink in kinks}
            with setting(recording=True):
                found = _tangents(onward, self.outputs, seeds)
            return found if even is None else self._probed(found, at, even, [*seeds.values()])

        def at_sites(kink: _Kink, tangent: Node, factor: Node) -> Node:
            return scale(where(kink.sites[at], tangent, ABSENT), factor)

        def trial(kink: _Kink, factor: Node, even: bool = True) -> Node:
            weights = kink.size(_uneven(kink.node.shape, kink.node.dtype, len(self.kinks)))
            return at_sites(kink, weights * factor, kink.per_opening(at, even))

        def gaps(kink: _Kink) -> Node:
            return kink.across(stop(kink.source)) * kink.per_opening(at, True)

        def whole_rows(kink: _Kink) -> Node:
            has_sites = any_over(kink.marked, range(kink.marked.ndim)[-2:], keepdims=True)
            return where(has_sites, kink.weights, ABSENT)

        first, nothing = kinks[0], [None] * len(self.outputs)
        slopes = pushed(lambda x: trial(x, constant(x.node.dtype.type(1))))
        columns = zip(
            pushed(lambda x: at_sites(x, numerators[x], x.inverse)),
            pushed(lambda x: at_sites(x, numerators[x], x.per_opening(at, True)), True),
            slopes,
            pushed(lambda x: trial(x, x.reach(x.largest)), True),
            pushed(lambda x: trial(x, x.reach(x.largest), False), False),
            pushed(lambda x: trial(x, gaps(x)), True) if first.is_pair else nothing,
            pushed(lambda x: trial(x, x.reach(x.size)), True) if first.is_pair else nothing,
            pushed(whole_rows) if first.is_pair else nothing,
            self._strayed(slopes, first) if first.kind == "turn" else nothing,
            strict=True,
        )

        def chosen(quotient: Node | None, limit: Node | None, *tests: Node | None) -> Node | None:
            is_lenient = first.kind == "abs" and not first.is_in_loop
            if quotient is None or (limit is None and is_lenient):
                return None
            slope, evenly, unevenly, expected, local, size, strayed = (
                stop(_number(x, quotient)) for x in tests
            )
            agree = first.agree(evenly, unevenly, first.rounding * abs(size))
            noise = first.rounding * (abs(size) + abs(local if first.is_pair else evenly))
            is_level = abs(slope - expected) <= noise
            if tests[-1] is not None:
                is_level &= abs(strayed) <= first.tolerance**1.5 * (abs(size) + abs(evenly))
            return _chosen(_number(limit, quotient), quotient, agree, is_level, is_lenient)

        return [chosen(*column) for column in columns]

    def _strayed(self, slopes: Terms, kink: _Kink) -> Terms:
        """The change in a turn's slopes while its vectors turn and all else moves, but not its gap.

        It is not 0 if the function depends on the basis and is only level at this one, or learns
        the gap by another way, as in `v.T @ a @ v`. A probe would miss both.
        """
        others = [x for x in self._whole.nodes if x.primitive in _AVERAGING]
        starts, seeds = [*self._whole.inputs, *others], {}
        for at, x in enumerate(starts):
            if x.dtype.kind == "f" and x is not kink.source:
                size = abs(stop(x))
                seeds[x.serial] = _uneven(x.shape, x.dtype, at) * where(size > 0, size, 1)
        angles = where(
            constant(np.tri(kink.node.shape[-1], dtype=bool)), kink.size(kink.weights), 0
        )
        rotation = where(kink.marked, angles - transposed(angles), 0)
        for x in self._whole.nodes:
            if x.params.get("turns") and x.operands[1] is kink.source.operands[1]:
                starts.append(x)
                seeds[x.serial] = product(stop(x), rotation)
        present = [slope for slope in slopes if slope is not None]
        found = iter(_tangents(Path(present, starts, [kink.source]), present, seeds, resolved=True))
        return [None if slope is None else next(found) for slope in slopes]

    def _probed(self, nodes: Terms, at: int, even: bool, fixed: Sequence[Node]) -> Terms:
        """The derivatives of these along a probe, which may pass through further kinks."""
        path = self._path(nodes, fixed)

        def walk(outputs: Sequence[Node], resolved: bool = True) -> list[Node | None]:
            return _tangents(path, outputs, self._openings(at, even), resolved)

        if self._nested or len(path.nodes) > _MOST_NESTED_NODES or not has_bends(path):
            found = iter(walk(path.outputs, resolved=False))
        else:
            found = iter(forward(path, walk, nested=True))
        return [None if node is None else next(found) for node in nodes]


def _plus(x: Node | None, y: Node | None) -> Node | None:
    return x if y is None else y if x is None else add(x, y)


def _step(node: Node, tangents: Seeds, resolved: bool = False) -> None:
    """Add a node's tangent to a probe's. Unless `resolved`, a forward bend gets no limit."""
    incoming = [tangents.get(operand.serial) for operand in node.operands]
    present = [each for each in incoming if each is not None]
    if not present:
        return
    check_unreleased(node)
    if node.notes and node.notes.rule:  # a PyLayer, which has no tangent to ask for
        unknown = [constant(np.full(shape, np.nan).astype(dtype)) for shape, dtype in node.shape]
        tangents[node.serial] = unknown  # type: ignore[assignment]
        return
    found = node.primitive.tangent(node, incoming)
    if node.primitive is settled:
        found = where(node.equals(0), ABSENT, found)
    elif node.primitive is bend and incoming[1] is not None and not resolved:
        seed, _, _, inverse = node.operands
        if node.params["kind"] != "abs" and not node.params["reverse"]:
            quotient = scale(scale_both(seed, incoming[1]), inverse)
            found = _plus(found, where(inverse.differs(0), quotient, ABSENT))
    if (total := _plus(found, tangents.get(node.serial))) is not None:
        tangents[node.serial] = total


def _tangents(
    path: Path, outputs: Sequence[Node], seeds: Seeds, resolved: bool = False
) -> list[Node | None]:
    tangents = dict(seeds)
    for node in path.nodes:
        _step(node, tangents, resolved)
    return [tangents.get(output.serial) for output in outputs]


def _chosen(limit: Node, quotient: Node, agree: Node, is_level: Node, is_lenient: bool) -> Node:
    """The limit where the probes `agree` and the slope by the divisor is 0 (`is_level`)."""
    if is_lenient:  # the kinks of two factors may cancel, as in (1 + |x|) exp(-|x|)
        return where(agree, limit, where(is_level, quotient, ABSENT))
    return where(agree & is_level, limit, quotient)


def _reverse_limit(
    kink: _Kink, probes: dict[tuple[int, bool], Seeds], hidden: Seeds
) -> Node | None:
    """seed / divisor at the kinks, and absent elsewhere."""
    seed, is_abs, unseen = kink.seed, kink.kind == "abs", hidden.get(kink.seed.serial)
    if is_abs and unseen is None and seed.serial not in probes[0, True]:
        return None
    slope, size, reach = kink.across(seed), kink.largest(seed), kink.reach(kink.size)
    quotient, found = scale(slope, kink.inverse), absent_like(kink.inverse)

    def ratio(at: int, even: bool) -> Node:
        change = kink.across(_number(probes[at, even].get(seed.serial), seed))
        return scale(change, kink.per_opening(at, even))

    for at, sites in kink.sites.items():
        limit = ratio(at, True)
        first, second = stop(limit), stop(ratio(at, False))
        agree = kink.agree(first, second, kink.rounding * size / kink.reach(kink.largest))
        if unseen is not None:
            agree = agree & (abs(stop(kink.across(unseen))) <= kink.tolerance * kink.size(unseen))
        # A limit that hardly depends on the side belongs to a function that varies on a scale of 1.
        is_gentle = abs(first - second) <= kink.tolerance**2 * abs(first)
        noise = kink.rounding * (size + abs(first) * where(is_gentle, reach + 1, reach))
        is_level = abs(stop(slope) - first * kink.across(stop(kink.source))) <= noise
        found = where(sites, _chosen(kink.guarded(limit), quotient, agree, is_level, is_abs), found)
    return scale(found, constant(seed.dtype.type(0.5))) if kink.is_pair else found


@contextmanager
def _known(limits: Seeds) -> Iterator[None]:
    token = LIMITS.set(limits)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        LIMITS.reset(token)


def forward(
    path: Path, walk: Callable[[Sequence[Node]], list[Node | None]], nested: bool = False
) -> list[Node | None]:
    """The outputs' tangents, limits included. `walk` gives those of any nodes of the path."""
    with _known({}):
        probes, count = _Probes(path, nested), len(path.outputs)
        with _known(probes.reverse_limits()):
            found = walk([*path.outputs, *(kink.offset for kink in probes.forward)])
        terms = [x if x is None else limit_term(x) for x in probes.forward_terms(found[count:])]
        return list(map(_plus, found[:count], terms))


@contextmanager
def reverse(
    path: Path, seeds: Terms, transposed: Callable[..., Terms]
) -> Iterator[tuple[list[Node], list[Node | None]]]:
    """The outputs and seeds with which a reverse walk, made inside, includes the limits."""
    with _known({}):
        probes = _Probes(path)
        offsets = [kink.offset for kink in probes.forward]

        def linear(changes: Terms) -> list[tuple[Node | None, Node | None]]:
            pairs = zip(probes.forward_terms(changes), seeds, strict=True)
            return [(term, seed) for term, seed in pairs if seed is not None]

        further = transposed(linear, offsets) if offsets else []
        with _known(probes.reverse_limits()):
            yield [*path.outputs, *offsets], [*seeds, *further]
