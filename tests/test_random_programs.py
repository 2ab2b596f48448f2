"""Random programs agree across NumPy, finite differences, both modes and every way to run them.

RANDOM_PROGRAMS=50 runs fifty times as many. Add NUMBA_BOUNDSCHECK=1 for the prebuilt kernels.
"""

import os
import re
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
from differences import assert_close, slope
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from random_programs.generator import ALL, SIZES, Program, contracted, directions, programs
from random_programs.guards import guarded
from random_programs.steps import EVERYTHING, NAMES

from autodiff import special, static, to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap
from autodiff.numpy_api.registry import IMPLEMENTATIONS, SCIPY_UFUNCS, name_of

EFFORT = int(os.environ.get("RANDOM_PROGRAMS", "1"))
MODES = ["r", "f", "rr", "rf", "fr", "ff", "rrr", "rfr", "frf", "fff"]
LEFT_OUT = {
    "give no array": "can_cast common_type iscomplexobj isrealobj may_share_memory ndim "
    "result_type shape shares_memory size",
    "have a shape that depends on values": "argwhere flatnonzero nonzero",
    "jump at every float": "nextafter spacing",
}

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")


@pytest.fixture(autouse=True, scope="module")
def _guards():
    with guarded():
        yield


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def tolerance(program):
    return 1e-10 if program.dtype == np.float64 else 2e-3


def assert_all_close(found, expected, program):
    for one, other in zip(found, expected, strict=True):
        assert np.asarray(one).dtype == other.dtype
        assert_close(one, other, tolerance(program))


def check_numpy(program):
    arguments = program.arguments()
    assert_all_close([program(*map(to_tensor, arguments)).numpy()], [program(*arguments)], program)


def check_modes(program):
    arguments = program.arguments()
    for order in (1, 2, 3):
        first, *others = (
            contracted(program.derivative(modes)(*arguments))
            for modes in MODES
            if len(modes) == order
        )
        assert_close(others, [first] * len(others), tolerance(program))


def check_differences(program):
    """Whether there was room for them: with a kink in reach, two step sizes disagree."""
    arguments = program.arguments()
    pairs = list(zip(arguments, directions(arguments), strict=True))
    for modes in ("", "r", "rr"):

        def moved(step, lower=program.derivative(modes)):  # noqa: B008
            return np.concatenate(lower(*(x + step * d for x, d in pairs)), axis=None)

        coarse, fine = slope(moved), 4 * slope(lambda step: moved(step / 4))
        if np.abs(coarse - fine).max() > 1e-8 * max(1, np.abs(fine).max()):
            return False
        for mode in "fr":
            found = program.derivative(modes + mode)(*arguments)
            found = contracted(found) if not modes else np.concatenate(found, axis=None)
            assert_close(np.ravel(found), fine, 1e-7)
    return True


def whole_derivative(program, modes):
    """The value and a derivative. Small programs may give whole matrices."""
    if modes in MODES:
        derivative = program.derivative(modes)
        return lambda *x: [program(*x), *derivative(*x)]
    matrix = hessian(program.scalar) if modes is hessian else modes(program)
    return lambda *x: [program(*x), matrix(*x)]


def check_jit(program, modes):
    function = whole_derivative(program, modes)
    compiled = jit(function)
    for arguments in map(program.arguments, (0, 1)):
        assert_all_close(compiled(*arguments), function(*arguments), program)


def check_static(program, order):
    arguments = program.arguments()
    with static.program_guard(static.Program()) as recorded:
        inputs = [static.data(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arguments)]
        for x in inputs:
            x.stop_gradient = False
        found = [program.scalar(*inputs)]
        for _ in range(order):
            found = static.gradients(contracted(found), inputs)
            found = [0 * x if g is None else g for g, x in zip(found, inputs, strict=True)]
    found = static.Executor().run(recorded, dict(zip(inputs, arguments, strict=True)), found)
    assert_all_close(found, program.derivative("r" * order)(*arguments), program)


def batch(program, size):
    """Axes, batched arguments, three distinct samples, and which of those each row is."""
    random = np.random.default_rng(program.seed)
    axes = tuple(
        None if at and random.random() < 0.4 else int(random.integers(len(shape) + 1))
        for at, shape in enumerate(program.shapes)
    )
    samples = [
        [program.arguments(0 if axis is None else row)[at] for at, axis in enumerate(axes)]
        for row in range(3)
    ]
    rows = random.integers(3, size=size)
    return axes, stacked(samples, rows, axes, lambda column: column[0]), samples, rows


def stacked(samples, rows, axes, unmapped=None):
    columns = [np.stack(column)[rows] for column in zip(*samples, strict=True)]
    return [
        unmapped(column) if axis is None else np.moveaxis(column, 0, axis)
        for column, axis in zip(columns, axes, strict=True)
    ]


def check_batch(program, modes, size):
    axes, arguments, samples, rows = batch(program, size)
    function = whole_derivative(program, modes)
    results = [function(*sample) for sample in samples]
    expected = stacked(results, rows, [0] * len(results[0]))
    for mapped in (vmap(function, axes), jit(vmap(function, axes))):
        assert_all_close(mapped(*arguments), expected, program)


def check_sum_over_batch(program, size):
    axes, arguments, samples, rows = batch(program, size)
    mapped = vmap(program.scalar, axes)
    gradients = [grad(program.scalar, ALL)(*sample) for sample in samples]
    expected = stacked(gradients, rows, axes, lambda column: column.sum(0))
    found = jit(grad(lambda *x: np.sum(mapped(*x)), ALL))(*arguments)
    assert_all_close(found, expected, program)


def batch_size(program, wanted):
    return max(2, min(wanted, 100_000 // max(x.size for x in program.arguments())))


def check_route(program, route, size):
    random = np.random.default_rng(program.seed)
    # Each order more than doubles the time that large programs take to compile.
    highest = 3 if size == "small" else 1 if EFFORT == 1 else random.choice([1, 1, 2, 2, 3])
    choices = [modes for modes in MODES if len(modes) <= highest]
    choices += [jacfwd, jacrev, hessian] * (size == "small")
    modes = choices[random.integers(len(choices))]
    rows = batch_size(program, int(random.choice([1, 3, 11, 67, 8203])))
    if route == "jit":
        check_jit(program, modes)
    elif route == "static":
        check_static(program, random.integers(highest) + 1)
    elif route == "batch":
        check_batch(program, modes, rows)
    else:
        check_sum_over_batch(program, rows)


def test_the_steps_use_every_operation():
    paths = set(re.findall(r"\b(?:np|scipy|special)\.[\w.]+(?=\()", "\n".join(EVERYTHING)))
    used = {name_of(attrgetter(path)(SimpleNamespace(**NAMES))) for path in paths if "np." in path}
    registered = {name for name in map(name_of, IMPLEMENTATIONS) if name.startswith("np.")}
    assert registered - used == {f"np.{name}" for name in " ".join(LEFT_OUT.values()).split()}
    assert paths >= {f"special.{name}" for name in special.__all__}
    assert paths >= {f"scipy.special.{name}" for name in SCIPY_UFUNCS}


@pytest.mark.parametrize("start", range(0, len(EVERYTHING), 8))
def test_every_step_fits_some_operands_and_is_right(start):
    wishes = [(step, 0) for step in EVERYTHING[start : start + 8]]
    unused = {step for step, _ in wishes}
    for shapes in ([(3,), (3, 3), (2, 3, 3)], [(4,), (4, 4), (1,)], [(6,), (6,), (6, 3)]):
        if unused:
            program = Program(shapes, [wish for wish in wishes if wish[0] in unused])
            unused -= {step for step, *_ in program.steps}
            check_numpy(program)
            assert_close(*(contracted(program.derivative(m)(*program.arguments())) for m in "fr"))
    assert not unused


@pytest.mark.parametrize("size", SIZES)
@examples(5)
@given(data=st.data())
def test_values_and_modes_agree(size, data):
    program = data.draw(programs(size, "modes"))
    check_numpy(program)
    check_modes(program)


@pytest.mark.parametrize("size", ["small", "medium"])
@examples(5)
@given(data=st.data())
def test_three_orders_match_finite_differences(size, data):
    program = data.draw(programs(size, "differences"))
    assume(program.dtype == np.float64 and check_differences(program))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("route", ["jit", "static", "batch", "sum over batch"])
@examples(1)
@given(data=st.data())
def test_compiled_matches_eager(route, size, data):
    check_route(data.draw(programs(size, route)), route, size)
