# ruff: noqa: E501
"""The steps of random programs, as source, so that a failing program can be read and pasted.

A step makes a float array `r` from earlier values `a` and `b`. NumPy's own errors rule out operands
that do not fit. `u` and `v` are `a` and `b` plus noise, so that neither sits on a kink or a tie.
"""

import functools

import numpy as np
import scipy.special

from autodiff import special
from autodiff.func import scan
from autodiff.tensor import Tensor


@functools.lru_cache(maxsize=256)
def _uniform(shape, salt):
    return np.random.default_rng(salt).uniform(-1, 1, shape)


def noise(like, salt=0):
    return _uniform(np.shape(like), salt).astype(like.dtype)


def loop(step, carry, entries, reverse=False):
    """`scan` on tensors, and a plain loop on arrays."""
    if isinstance(carry, Tensor) or isinstance(entries, Tensor):
        return scan(step, carry, entries, reverse=reverse)
    order, results = slice(None, None, -1 if reverse else 1), []
    for entry in entries[order]:
        before, (carry, result) = np.asarray(carry), step(carry, entry)
        if np.shape(carry) != before.shape or np.asarray(carry).dtype != before.dtype:
            raise ValueError("A carry keeps its shape and dtype.")
        results.append(result)
    return carry, np.stack(results[order])


def definite(a):
    """Symmetric, with eigenvalues that are positive and apart."""
    a = np.tanh(a @ a.mT) / (4 * a.shape[-2])
    return a + np.diag(np.arange(1, 1 + a.shape[-1], dtype=a.dtype))


def regular(a):
    """Of full rank, with singular values that are apart. Elimination must swap its rows."""
    rows, columns = a.shape[-2], a.shape[-1]
    steps = np.eye(rows, columns, dtype=a.dtype) * np.arange(1, 1 + columns, dtype=a.dtype)
    return np.tanh(a) / (4 * max(rows, columns)) + steps[::-1]


def written(a, index, value):
    a = a.copy()
    a[index] = value
    return a


def chosen(a):
    """Indices into the first axis, with repeats, which a kernel knows only when it runs."""
    return np.where(
        np.sum(a * a) >= 0, np.random.default_rng(1).integers(-len(a), len(a), len(a)), 0
    )


NAMES = {
    "written": written,
    "chosen": chosen,
    "counting": lambda a: np.arange(len(a)),
    "np": np,
    "scipy": scipy,
    "special": special,
    "noise": noise,
    "loop": loop,
    "definite": definite,
    "regular": regular,
    "positive": lambda a: 1.5 + np.sin(a),
    "mixed": lambda z: z.real + z.imag / 2,
    "unit": lambda a: 0.8 * np.sin(a),
    "whole": lambda u: np.floor(3 * np.sin(u)).astype(np.int64),
    "holes": lambda a: np.where(noise(a) > 0.5, np.nan, a),
    "places": lambda a: np.random.default_rng(0).integers(-len(a), len(a), len(a)),
}


def all_of(arguments, shared, scipys=""):
    """One step for many special functions, with weights that keep any two from cancelling."""
    paths = [f"special.{name}" for name in shared.split()]
    paths += [f"scipy.special.{name}" for name in f"{shared} {scipys}".split()]
    return " + ".join(f"{path}({arguments}) / {at}" for at, path in enumerate(paths, 2))


def each(template, names):
    return [template.replace("#", name) for name in names.split()]


def rows(text):
    return text.strip().splitlines()


ARITHMETIC = rows("""
a + b
a - 0.5 * b
a * b
a * np.tanh(b)
a / (1 + b * b)
np.sin(a) * np.cos(b)
np.exp(-a**2)
positive(a) ** -1.5 + b**3
np.where(u > v, a, -b)
np.where(u > 0, np.sqrt(np.where(u > 0, a * a + 1, -1)), b)
np.where(u > -0.5, np.log(u + 1), b)
a * (noise(a) > 0)
np.sum(a) + b
np.sum(a, axis=0)
np.sum(a * b, axis=-1)
a - np.mean(a, axis=-1, keepdims=True)
a - np.mean(b, axis=0)
a[..., None] * b
a[:, None] - b
a.T
a @ b
a.T @ b
a @ noise(a).T[:, :3]
""")

SHIFTS = rows("""
a[1:] - a[:-1]
a[2:] * a[:-2] - np.sin(a[1:-1])
a[1:] * b
a[:-1] * b[1:]
a[..., 1:] * b[..., :-1]
a[1:-1, 1:] + a[2:, :-1] * a[:-2, 1:]
a[::2]
a[:-1:2] * a[1::2]
a[::-1] * b
a[..., ::-1]
a[-2:0:-3]
a[2:-3]
a[0] * b + a[-1]
a[..., 0]
a[None]
a.reshape(-1)
a.reshape(-1, 2)
np.roll(a, 1, 0) * b
np.roll(a, -2, -1) - np.roll(b, 3, -1)
np.roll(a * a, 5)
np.diff(a, axis=0)
np.diff(a, 2, prepend=0.5)
np.gradient(a, axis=0)
np.gradient(a, 0.5, axis=-1, edge_order=2)
np.pad(a, 1)
np.pad(np.sin(a), [(1, 1)] + [(0, 0)] * (a.ndim - 1), constant_values=0.5)[2:] * b
np.concatenate([a, b])
np.concatenate([a[:1], np.sin(a[1:-1]) * a[2:], b[-1:]])
np.concatenate([np.sin(a) * a, b[..., :2]], -1)
np.concatenate([b[-2:], a[2:] * a[:-2]]) * a
np.stack([a, b], -1)
np.stack([a, b])
np.lib.stride_tricks.sliding_window_view(a, 3, axis=0)
np.convolve(a, b[:3], "same")
a[places(a)]
r = a.copy(); r[1:-1] = a[2:] * a[:-2]
r = a * b; r[0] = 0; r[-1] = np.mean(b)
r = np.zeros_like(a); r[1:] += np.sin(a[:-1]); r[:-1] -= a[1:] * a[:-1]
r = a.copy(); r[::2] = np.cos(r[::2])
r = a.copy(); r[1:] += r[:-1]
r = a.copy(); r[..., 0] = np.mean(b)
r = a.copy(); view = r[::-1].T; view[..., :2] *= np.mean(b)
r = a.copy(); view = r[1:]; before = np.sin(r); r[-1] = 2; r = view * before[1:]
r = a.copy(); r[u > 0] = np.mean(b)
r = a.copy(); np.add.at(r, places(a), b)
""") + each("np.pad(a, (2, 1), '#')", "edge reflect symmetric wrap")

LOOPS = rows("""
loop(lambda c, x: (np.sin(c) * unit(x) + x, c * x), a[0], a)[1]
loop(lambda c, x: (np.tanh(c + np.mean(x * b)), c), np.mean(b), a, True)[0]
loop(lambda c, x: (np.where(x > 0, unit(c), x), c), b[0], u, True)[1]
loop(lambda c, x: ((c[1], unit(c[0]) / 2 + np.mean(x)), c[0]), (b, b * b), a)[1]
loop(lambda c, x: loop(lambda d, y: (unit(d) * unit(y) + y, d), c, x), np.mean(b), a)[1]
loop(lambda c, x: ((c[1], c[2], unit(c[0] - np.roll(c[2], 1, 0)) * np.mean(x)), c[1][0]), (b, -b, b * b), a)[0][0]
loop(lambda c, x: ((c[1], c[0]), c[0] * np.mean(x)), (b, np.sin(b)), a, True)[1]
loop(lambda c, x: (np.tanh(c + np.pad(np.diff(c, 2, 0), [(1, 1)] + [(0, 0)] * (c.ndim - 1)) * x[0]), c[1]), b, a)[1]
loop(lambda c, x: (np.tanh(b @ c / 4 + x), c), a[0], a)[1]
loop(lambda c, x: (np.tanh(c / 2 + x @ b), np.sum(c)), a[0] @ b, a, True)[0]
loop(lambda c, i: (c * unit(a[i]) + a[i - 1], c), a[0], counting(a))[1]
loop(lambda c, i: (written(c, i, np.sin(c[i - 1]) * a[i]), c[i]), a, counting(a))[0]
loop(lambda c, i: (written(c, i, unit(c[i]) + np.mean(b)), c[0]), a, chosen(a), True)[0]
loop(lambda c, i: (written(c, i, c[i] * unit(c[0])), c), a, chosen(a))[1]
loop(lambda c, x: (written(c, 1, unit(c[2]) * np.mean(x)), c[1]), b, a)[0]
""")

INDEXED = rows("""
a[chosen(a)] * b
a[chosen(a)] - a[chosen(a)[::-1]] ** 2
np.sin(a)[whole(v) % len(a)]
np.take(a * a, chosen(a.T), axis=-1)
a[places(a)[:, None], places(a.T)[:3]]
a[np.stack([chosen(a), places(a), counting(a)], 1)].prod(1)
np.sqrt(np.where(noise(a) > 0, positive(a), np.nan))[noise(a) > 0]
np.log(np.pad(positive(a), 1, constant_values=-1))[(slice(1, -1),) * a.ndim]
np.where(u > 0, np.sqrt(u), np.roll(np.sqrt(-u[::-1])[::-1], 0))
np.sqrt(np.concatenate([-positive(a), positive(b)]))[len(a) :]
r = np.zeros_like(a); np.add.at(r, chosen(a), np.sin(b))
r = a * a; np.add.at(r, chosen(a)[:5], b[:5]); r = r * a
r = np.sin(a); r[chosen(a)[:4]] = b[:4]
r = np.sin(a); old = r[chosen(a)[0]].copy(); r[chosen(a)[1]] = np.mean(b); r = r * old
r = a.copy(); [r.__setitem__(at, r[at - 1] * np.mean(b)) for at in range(1, min(len(a), 11))]
np.stack([np.sin(a + at) for at in range(9)])
np.concatenate([a[at : at + 2] * at for at in range(9)])
""")

PRODUCTS = rows("""
np.tanh(a @ b)
np.tanh(a.T @ b)
np.sin(a) @ np.cos(b).T
np.tanh(a @ b) @ b.T
np.einsum("...i,...i->...", a, np.sin(b))
np.einsum("ij...,ik...->kj", a, b)
a - np.max(u, axis=-1, keepdims=True)
a / np.sum(positive(a), axis=0)
np.sum(a * b, axis=(0, -1))
np.min(np.sum((u[:, None] - v[:7]) ** 2, -1), 1)
np.sum(np.exp(a - np.mean(a, -1, keepdims=True)), 0) * np.sum(a)
""")

ELEMENTWISE = [
    *each("np.#(a)", "arcsinh arctan conjugate cos cosh deg2rad degrees exp exp2 expm1 i0"),
    *each("np.#(a)", "negative positive rad2deg radians real sin sinc sinh square tanh"),
    *each("np.#(unit(a))", "arccos arcsin arctanh tan"),
    *each("np.#(positive(a))", "cbrt log log10 log1p log2 reciprocal sqrt"),
    *each("np.#(u) * b", "absolute angle around ceil fabs fix floor imag rint round sign trunc"),
    *each("np.#(a, b)", "add logaddexp logaddexp2 multiply subtract"),
    *each("np.#(positive(a), b)", "arctan2 float_power hypot power"),
    *each("np.#(u, v)", "copysign fmax fmin heaviside maximum minimum"),
    *each("np.#(u, positive(b))", "divide floor_divide fmod remainder"),
    *each("np.where(np.#(u, v), a, b)", "greater greater_equal less less_equal isclose"),
    *each("np.where(np.#(whole(u), whole(v)), a, b)", "equal not_equal allclose array_equal"),
    *each("np.where(np.#(u > 0, v > 0), a, b)", "logical_and logical_or logical_xor"),
    *each("np.where(np.#(holes(a)), a, b)", "isfinite isinf isnan isneginf isposinf"),
    *each("np.where(np.#(u), a, b)", "signbit iscomplex isreal"),
    *each("np.where(np.#(u > 0), a, b)", "logical_not invert"),
    *each("a * np.#(whole(u), whole(v))", "bitwise_and bitwise_or bitwise_xor gcd lcm"),
    *each("a * np.#(whole(u), whole(v) % 3)", "left_shift right_shift"),
    *each("np.emath.#(positive(a)).real", "log log10 log2 sqrt"),
    *each("np.emath.#(unit(a)).real", "arccos arcsin arctanh"),
    *each("np.emath.#(1 + positive(a), positive(b)).real", "logn power"),
    "np.emath.sqrt(-positive(a)).imag * np.emath.log(-positive(b)).real",
    *each("special.#(a)", "erf erfc expit log_expit ndtr sigmoid softplus"),
    *each("special.#(positive(a))", "digamma gammaln"),
    *each("scipy.special.#(a)", "erf erfc expit expm1 i0 i1 log_expit ndtr"),
    *each("scipy.special.#(positive(a))", "entr gamma gammaln log1p psi"),
    all_of("a", "j0 j1 log_ndtr", "dawsn"),
    all_of("unit(a)", "ellipe ellipk erfcx erfinv"),
    all_of("positive(a)", "exp1 expi i0e i1e k0 k1 y0 y1", "ellipkm1 k0e k1e"),
    all_of("2, positive(a)", "iv jv kv", "ive kn kve yn yv"),
    all_of("positive(a) / 3", "ndtri", "erfcinv"),
    all_of("positive(a), positive(b)", "beta betaln gammainc gammaincc", "stdtr"),
    all_of("positive(a), 2, positive(b) / 3", "betainc", "betaincc"),
    "special.spherical_jn(1, a) + special.spherical_yn(0, positive(b))",
    "special.wofz(a).imag + special.lambertw(positive(b)).real",
    *each("#(a, positive(b))", "special.xlogy scipy.special.xlogy scipy.special.xlog1py"),
    *rows("""
special.polygamma(1, positive(a))
scipy.special.logit(positive(a) / 3)
np.arccosh(1 + positive(a))
a * np.bitwise_count(whole(u)).astype(a.dtype)
np.divmod(u, positive(b))[1]
np.frexp(2 + unit(u))[0]
np.modf(u)[0]
np.ldexp(a, whole(v))
np.clip(u, -0.5, positive(b))
np.nan_to_num(holes(a))
np.select([u > 0.5, v > 0], [a, b], 0.25)
np.polyval(a[:4], unit(b))
np.interp(u, np.arange(len(b)) / len(b), b)
np.multiply.outer(a, b)
r = a * b; np.multiply(r, a, out=r)
"""),
]

REDUCTIONS = [
    *each("np.#(u, axis=-1)", "amax amin max mean min ptp sum var median sort cumsum"),
    *each("np.#(u, axis=0)", "max median sort cumulative_sum trapezoid"),
    *each("np.#(u)", "min var cumsum ediff1d linalg.norm linalg.vector_norm"),
    *each("np.#.reduce(u)", "add fmax fmin maximum minimum"),
    *each("np.#.accumulate(u)", "add maximum minimum"),
    *each("np.#.reduceat(np.sin(u), [0, 2, 1])", "add maximum minimum multiply"),
    *each("np.#(u, 0.3, axis=-1)", "percentile quantile"),
    *each("np.#(holes(u), 0.3)", "nanpercentile nanquantile"),
    *each("np.#(np.cos(a), axis=0)", "prod cumprod cumulative_prod multiply.reduce"),
    *each("np.#(holes(u))", "nancumsum nanmax nanmean nanmedian nanmin nansum nanvar"),
    # The logarithm rules out a single entry, whose deviation sits on the kink at 0.
    *each("np.log(np.#)", "std(u) std(u,0) nanstd(holes(u))"),
    *each("np.#(holes(np.cos(a)))", "nanprod nancumprod"),
    *each("b * np.#(u > 0, axis=0)", "all any logical_and.reduce logical_or.reduce"),
    *each("b * np.#.accumulate(u > 0)", "logical_and logical_or"),
    *each("a.ravel()[np.#(u)] * b", "argmax argmin"),
    *each("special.#(a, axis=-1)", "log_softmax logsumexp softmax"),
    *rows("""
np.multiply.accumulate(np.cos(a))
b * np.sum(np.count_nonzero(u > 0)).astype(b.dtype)
np.average(a, weights=positive(a * b), axis=0)
np.cov(a)
np.take_along_axis(a, np.argsort(u, axis=0), 0)
a[np.searchsorted(np.sort(u)[1:], v)]
a[np.digitize(v, np.sort(u)[1:])]
np.bincount(places(a) % 3, a, 3)
"""),
]

REARRANGEMENTS = [
    *each("np.#(a)", "atleast_1d atleast_2d atleast_3d diag diagflat diagonal flip fliplr flipud"),
    *each("np.#(a)", "linalg.diagonal linalg.matrix_transpose linalg.trace matrix_transpose"),
    *each("np.#(a)", "ravel rot90 squeeze trace transpose tril triu copy"),
    *each("np.#(a, 0, -1)", "moveaxis rollaxis swapaxes"),
    *each("np.#(a, -1)", "expand_dims reshape"),
    *each("np.#(a, 2)", "repeat tile"),
    *each("np.#([a, b])", "block column_stack dstack hstack vstack"),
    *each("np.#(a, [1])[1]", "array_split dsplit hsplit split vsplit"),
    *each("np.#(a, b)[1]", "broadcast_arrays meshgrid"),
    *each("np.#(a) + b", "zeros_like ones_like"),
    *each("np.#(a, like=b) * b", "array asarray asanyarray ascontiguousarray asfortranarray"),
    *each("np.#(len(a), dtype=a.dtype, like=a) * b", "arange eye identity ones tri zeros"),
    *rows("""
np.broadcast_to(a, b.shape)
np.unstack(a)[-1]
np.append(a, b)
np.astype(a, np.float64)
np.full_like(a, np.mean(b))
np.full(a.shape, np.mean(b), like=a)
np.linspace(a, b, 3)
np.compress([True, False, True], a, axis=0)
np.extract(noise(a) < 0.5, a)
np.delete(a, 1, axis=0)
np.insert(a, 1, np.mean(b), axis=-1)
np.take(a, whole(v), axis=-1, mode="wrap")
a[[0, -1, 0]]
a[[0, -1], ..., [-1, 0]]
a[noise(a) < 0.5]
a[np.where(np.sum(v) > 0, 0, -1)]
r = np.empty_like(a); np.copyto(r, b)
r = np.empty(a.shape, a.dtype, like=a); r[...] = b
r = a.copy(); np.fill_diagonal(r, np.mean(b))
r = a[:].copy(); np.put(r, [0, -1], np.mean(b))
r = a.copy(); np.put_along_axis(r, np.argmax(u, 0, keepdims=True), np.mean(b), 0)
r = a.copy(); r[[-1, 0]] = b[:2]
r = a.copy(); r[np.argmin(u) % len(a)] *= np.mean(b)
r = a.copy(); r.reshape(-1)[1::2] = np.mean(b)
"""),
]

MATRICES = [
    *each("np.#(a, b)", "cross dot inner kron matmul outer vdot vecdot convolve correlate"),
    *each("np.#(a, b)", "matvec vecmat" if hasattr(np, "matvec") else ""),
    *each("np.linalg.#(a, b)", "cross matmul outer vecdot"),
    *each("np.#(a, b, axes=1)", "tensordot linalg.tensordot"),
    *each("np.linalg.#(regular(a))", "cond det inv matrix_norm pinv svdvals"),
    *each("np.linalg.#(definite(a))", "cholesky det eigvalsh inv"),
    *rows("""
np.einsum("...i,...j->...ji", a, b)
np.einsum("ii,...i->...", a, b)
np.linalg.multi_dot([a, b, b.T])
np.linalg.matrix_power(a, 3)
np.linalg.slogdet(regular(a))[1]
np.linalg.solve(regular(a), b)
np.linalg.lstsq(regular(a), b)[0]
np.linalg.eigh(definite(a))[1] ** 2
np.sum(np.sin(np.linalg.eigvals(definite(a) + np.triu(unit(a), 1) / len(a) ** 2).real), -1)
np.sum(np.linalg.eig(definite(a) + np.triu(unit(a), 1) / len(a) ** 2)[1].real ** 4, -1)
np.linalg.qr(regular(a))[1] ** 2
np.linalg.svd(regular(a), full_matrices=False)[2] ** 2
"""),
]

FOURIER = [
    *each("mixed(np.fft.#(a + 1j * b))", "fft fft2 fftn ifft ifft2 ifftn"),
    *each("mixed(np.fft.#(a))", "ihfft rfft rfft2 rfftn"),
    *each("np.fft.#(a + 1j * b)", "hfft irfft irfft2 irfftn"),
    *each("np.fft.#(a)", "fftshift ifftshift"),
]

EVERYTHING = ARITHMETIC + SHIFTS + LOOPS + ELEMENTWISE + REDUCTIONS + REARRANGEMENTS + MATRICES
EVERYTHING += FOURIER
