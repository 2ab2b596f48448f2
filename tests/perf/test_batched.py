import numpy as np
import pytest

from autodiff_perf import machine, writing
from autodiff_perf.batched import CASES
from autodiff_perf.case import OURS, cast
from autodiff_perf.memory import measure_memory


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_workload_matches_finite_differences(case):
    inputs = case.inputs(37)
    (contender,) = case.contenders(OURS)
    case.check(inputs, contender.bind(inputs)())


def test_constants_do_not_promote_float32_samples():
    for case in CASES:
        assert case.function(np, "float32")(case.inputs(1)[0][0].astype("f4")).dtype == np.float32
    (mixture,) = (case for case in CASES if case.name == "gaussian_mixture")
    inputs = cast(mixture.inputs(37), "float32")
    mixture.check(inputs, mixture.contenders(OURS, "float32")[0].bind(inputs)())


def test_the_floor_writes_every_byte():
    for size in (1, 65_536, 1_000_003):
        np.testing.assert_array_equal(writing.writer(size)(), np.ones(size, np.uint8), strict=True)


def test_only_the_network_is_left_out_of_the_mean():
    assert [case.name for case in CASES if not case.in_mean] == ["tanh_network"]


@pytest.mark.skipif(not machine.STATUS.exists(), reason="memory is read from Linux's /proc")
def test_peak_memory_is_about_input_plus_output():
    result = measure_memory(CASES[0], 200_000, threads=machine.count_cores())
    assert result.failure is None
    assert result.data_bytes == 200_000 * (8 + 8 * 8) * 8
    assert 0.9 < result.peak_bytes / result.data_bytes < 1.1
