"""Points and dtypes that finite differences cannot reach."""

import math

import mpmath
import numpy as np
import pytest

from autodiff.core.graph import trace
from autodiff.core.node import constant
from autodiff.primitives.arithmetic import absolute
from autodiff.primitives.identity import stand_in
from autodiff.primitives.indexing import checked_index
from autodiff.primitives.logic import cast
from autodiff.primitives.powers import power, raise_to
from autodiff.primitives.transcendental import tanh
from autodiff.transforms.jacobians import forward_jacobian, reverse_jacobian

both_modes = pytest.mark.parametrize("jacobian", [forward_jacobian, reverse_jacobian])


def number(value):
    return constant(np.float64(value))


def orders(jacobian, function, point, highest):
    x = stand_in(number(point))
    with np.errstate(all="ignore"):
        found = [function(x)]
    for _ in range(highest):
        found.append(jacobian(found[-1:], [x])[0][0])
    return [float(node.value) for node in found]


@both_modes
@pytest.mark.parametrize("exponent", range(5))
def test_whole_powers_have_exact_derivatives_at_zero(jacobian, exponent):
    expected = [math.factorial(exponent) * (order == exponent) for order in range(6)]
    assert orders(jacobian, lambda x: raise_to(x, exponent), 0, 5) == expected
    assert orders(jacobian, lambda x: power(x, number(exponent)), 0, 5) == expected


@both_modes
def test_a_power_of_zero_is_flat_in_its_exponent(jacobian):
    assert orders(jacobian, lambda y: power(number(0), y), 1.5, 3) == [0, 0, 0, 0]


@both_modes
@pytest.mark.parametrize("exponent", [-33, -2, -1, -0.5, 0.3, 0.5, 1.5, 2.5, 32, 40])
def test_every_route_to_a_fixed_power(jacobian, exponent):
    expected = [math.prod(exponent - k for k in range(n)) * 1.3 ** (exponent - n) for n in range(4)]
    found = orders(jacobian, lambda x: raise_to(x, exponent), 1.3, 3)
    np.testing.assert_allclose(found, expected, rtol=1e-13)


@both_modes
@pytest.mark.parametrize("point", [-40, 20, 300])
def test_tanh_keeps_its_slope_in_the_tails(jacobian, point):
    with mpmath.workprec(2000):
        expected = [float(mpmath.diff(mpmath.tanh, point, order)) for order in range(4)]
    np.testing.assert_allclose(orders(jacobian, tanh, point, 3), expected, rtol=1e-13)


@both_modes
def test_abs_has_slope_zero_at_its_kink(jacobian):
    assert orders(jacobian, absolute, 0, 2) == [0, 0, 0]


@pytest.mark.parametrize(("source", "target"), [("float32", "float64"), ("float64", "float32")])
def test_a_tangent_has_the_dtype_of_the_result_and_a_cotangent_that_of_the_operand(source, target):
    x = stand_in(constant(np.array([1.5, -2], source)))
    y = cast(x * x, target)
    for jacobian, dtype in [(forward_jacobian, target), (reverse_jacobian, source)]:
        ((found,),) = jacobian([y], [x])
        np.testing.assert_array_equal(found.value, np.diag([3, -4]).astype(dtype), strict=True)


@pytest.mark.parametrize("wrong", [3, -4])
def test_an_index_is_checked_as_soon_as_it_is_known(wrong):
    good, bad = constant(np.array([-3, 2])), constant(np.array([0, wrong]))
    graph = trace(lambda index: [checked_index(index, 3)], [good.spec])
    assert graph(good)[0].value.tolist() == [0, 2]
    with pytest.raises(IndexError, match=f"Index {wrong} is out of range .* from -3 to 2"):
        checked_index(bad, 3)
    with pytest.raises(IndexError, match=r"An index is out of range .* from -3 to 2"):
        graph(bad)
