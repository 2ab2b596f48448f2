import numpy as np
import pytest

from autodiff_perf import eager, run
from autodiff_perf.case import OURS
from autodiff_perf.checks import WrongResultError


@pytest.mark.parametrize("case", eager.CASES, ids=lambda case: case.name)
def test_our_result_passes_its_check_on_every_call_and_a_wrong_one_fails(case):
    assert run.CASES[case.name] is case
    inputs = case.inputs(8)
    (contender,) = case.contenders(OURS)
    call = contender.bind(inputs)
    for _ in range(2):
        case.check(inputs, np.asarray(call()))
    with pytest.raises(WrongResultError, match="closed form"):
        case.check(inputs, np.asarray(call()) * (1 + 1e-6))
    assert case.contenders("JAX") == []
