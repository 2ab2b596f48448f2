from dataclasses import replace

import pytest

from autodiff_perf import whole_cases
from autodiff_perf.case import NUMBA, OURS
from autodiff_perf.checks import WrongResultError, check_agreement


@pytest.mark.parametrize("case", [*whole_cases.CASES, whole_cases.GROWTH[0]], ids=lambda x: x.name)
def test_the_result_passes_its_check_and_a_wrong_one_fails(case):
    case = replace(
        case,
        default_batch=min(case.default_batch // 2, 1331 if case.default_batch > 20_000 else 41),
    )
    inputs = case.inputs(case.default_batch)
    (contender,) = case.contenders(OURS)
    result = contender.collect(contender.bind(inputs)())
    case.check(inputs, result)
    with pytest.raises(WrongResultError):
        case.check(inputs, result * 1.001)
    for by_hand in case.contenders(NUMBA):
        check_agreement(result, by_hand.collect(by_hand.bind(inputs)()), "the adjoint by hand")
