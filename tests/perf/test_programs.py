import pytest

from autodiff_perf import callers, programs, startup
from autodiff_perf.case import NUMBA, OURS
from autodiff_perf.checks import WrongResultError

ROWS = [(case, OURS) for case in programs.CASES]
ROWS += [(case, library) for case in (callers.CASE, startup.CASE) for library in (OURS, NUMBA)]


@pytest.mark.parametrize(("case", "library"), ROWS, ids=lambda each: getattr(each, "name", each))
def test_the_result_passes_its_check_and_a_wrong_one_fails(case, library):
    inputs = case.inputs(37)
    (contender,) = case.contenders(library)
    result = contender.collect(contender.bind(inputs)())
    case.check(inputs, result)
    with pytest.raises(WrongResultError):
        case.check(inputs, result * 1.001)
