"""Forward mode through a hook or a `PyLayer`, which have only a reverse rule.

That rule is linear in its cotangent. Recording one run of it, and walking the record backwards,
applies its transpose, which is the forward rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.core.node import Node, Notes, Spec, constant
from autodiff.core.state import setting
from autodiff.transforms.opaque import REMEDY, run_hooks
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

Terms = Sequence[Node | None]


def layer_tangent(node: Node, tangents: Terms) -> Terms:
    """One tangent for each result of a `PyLayer`."""
    wanted = [tangent is not None for tangent in tangents]
    indices = [index for index, spec in enumerate(node.shape) if spec.dtype.kind == "f"]

    def rule(seeds: Sequence[Node]) -> Terms:
        return node.primitive.cotangent(node, dict(zip(indices, seeds, strict=True)), wanted)

    specs = [node.shape[index] for index in indices]
    results = _transpose(rule, specs, tangents, f"{node.primitive.name}.backward")
    found = dict(zip(indices, results, strict=True))
    return [found.get(index) for index in range(len(node.shape))]


def hooked_tangent(notes: Notes, tangent: Node) -> Node | None:
    return _transpose(
        lambda seeds: [run_hooks(notes, seeds[0])], [tangent.spec], [tangent], "a hook"
    )[0]


def _transpose(
    rule: Callable[[Sequence[Node]], Terms], specs: Sequence[Spec], tangents: Terms, name: str
) -> Terms:
    """The transpose of the linear `rule`, whose arguments have `specs`, applied to `tangents`."""
    random = np.random.default_rng(0)

    def probe(spec: Spec, live: bool = False) -> Node:
        return constant(np.asarray(random.uniform(0.5, 1.5, spec.shape), spec.dtype), live)

    seeds = [probe(spec, live=True) for spec in specs]
    with setting(recording=True):
        terms = rule(seeds)
    results = [term for term in terms if term is not None]
    for result in results:
        result.require_value(f"Forward mode through {name}", REMEDY)
    path = Path(results, seeds)
    weights = [probe(result.spec) for result in results]
    with setting(recording=False):
        pulled = pull_back(path, weights)
    single = any(node.dtype == np.float32 for node in path.nodes)
    tolerance = np.finfo(np.float32 if single else np.float64).eps ** 0.5
    _check_adjoint(_products(weights, results), _products(seeds, pulled), tolerance, name)
    return pull_back(path, [t for t, term in zip(tangents, terms, strict=True) if term is not None])


def _products(left: Sequence[Node], right: Terms) -> list[np.ndarray]:
    return [x.value * y.value for x, y in zip(left, right, strict=True) if y is not None]


def _check_adjoint(
    forward: list[np.ndarray], backward: list[np.ndarray], tolerance: float, name: str
) -> None:
    """If all of a linear rule L was recorded, then <w, L u> = <u, L^T w>."""
    both = forward + backward
    gap = abs(sum(map(np.sum, forward)) - sum(map(np.sum, backward)))
    if gap > tolerance * sum(np.sum(np.abs(each)) for each in both):
        raise RuntimeError(
            f"Forward mode needs {name} to be linear in its gradient and written in tensor "
            "operations, without .numpy() or detach(). Rewrite it so, use reverse mode, or give "
            "the rule with autodiff.func.custom_jvp."
        )
