import numpy as np
import pytest

from autodiff_perf import thin_film
from autodiff_perf.case import OURS
from autodiff_perf.checks import WrongResultError


@pytest.mark.parametrize("case", thin_film.CASES, ids=lambda case: case.name)
def test_the_check_passes_ours_and_fails_a_wrong_gradient(case, monkeypatch):
    monkeypatch.setattr(thin_film, "_INDICES", thin_film._INDICES[:3])
    inputs, (ours,) = case.inputs(5), case.contenders(OURS)
    result = ours.collect(ours.function(*inputs))
    case.check(inputs, result)
    with pytest.raises(WrongResultError):
        case.check(inputs, result * np.r_[1, [1.001] * 3])
