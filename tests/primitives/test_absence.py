"""What was not selected contributes exactly zero, whichever primitive made it."""

import numpy as np
import pytest
from primitive_case import subsets
from primitive_table import CASES

from autodiff.core.node import constant, full
from autodiff.primitives.identity import stand_in
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.absence import ABSENT, is_absent


@pytest.mark.parametrize("poison", [np.nan, np.inf, 0.0, -1.0])
@pytest.mark.parametrize("case", [case for case in CASES if case.differentiable], ids=str)
def test_an_absent_seed_stays_absent_whatever_the_operands(case, poison):
    arrays = [np.full_like(x, poison) if x.dtype.kind == "f" else x for x in case.arguments()]
    for positions in subsets(case.differentiable):
        nodes = list(map(constant, arrays))
        inputs = [stand_in(nodes[at]) for at in positions]
        for at, node in zip(positions, inputs, strict=True):
            nodes[at] = node
        try:
            with np.errstate(all="ignore"):
                y = case(*nodes)
        except np.linalg.LinAlgError:
            pytest.skip("a singular matrix has no factorisation to differentiate")
        path = Path([y], inputs)
        tangents = push_forward(path, [full(x.shape, ABSENT, x.dtype) for x in inputs])
        cotangents = pull_back(path, [full(y.shape, ABSENT, y.dtype)])
        for derivative in tangents + cotangents:
            assert is_absent(derivative.value).all()


@pytest.mark.parametrize("case", [case for case in CASES if case.differentiable], ids=str)
def test_a_numeric_zero_does_not_become_absent(case):
    inputs = [constant(x, live=x.dtype.kind == "f") for x in case.arguments()]
    y = case(*inputs)
    path = Path([y], [x for x in inputs if x.live])

    def absent_entries(seed):
        tangents = push_forward(path, [full(x.shape, seed, x.dtype) for x in path.inputs])
        cotangents = pull_back(path, [full(y.shape, seed, y.dtype)])
        return [is_absent(derivative.value).tolist() for derivative in tangents + cotangents]

    assert absent_entries(0.0) == absent_entries(1.0)


@pytest.mark.parametrize("case", [case for case in CASES if case.differentiable], ids=str)
def test_a_tangent_that_underflows_does_not_become_absent(case):
    inputs = [constant(x, live=x.dtype.kind == "f") for x in case.arguments()]
    path = Path([case(*inputs)], [x for x in inputs if x.live])

    def absent_entries(sign, is_tiny):
        def seed(x):
            size = np.finfo(x.dtype).smallest_subnormal if is_tiny else 1
            return full(x.shape, sign * size, x.dtype)

        tangents = push_forward(path, list(map(seed, path.inputs)))
        cotangents = pull_back(path, list(map(seed, path.outputs)))
        return [is_absent(derivative.value).tolist() for derivative in tangents + cotangents]

    assert absent_entries(1, True) == absent_entries(-1, True) == absent_entries(1, False)
