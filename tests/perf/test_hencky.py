import numpy as np
import pytest

from autodiff.func import hessian, vmap
from autodiff_perf.hencky import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_both_spellings_match_finite_differences(case):
    inputs = case.inputs(5)
    case.check(inputs, vmap(hessian(case.function(np, "float64")))(*inputs))
