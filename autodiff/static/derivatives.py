"""Appending derivatives to a program. Each is recorded, so they nest in any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.core.errors import check_flag
from autodiff.core.node import Node
from autodiff.core.state import setting
from autodiff.eager import grad
from autodiff.primitives.identity import stand_in
from autodiff.static.program import Program, Variable, owner
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.backward_pass import list_seeds, read_gradient, read_seeds
from autodiff.tensor.gradients import source_node
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import Walk, settle
from autodiff.transforms.linearity import NotLinearError, linear_part
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

Results = list[Tensor | None]


def gradients(
    targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None
) -> Results:
    """For each input, the gradient summed over `targets`, or None if it is unused or stopped.

    `target_gradients` has a seed for each target, by default ones. The variables, or names, in
    `no_grad_set` count as constants.
    """
    ys, xs = _variables(targets, "targets"), _variables(inputs, "inputs")
    seeds = _seeds(target_gradients, ys, "target_gradients")
    blocked = _blocked(no_grad_set, owner([*ys, *xs, *seeds], "gradients"))
    owner([*ys, *xs, *blocked], "gradients")
    distinct = list(dict.fromkeys(xs))
    found = grad(ys, distinct, seeds, create_graph=True, allow_unused=True, no_grad_vars=blocked)
    by_input = dict(zip(distinct, found, strict=True))
    return [by_input[x] for x in xs]


def forward_grad(outputs: Any, inputs: Any, grad_inputs: Any = None) -> Any:
    """For each output, the tangent summed over `inputs`, or None if it depends on none of them.

    `grad_inputs` has a seed for each input, by default ones. A bare output gives a bare result.
    """
    ys, xs = _variables(outputs, "outputs"), _variables(inputs, "inputs")
    seeds = _seeds(grad_inputs, xs, "grad_inputs")
    owner([*ys, *xs, *seeds], "forward_grad")
    tangents = _walk(push_forward, ys, xs, seeds, "An entry of grad_inputs")
    return tangents[0] if isinstance(outputs, Tensor) else tangents


def linearize(xs: Any, ys: Any, xs_dot: Any = None) -> tuple[list[Tensor], Results]:
    """The lists `(xs_dot, ys_dot)`: live tangents of `xs`, and those of `ys`, linear in them.

    A tangent that is not given is a new variable, named like `x_dot`, which is ones unless it is
    fed. An entry of `ys_dot` is None if its output depends on none of `xs`.
    """
    xs, ys = _variables(xs, "xs"), _variables(ys, "ys")
    seeds = _seeds(xs_dot, xs, "xs_dot")
    program = owner([*xs, *ys, *seeds], "linearize")
    tangents = [
        _live_seed(seed, x, f"{x.name if isinstance(x, Variable) else 'x'}_dot", program)
        for x, seed in zip(xs, seeds, strict=True)
    ]
    return tangents, _walk(push_forward, ys, xs, tangents, "An entry of xs_dot")


def transpose(
    ys_dot: Any, xs_dot: Any, ys_bar: Any = None, retain_fwd: bool = False
) -> tuple[Results, Results]:
    """The lists `(ys_bar, xs_bar)`: the linear map from `xs_dot` to `ys_dot`, applied backwards.

    A cotangent that is not given is a new variable, named like `y_bar`, which is ones unless it is
    fed. Without `retain_fwd`, the program stops listing the map's own operations.
    """
    retain = check_flag(retain_fwd, "retain_fwd")
    listed, xs = _listed(ys_dot), _variables(xs_dot, "xs_dot")
    given = list_seeds(ys_bar, len(listed), "ys_bar")
    # linearize gives None for a constant output.
    kept = [position for position, y in enumerate(listed) if y is not None]
    ys = _variables([listed[at] for at in kept], "ys_dot") if kept or not listed else []
    seeds = _seeds([given[at] for at in kept], ys, "ys_bar")
    program = owner([*xs, *ys, *seeds], "transpose")
    if any(x.stop_gradient for x in xs):
        raise ValueError(
            "xs_dot holds a stopped variable. Pass the xs_dot that linearize returned, or set "
            "stop_gradient = False before computing ys_dot."
        )
    inputs = [x.node for x in xs]
    forward = _linear_part([y.node for y in ys], inputs)
    cotangents = {
        position: _live_seed(seed, y, "y_bar", program)
        for position, seed, y in zip(kept, seeds, ys, strict=True)
    }
    results = _walk(pull_back, ys, xs, list(cotangents.values()), "An entry of ys_bar")
    if not retain:
        program.forget([*forward, *program.seeds.intersection(inputs)])
    return [cotangents.get(position) for position in range(len(listed))], results


def _linear_part(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    try:
        return linear_part(outputs, inputs)
    except NotLinearError as error:
        name, remedy = error.operation, "Transpose what linearize returned, or use gradients."
        if not error.positions:
            raise TypeError(f"Cannot transpose {name}, which is not linear. {remedy}") from None
        raise ValueError(
            f"Cannot transpose {name}: its operands at {error.positions} depend on xs_dot, and it "
            f"is not linear in those. {remedy}"
        ) from None


def _walk(
    walk: Walk, ys: Sequence[Tensor], xs: Sequence[Tensor], seeds: Sequence[Any], what: str
) -> Results:
    """Run `push_forward` or `pull_back`. Each result is live, as under `create_graph`."""
    with setting(recording=True):
        outputs, inputs = [y.node for y in ys], list(map(source_node, xs))
        starts = read_seeds(seeds, outputs if walk is pull_back else inputs, what)
        found = [x if x is None else settle(x, x) for x in walk(Path(outputs, inputs), starts)]
        return [x if x is None else wrap(x if x.live else stand_in(x)) for x in found]


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _variables(given: Any, what: str) -> list[Tensor]:
    listed = _listed(given)
    for variable in listed:
        if not isinstance(variable, Tensor):
            raise TypeError(
                f"{what} must be a variable, or a list or tuple of them, but holds a "
                f"{type(variable).__name__}. Declare inputs with static.data."
            )
    if not listed:
        raise ValueError(f"{what} is empty. Give at least one variable.")
    return listed


def _seeds(given: Any, owners: Sequence[Tensor], what: str) -> Sequence[Any]:
    """A seed or None for each owner. A tensor must have its owner's dtype."""
    seeds = list_seeds(given, len(owners), what)
    for seed, like in zip(seeds, owners, strict=True):
        if isinstance(seed, Tensor) and seed.dtype != like.dtype:
            raise ValueError(
                f"{what} has a seed of dtype {seed.dtype} for a variable of dtype {like.dtype}. "
                "Convert it with .astype."
            )
    return seeds


def _live_seed(seed: Any, like: Tensor, stem: str, program: Program) -> Tensor:
    """The seed as a live variable, declared now if it is None, so that it can be transposed."""
    if like.dtype.kind != "f":
        raise TypeError(f"A variable of dtype {like.dtype} has no derivative. Leave it out.")
    if seed is None:
        return program.declare_seed(stem, like.node.spec)
    if isinstance(seed, Tensor) and not seed.stop_gradient:
        return seed
    node = stand_in(read_gradient(seed, like, f"The seed {stem}"))
    return Variable(seed.name, seed.source, node) if isinstance(seed, Variable) else wrap(node)


def _blocked(entries: Any, program: Program) -> list[Tensor]:
    listed = list(entries) if isinstance(entries, set | frozenset) else _listed(entries)
    if entries is None or not listed:
        return []
    named = [program.named(entry) if isinstance(entry, str) else entry for entry in listed]
    return _variables(named, "no_grad_set")
