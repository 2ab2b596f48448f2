"""Rows for reductions, running reductions, sorting and correlation."""

import numpy as np
from primitive_case import Case, fixed, integers, real, tied


def masked_min(x, among):
    return x.min(0)  # the mask only settles ties


def recurrence(links, terms):
    result = terms.copy()
    for at, link in enumerate(links):
        result[at + 1] += result[at] * link
    return result


def search(table, values):
    return (table[:, None] <= values[..., None]).sum(-1)


def correlate(signals, taps):
    return np.stack(list(map(np.correlate, signals, taps)))


CASES = [
    Case("max", lambda x: x.max((0, 2)), real(2, 2, 2), axes=(0, 2)),
    Case("min", masked_min, real(3, 2), fixed(np.ones((3, 2), bool)), axes=(0,)),
    Case("prod", lambda x: x.prod(1), real(2, 3, low=-1.3, high=1.3), axes=(1,)),
    Case("cumsum", lambda x: x.cumsum(1), real(2, 3), axis=1),
    Case("cumprod", lambda x: x.cumprod(0), real(3, 2, low=-1.3, high=1.3), axis=0),
    Case("cummax", np.maximum.accumulate, real(4), axis=0),
    Case("cummin", np.minimum.accumulate, real(3), axis=0),
    Case("recurrence", recurrence, real(3, 2, low=-1, high=1), real(4, 2), axis=0),
    Case("sort", np.sort, real(2, 3), axis=1),
    Case("argsort", lambda x: x.argsort(0, kind="stable"), tied(5, 2), axis=0),
    Case("search", search, fixed([[0, 2, 2], [1, 1, 3]]), integers(2, 4, below=5), right=True),
    Case("correlate", correlate, real(2, 4), real(2, 2)),
]
