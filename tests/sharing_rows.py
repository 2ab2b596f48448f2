"""A call of every supported function and method, for the comparison of views and copies.

`a` has shape (3, 3, 3), `m` is a definite (3, 3) matrix, `v` a vector, and `n` holds integers.
"""

import numpy as np

from autodiff.numpy_api.registry import IMPLEMENTATIONS, name_of

OF_ANY_ARRAY = """
all amax amin angle any argmax argmin argsort argwhere around array asanyarray asarray
ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d average block copy count_nonzero
cumprod cumsum diagflat diff ediff1d fix flatnonzero flip i0 imag iscomplex iscomplexobj isneginf
isposinf isreal isrealobj max mean median meshgrid min nan_to_num nancumprod nancumsum nanmax
nanmean nanmin nanprod nanstd nansum nanvar ndim nonzero ones_like prod ptp ravel real round shape
sinc size sort squeeze std sum transpose var zeros_like common_type result_type
"""
OF_A_MATRIX = """
cov diag diagonal fliplr flipud gradient matrix_transpose rot90 trace trapezoid tril triu unstack
linalg.cholesky linalg.det linalg.diagonal linalg.eigh linalg.eigvalsh linalg.inv
linalg.matrix_norm linalg.matrix_transpose linalg.norm linalg.pinv linalg.slogdet linalg.svd
linalg.qr linalg.svdvals linalg.trace linalg.vector_norm
fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.ihfft
fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
"""
ALONG_AN_AXIS = """
all any argmax argmin argsort average count_nonzero cumprod cumsum cumulative_prod cumulative_sum
diff expand_dims flip gradient max mean median min nancumprod nancumsum nanmax nanmean nanmin
nanprod nanstd nansum nanvar prod ptp rollaxis sort std sum trapezoid unstack var linalg.norm
linalg.vector_norm add.accumulate add.reduce fmax.reduce fmin.reduce logical_and.accumulate
logical_and.reduce logical_or.accumulate logical_or.reduce maximum.accumulate maximum.reduce
minimum.accumulate minimum.reduce multiply.accumulate multiply.reduce
"""
OF_TWO_MATRICES = """
allclose append array_equal broadcast_arrays cross dot inner isclose kron matmul matvec
may_share_memory outer shares_memory tensordot vdot vecdot vecmat linalg.cross linalg.matmul
linalg.solve linalg.tensordot linalg.vecdot add.outer
"""
JOINING = "block column_stack concatenate dstack hstack stack vstack"
SPLITTING = "array_split dsplit hsplit split vsplit"
METHODS = """
all any argmax argmin argsort conj conjugate copy cumprod cumsum diagonal flatten max mean min
nonzero prod ravel round squeeze std sum trace transpose var
"""
OTHERS = """
a.T; a.mT; a.real; a.imag; n.real; n.conj(); n.round(); n.round(1); np.round(n); np.fix(n); +a; -a
a * 2; 2 * a; a * a; a + a.T; a * v; v * a; a + m; a**1; a > 1; a @ a; a @ m; abs(a); a + 0; n // 1
a * np.ones((3, 3, 3)).T; np.ones((3, 1, 1)) * m.T; np.add(a, v, dtype=float); divmod(a, 2)
a[0]; a[:]; a[...]; a[()]; a[None]; a[:, 1]; a[::-1, :, ::2]; a[0, 1, 2]; a[0, 1, 2, ...]; a[:0]
a[[0, 1]]; a[:, [0, 1]]; a[..., [2, 0]]; a[[0, 1], :, [1, 2]]; a[:, [0, 1], [1, 2]]; a[n % 3]
a[:, v > 0]; a[m > 0]; a[True]; m[:, n % 3]; m[n % 3, n % 3]; v[n % 3]; v[0, ...][...]
v[0, ...][()]; v[0, ...][None]; v[:1].squeeze(); v[:1].reshape(()); a.flat[:]; a.flat[2]; list(a)
a.reshape(-1); a.reshape(9, 3); a.reshape(3, 9); a.reshape(3, 9, order="F"); a.reshape(3, 1, 3, 3)
np.reshape(m, 9); v.reshape(3, 1); a.ravel("F"); a.flatten("F"); a.swapaxes(0, 1); a.T.ravel()
a.copy("F"); a.copy("K"); a.copy("A"); np.copy(a, "C"); copy.copy(a); copy.deepcopy(a)
a.astype(float); a.astype(np.float32); a.astype(float, copy=False); a.astype(int, copy=False)
a.astype(float, order="C", copy=False); a.astype(float, "F"); a.astype(float, order="F", copy=False)
np.astype(a, float); np.astype(a, float, copy=False); np.astype(n, float, copy=False)
np.asarray(a, float, like=a); np.asarray(n, float, like=a); np.asarray(a, order="C", like=a)
np.asarray(a, order="F", like=a); np.asarray(a, copy=True, like=a); np.array([m, m], like=a)
np.array(a, copy=None, like=a); np.array(m, copy=None, ndmin=3, like=a)
np.array(m, ndmin=3, like=a); np.array(a, order="F", like=a); np.ascontiguousarray(a.T, like=a)
np.zeros((2, 3), order="F", like=a); np.ones((2, 3), like=a); np.ones((2, 3), float, "F", like=a)
0 * np.isnan(np.empty((2, 3), order="F", like=a)); 0 * np.isnan(np.empty_like(a))
np.full((2, 3), 2.0, order="F", like=a); np.full_like(a, 2); np.full_like(m, m)
np.zeros_like(a, order="F"); np.zeros_like(a, order="C"); np.zeros_like(a, shape=(2, 3, 4))
np.eye(3, order="F", like=a); np.identity(2, like=a); np.tri(2, like=a); np.arange(3, like=a)
np.linspace(v, 2 * v, 4); np.linspace(v, 2 * v, 4, axis=1); np.linspace(m, 1, 2)
np.asarray(v[0], like=a); np.asarray(v[0, ...], like=a); np.concatenate([v[1:], [1]], out=v)
np.can_cast(a, float); np.einsum("ii->i", m); np.einsum("ij", m); np.einsum("ji", m)
np.einsum("ii", m); np.einsum("iij->ji", a); np.einsum("...ii->...i", a); np.einsum("iii->i", a)
np.einsum("ijk->ki", a); np.einsum(m, [0, 0], [0]); np.einsum(m, [1, 0]); np.einsum("i->i", v)
np.einsum("ij,jk->ki", m, m); np.einsum("ij,jk", m, m); np.einsum("ij,->ij", m, 1.0)
np.einsum("ij->ji", m, optimize=True); np.nan_to_num(m, copy=False)
np.nan_to_num(np.divide(m, n > 4, out=m), False, posinf=7)
np.linalg.matrix_power(m, 0); np.linalg.matrix_power(m, 1); np.linalg.matrix_power(a, 1)
np.linalg.matrix_power(m, 2); np.linalg.matrix_power(m, -1); np.linalg.multi_dot([m, m, m])
np.linalg.lstsq(m, m); np.linalg.outer(v, v); np.dot(m, 1); m.dot(m); np.diag(v); np.diag(m, 1)
np.diff(a, 0); np.diff(a, 2); np.diff(m, 0, prepend=0); np.diff(m, prepend=0)
np.broadcast_to(m, m.shape); np.broadcast_to(v, (2, 3)); np.broadcast_to(v, (2, 3)).copy()
np.copy(np.broadcast_to(v, (2, 3))); 2 * np.broadcast_to(v, (2, 3)); np.atleast_2d(v, m)
np.broadcast_to(v, (2, 3)).ravel(); np.meshgrid(v, v); np.meshgrid(v, v, copy=False, sparse=True)
np.meshgrid(v, v, indexing="ij"); np.lib.stride_tricks.sliding_window_view(m, 2, 0)
np.moveaxis(a, 0, -1); np.swapaxes(a, 0, 0); np.rot90(m, 0); np.rot90(a, 2); np.flip(a, ())
np.clip(a, 0, 9); np.clip(a, None, None); a.clip(v); np.where(a > 1, a, 0); np.where(v > 0, m, m)
np.select([m > 1], [m]); np.interp(m, [0, 1], [1, 2]); np.polyval(v, m); np.polyval([1.0], m)
np.convolve(v, [1.0]); np.correlate(v, [1.0]); np.searchsorted(np.sort(v), m); a.sum(())
np.sort(v).searchsorted(m); np.sum(a, 0, keepdims=True); np.roll(a, 0); np.roll(a, 0, 1)
np.roll(a, 1, 1); np.pad(a, 0); np.pad(a, 1, "edge"); np.tile(a, 1); np.tile(m, 2)
np.repeat(a, 1); np.repeat(a, 1, 1); a.repeat(2, 0); np.take(a, [0, 1], 1); a.take(0, 0)
np.take_along_axis(m, n % 3, 1); np.compress([1, 1, 1], a, 1); a.compress([1, 0, 1], 0)
np.extract(a > 0, a); np.delete(a, [], 1); np.delete(a, 1, 1); np.delete(a, [0, 0], 2)
np.delete(a, slice(1), 0); np.insert(a, 1, 0.0, 1); np.insert(m, [0, 2], v, 0); np.append(m, m, 0)
np.stack([v, v], 1); np.stack([m, m], 2); np.column_stack([v, v]); np.concatenate(a, 1)
np.add(m, 1, out=m); np.add(m.T, m, out=m); np.cumsum(v[::-1], out=v); np.matmul(m, m, out=m)
np.negative(a[:2], a[1:]); np.sum(a, 0, out=a[1]); np.einsum("ij->ji", m, out=a[0])
np.bincount(n[0], v); np.digitize(m, [0.15, 0.6]); np.linalg.cond(np.stack([m, m.T]))
np.add.reduceat(a, [0, 1], 1); np.multiply.reduceat(m, [0, 1]); np.maximum.reduceat(m, [0, 2], 1)
np.minimum.reduceat(v, [0, 1, 2]); np.multiply.at(m, [0, 0], m[1]); np.sin(m.T, out=m, where=n > 4)
np.quantile(a, 0.3, 1); np.percentile(m, [30, 60], 1); np.nanquantile(m, 0.3, 1); np.nanmedian(m, 1)
np.linalg.eig(m); np.linalg.eigvals(m); np.emath.sqrt(m); np.emath.log(m); np.emath.log2(m)
np.emath.log10(m); np.emath.logn(3, m); np.emath.power(m, 1); np.emath.arccos(m); np.emath.arcsin(m)
np.emath.arctanh(m); np.nanpercentile(v, [30, 60]); m.to_device("cpu")
np.put(m, [0, 5], [7, 8]); m.put([1], [7]); np.put_along_axis(m, n[:, :1] % 3, 7, 1)
np.fill_diagonal(m, v); np.copyto(m, m.T); np.add.at(m, [0, 0], m[1]); m.fill(2); a.sort(1)
"""

_TAKE_LIKE = ("array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray")


def _of_ufuncs():
    for ufunc in IMPLEMENTATIONS:
        if isinstance(ufunc, np.ufunc) and not ufunc.signature and name_of(ufunc)[:3] == "np.":
            takes_floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
            operands = ["m", "n" if ufunc is np.ldexp else "m"] if takes_floats else ["n", "n"]
            yield f"{name_of(ufunc)}({', '.join(operands[: ufunc.nin])})"


ROWS = [
    *_of_ufuncs(),
    *(
        f"np.{name}({x}{', like=a' * (name in _TAKE_LIKE)})"
        for name in OF_ANY_ARRAY.split()
        for x in "av"
    ),
    *(f"np.{name}(m)" for name in OF_A_MATRIX.split()),
    *(f"np.{name}(a, axis=1)" for name in ALONG_AN_AXIS.split()),
    *(f"np.{name}(m, m)" for name in OF_TWO_MATRICES.split() if hasattr(np, name.split(".")[0])),
    *(f"np.{name}({parts})" for name in JOINING.split() for parts in ("[m]", "[m, m]")),
    *(f"np.{name}(a, {parts})" for name in SPLITTING.split() for parts in ("1", "[1]")),
    *(f"a.{name}()" for name in METHODS.split()),
    *(row for line in OTHERS.strip().splitlines() for row in line.split("; ")),
]
