from importlib.util import find_spec

import pytest

from autodiff_perf import timing
from autodiff_perf.brusselator import Brusselator
from autodiff_perf.case import EVALUATION, OURS, SCIPY
from autodiff_perf.checks import WrongResultError
from autodiff_perf.mesh_hessian import MeshHessian
from autodiff_perf.speed import measure_speed

GRID, MESH = Brusselator(side=7), MeshHessian(side=6)


@pytest.mark.parametrize(("case", "others"), [(GRID, [SCIPY]), (MESH, [])])
def test_every_contender_agrees_with_the_closed_form(case, others, monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 1)
    peers = ["CasADi"] if find_spec("casadi") else []
    (speed,) = measure_speed(case, "float64", [case.default_batch], peers)
    assert speed.failure is None
    assert set(speed.best) == {OURS, EVALUATION, *others, *peers}


@pytest.mark.parametrize(("case", "library"), [(GRID, OURS), (GRID, SCIPY), (MESH, OURS)])
def test_a_wrong_result_fails(case, library):
    inputs = case.inputs(case.default_batch)
    (contender,) = case.contenders(library)
    result = contender.collect(contender.bind(inputs)())
    with pytest.raises(WrongResultError):
        (contender.check or case.check)(inputs, result * 1.001)
