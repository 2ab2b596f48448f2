"""Finite differences: the reference that shares no code with the derivative rules."""

import numpy as np

STEP = 2e-4


def slope(function):
    """The derivative at 0 of a function of one number, with an error of order STEP**4."""
    near, far = (np.subtract(function(h), function(-h)) for h in (STEP, 2 * STEP))
    return (8 * near - far) / (12 * STEP)


def jacobian(function, x):
    """Of shape function(x).shape + x.shape."""
    x = np.asarray(x, float)
    units = np.eye(x.size).reshape(x.size, *x.shape)
    columns = [slope(lambda h, unit=unit: function(x + h * unit)) for unit in units]
    return np.stack(columns, -1).reshape(np.shape(function(x)) + x.shape)


def assert_close(found, expected, tolerance=1e-12):
    """Equal shapes, and values equal relative to the largest that is expected, or to 1."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    with np.errstate(all="ignore"):
        if found.dtype.kind == "f" and (abs(found - expected) <= tolerance * scale).all():
            return  # NumPy's assertion, which says what differs, takes ten times as long
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def assert_same_numbers(found, expected):
    """Equal to a few roundings, with the same NaNs, infinities and signs of zero."""
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-15 if found.dtype.kind == "f" else 0)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))
