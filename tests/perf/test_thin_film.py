import numpy as np
import pytest

from autodiff_perf.case import OURS
from autodiff_perf.checks import WrongResultError
from autodiff_perf.thin_film import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_check_passes_ours_and_fails_a_wrong_gradient(case):
    inputs, (ours,) = case.inputs(5), case.contenders(OURS)
    result = ours.collect(ours.function(*inputs))
    case.check(inputs, result)
    with pytest.raises(WrongResultError):
        case.check(inputs, result * np.r_[1, [1.001] * 8])
