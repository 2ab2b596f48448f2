"""Rows for the primitives that take the parts of complex numbers."""

import numpy as np
from primitive_case import Case, real


def parts(z):
    return np.stack([z.real, z.imag], -1)


def forward(x):
    return parts(np.fft.fft(x[..., 0] + 1j * x[..., 1]))


def to_real(x):
    return 4 * np.fft.irfft(x[..., 0] + 1j * x[..., 1])


# fmt: off
CASES = [
    Case("holomorphic", lambda x, y: np.tanh(x + 1j * y).imag, real(2, low=0.1, high=1), real(2),
         function="tanh", is_real=False),
    Case("complex_power", lambda x, y, u, v: ((u + 1j * v) * (x + 1j * y)**(u - 1 + 1j * v)).real,
         real(1, low=0.5, high=1), real(1), real(1, 1), real(), order=1, is_real=True),
    Case("fourier", forward, real(3, 2), kind="forward", axes=(0,), length=0, absent=False),
    Case("fourier", lambda x: parts(np.fft.rfft(x)), real(4),
         kind="from real", axes=(0,), length=4, absent=False),
    Case("fourier", to_real, real(3, 2), kind="to real", axes=(0,), length=4, absent=False),
]
# fmt: on
