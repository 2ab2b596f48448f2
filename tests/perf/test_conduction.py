import pytest
import scipy.sparse.linalg

from autodiff_perf import timing
from autodiff_perf.case import EVALUATION, OURS
from autodiff_perf.checks import WrongResultError
from autodiff_perf.conduction import Conduction
from autodiff_perf.speed import measure_speed

CASE = Conduction(side=7)
INPUTS = CASE.inputs(CASE.default_batch)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_gradient_is_checked_and_timed_beside_the_solve(dtype, monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 1)
    (speed,) = measure_speed(CASE, dtype, [CASE.default_batch], [])
    assert speed.failure is None
    assert set(speed.best) == {OURS, EVALUATION}


def test_every_timed_call_factorises(monkeypatch):
    calls, original = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(a) or original(*a, **k)
    )
    contenders = [*CASE.contenders(OURS), CASE.contenders(EVALUATION)[0]]
    for contender in contenders * 3:
        contender.function(INPUTS[0] + 1)
    assert len(calls) == 6


def test_a_wrong_result_fails():
    (contender,) = CASE.contenders(OURS)
    with pytest.raises(WrongResultError):
        CASE.check(INPUTS, contender.function(*INPUTS) * 1.001)
