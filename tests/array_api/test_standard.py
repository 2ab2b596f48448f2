"""Every function of the standard, against its reference implementation."""

import array_api_strict as strict
import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff import Tensor, TraceError, to_tensor
from autodiff.func import grad, jacrev, jit

xp = to_tensor(0.0).__array_namespace__()
RANDOM = np.random.default_rng(2)
M = RANDOM.uniform(0.1, 0.3, (3, 3)) + np.diag([0.2, 0.4, 0.6])
VALUES = {
    "m": M,
    "s": M.astype(np.float32),
    "z": M + 1j * M.T**2,
    "v": np.array([0.7, 0.2, 0.5]),
    "n": np.array([[2, 1, 2], [0, 2, 1], [1, 1, 0]]),
    "p": M > 0.2,
}
OF_FLOATS = """abs acos asin asinh atan atanh conj cos cosh exp expm1 isfinite isinf isnan log log1p
log2 log10 negative positive real reciprocal round sign sin sinh sqrt square tan tanh mean sum prod
empty_like ones_like zeros_like flip matrix_transpose tril triu unstack count_nonzero nonzero all
any linalg.det linalg.inv linalg.pinv linalg.slogdet linalg.svdvals linalg.trace linalg.diagonal
linalg.cholesky linalg.eigvalsh linalg.matrix_norm linalg.vector_norm linalg.matrix_rank
linalg.matrix_transpose unique_all unique_counts unique_inverse fft.fftshift fft.ifftshift"""
OF_REALS = "ceil floor trunc signbit max min argmax argmin sort argsort std var"
OF_TWO = """add subtract multiply divide pow equal not_equal matmul tensordot vecdot linalg.cross
linalg.matmul linalg.solve linalg.tensordot linalg.vecdot"""
OF_TWO_REALS = """atan2 copysign hypot logaddexp maximum minimum nextafter floor_divide remainder
greater greater_equal less less_equal"""
OF_INTEGERS = """bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift add pow
maximum matmul isin"""
OTHERS = """
xp.acosh(m + 1); xp.imag(z); xp.bitwise_invert(n); xp.logical_not(p); xp.logical_and(p, p.T)
xp.logical_or(p, p.T); xp.logical_xor(p, p.T); xp.where(p, m, 0.0); xp.where(p, 1j, z)
xp.clip(m, 0.2, v); xp.clip(s, max=0.3); xp.clip(n, min=1); xp.clip(m); xp.ceil(n); xp.round(n)
xp.arange(1, 7, 2); xp.arange(3, dtype=xp.float32); xp.linspace(0, 1, num=3, endpoint=False)
xp.linspace(0, 1j, 3); xp.eye(2, 3, k=1); xp.zeros(2); xp.ones((1, 2), dtype=xp.complex64)
xp.empty((0, 2)); xp.full((2,), 3); xp.full(2, 1j); xp.full_like(s, 2, device=s.device)
xp.zeros_like(m, dtype=xp.complex128); xp.ones_like(z, dtype=xp.float64); xp.asarray([True])
xp.asarray([[1, 2]], dtype=xp.float32); xp.asarray(1j); xp.asarray(m, dtype=xp.complex128)
xp.asarray(z, copy=True); xp.astype(n, xp.float32, device=n.device); xp.astype(m, xp.complex64)
xp.from_dlpack(m); xp.meshgrid(v, v[:2], indexing="ij"); m.to_device(m.device); m.mT @ v
xp.broadcast_arrays(m, v); xp.broadcast_to(v, (2, 3)); xp.concat([m, s], axis=None)
xp.stack((m, m), axis=-1); xp.expand_dims(m, axis=1); xp.squeeze(m[:1, :], axis=0)
xp.moveaxis(z, 0, 1); xp.permute_dims(m, (1, 0)); xp.reshape(m.T, (-1,), copy=True)
xp.repeat(m, n[0, :], axis=1); xp.roll(m, (1, 2), axis=(0, 1)); xp.tile(v, (2, 1))
xp.take(m, n[0, :], axis=1); xp.take_along_axis(m, n); xp.searchsorted(xp.sort(v), m, side="right")
xp.sort(m, axis=0, descending=True); xp.argsort(n, descending=True); xp.argsort(n, stable=True)
xp.unique_all(n); xp.sort(xp.unique_values(n)); xp.isin(n, n[0, :]); xp.isin(1, n)
xp.cumulative_sum(m, axis=1, include_initial=True); xp.cumulative_prod(v)
xp.cumulative_sum(z, axis=0)
xp.cumulative_prod(z, axis=1, include_initial=True); xp.diff(m, n=2, append=m); xp.sum(n, axis=(0,))
xp.std(m, axis=0, correction=1, keepdims=True); xp.prod(s, dtype=xp.float64); m[p]; m[n, n.T]
xp.linalg.outer(v, v); xp.linalg.matrix_power(m, -2); xp.linalg.eigh(m); xp.linalg.svd(m)
xp.linalg.qr(m); xp.linalg.pinv(xp.stack([m, m]), rtol=v[1:]); xp.linalg.matrix_rank(m, rtol=0.5)
xp.linalg.eig(z); xp.linalg.eigvals(z); xp.linalg.eig(m); xp.linalg.eigvals(s); xp.linalg.eigh(z)
xp.fft.fft(z, n=4); xp.fft.ifft(z, norm="ortho"); xp.fft.fftn(z); xp.fft.ifftn(z, axes=(0,))
xp.fft.rfft(s); xp.fft.irfft(z); xp.fft.rfftn(m); xp.fft.irfftn(z); xp.fft.hfft(z); xp.fft.ihfft(m)
xp.fft.fftfreq(4, d=0.5); xp.fft.rfftfreq(5, dtype=xp.float32)
"""
FACTS = """
xp.finfo(s).eps; xp.finfo(xp.complex128).max; xp.iinfo(n).max; xp.can_cast(s, xp.complex64)
xp.result_type(s, z) == xp.complex128; xp.result_type(s, 1.0) == xp.float32; xp.e; xp.pi; xp.inf
xp.isdtype(z.dtype, ("integral", "complex floating")); xp.broadcast_shapes((2, 1), (3,)); xp.newaxis
complex(z[0, 0]); complex(m[0, 0]); float(m[0, 0]); int(n[0, 0]); bool(p[0, 0]); m.size; m.ndim
xp.__array_namespace_info__().default_dtypes()["indexing"] == xp.int64; m.__dlpack_device__()
list(xp.__array_namespace_info__().dtypes(kind="real floating")); xp.__array_api_version__
xp.__array_namespace_info__().capabilities()
xp.__array_namespace_info__().default_device() == m.device
"""


def rows(text):
    return [row for line in text.strip().splitlines() for row in line.split("; ")]


ROWS = [
    *(f"xp.{name}({x})" for name in OF_FLOATS.split() if name != "empty_like" for x in "msz"),
    *(f"xp.{name}({x})" for name in OF_REALS.split() for x in "ms"),
    *(f"xp.{name}({x})" for name in OF_TWO.split() for x in ("m, s.T", "z, m")),
    *(f"xp.{name}(m, m.T)" for name in OF_TWO_REALS.split()),
    *(f"xp.{name}(n, n.T)" for name in OF_INTEGERS.split()),
    "xp.empty_like(m[:0, :])",
    *rows(OTHERS),
]


def evaluate(row, namespace):
    return eval(row, {"xp": namespace} | {k: namespace.asarray(x) for k, x in VALUES.items()})


@pytest.mark.parametrize("row", ROWS)
def test_arrays(row):
    found, expected = evaluate(row, xp), evaluate(row, strict)
    if not isinstance(expected, tuple | list):
        found, expected = [found], [expected]
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        assert isinstance(ours, Tensor)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        rounding = np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours.numpy(), theirs, 30 * rounding, 30 * rounding)


@pytest.mark.parametrize("row", rows(FACTS))
def test_facts(row):
    assert evaluate(row, xp) == evaluate(row, strict)


def test_every_name_is_there_and_has_a_row():
    text = " ".join([*ROWS, FACTS])
    for prefix, ours, theirs in [
        ("", xp, strict),
        ("linalg.", xp.linalg, strict.linalg),
        ("fft.", xp.fft, strict.fft),
    ]:
        for name in theirs.__all__:
            if "strict" not in name.lower() and name not in ("Device", "__version__"):
                assert hasattr(ours, name)
                assert not callable(getattr(theirs, name)) or f"xp.{prefix}{name}(" in text


def test_derivatives_pass_through_what_the_namespace_defines():
    def function(v):
        own = v.__array_namespace__()
        joined = own.asarray([v[0], 2.0, v[1]]) * own.full((3,), v[2]) + own.linspace(v[0], 1, 3)
        return joined + own.fft.fftfreq(3, d=v[1]) + own.from_dlpack(v) + own.unique_all(v).values

    v = VALUES["v"]
    assert_close(jacrev(function)(v), differences.jacobian(function, v), 1e-8)
    assert_close(jit(jacrev(lambda v: xp.sort(v, descending=True)))(v), np.eye(3)[[0, 2, 1]])
    assert_close(jacrev(xp.unique_values)([2.0, 1.0, 2.0]), [[0, 1, 0], [0.5, 0, 0.5]])


def test_membership_of_floats_and_its_inverse():
    """The reference takes integers only, and ignores `invert`."""
    for x, table in [(M, M[0]), (VALUES["z"], VALUES["z"][1]), (M, M[:0])]:
        assert xp.isin(x, table, invert=True).tolist() == np.isin(x, table, invert=True).tolist()


def test_a_0_d_result_takes_assignment_in_code_for_the_standard():
    def clipped(x, namespace):
        total = namespace.sum(x * x)
        total[total > 4] = 4.0
        return total

    assert [jit(grad(lambda x: clipped(x, xp)))(x) for x in (1.0, 3.0)] == [2, 0]
    with pytest.raises(TypeError, match="immutable scalar"):
        clipped(to_tensor(1.0), np)


def test_errors():
    with pytest.raises(ValueError, match="api_version"):
        to_tensor(1.0).__array_namespace__(api_version="1999.12")
    with pytest.raises(ValueError, match='Pass "cpu"'):
        xp.zeros(2, device="gpu")
    with pytest.raises(ValueError, match="copy"):
        xp.asarray(M, copy=False)
    with pytest.raises(ValueError, match="needs a copy"):
        xp.reshape(xp.asarray(M).T, (9,), copy=False)
    with pytest.raises(TraceError, match="DLPack would drop"):
        grad(lambda x: np.from_dlpack(x).sum())(M)
    with pytest.raises(TraceError, match="distinct entries"):
        jit(xp.unique_values)(M)
