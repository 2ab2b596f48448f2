from importlib.util import find_spec

import pytest

from autodiff_perf import timing
from autodiff_perf.brusselator import Brusselator
from autodiff_perf.case import EVALUATION, OURS, SCIPY
from autodiff_perf.checks import WrongResultError
from autodiff_perf.speed import measure_speed

CASE = Brusselator(side=7)


def test_every_contender_agrees_with_the_closed_form(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 1)
    peers = ["CasADi"] if find_spec("casadi") else []
    (speed,) = measure_speed(CASE, "float64", [CASE.default_batch], peers)
    assert speed.failure is None
    assert set(speed.best) == {OURS, EVALUATION, SCIPY, *peers}


@pytest.mark.parametrize("library", [OURS, SCIPY])
def test_a_wrong_result_fails(library):
    inputs = CASE.inputs(CASE.default_batch)
    (contender,) = CASE.contenders(library)
    result = contender.collect(contender.bind(inputs)())
    with pytest.raises(WrongResultError):
        (contender.check or CASE.check)(inputs, result * 1.001)
