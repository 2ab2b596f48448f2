import numpy as np
import pytest

from autodiff_perf.checks import WrongResultError, check_agreement, check_batched_derivative

SAMPLES = np.random.default_rng(0).uniform(0.5, 1.0, (101, 3))
HESSIANS = 6 * SAMPLES[:, :, None] * np.eye(3)


def cubes(x):
    return np.sum(x**3)


def changed(entry, amount):
    result = HESSIANS.copy()
    result[entry] += amount
    return result


@pytest.mark.parametrize("batch", [1, 2, 101])
def test_right_derivatives_pass(batch):
    check_batched_derivative(cubes, 2, SAMPLES[:batch], HESSIANS[:batch])


def test_a_jacobian_has_the_output_axis_first():
    matrix = np.arange(6.0).reshape(2, 3)
    check_batched_derivative(lambda x: matrix @ x, 1, SAMPLES, np.tile(matrix, (101, 1, 1)))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (changed((0, 1, 1), 1e-3), r"entry \(1, 1\) .* sample 0"),
        (changed((99, 0, 2), 1e-3), r"entry \(0, 2\) .* sample 99"),
        (changed((100, 2, 2), np.nan), "nan.* sample 100"),
        (changed((7, 0, 0), np.inf), "not finite"),
        (HESSIANS[:-1], r"expected float64 \(101, 3, 3\)"),
        (HESSIANS.astype(np.float32), "got float32"),
    ],
)
def test_wrong_derivatives_fail_both_checks(result, message):
    with pytest.raises(WrongResultError, match=message):
        check_batched_derivative(cubes, 2, SAMPLES, result)
    with pytest.raises(WrongResultError):
        check_agreement(result, HESSIANS, "a peer")


def test_a_peer_is_compared_at_every_entry_to_within_rounding():
    check_agreement(HESSIANS * (1 + 1e-14), HESSIANS, "a peer")
    with pytest.raises(WrongResultError, match=r"entry \(7, 0, 1\) .* from a peer"):
        check_agreement(changed((7, 0, 1), 1e-7), HESSIANS, "a peer")
