"""Which matrix products are left to BLAS."""

from __future__ import annotations

import math
from typing import Any

from autodiff.compiler.passes.constants import form_of
from autodiff.core.node import Node
from autodiff.primitives.contraction import contract_p

_THINNEST, _LARGEST_BLOCK, _LEAST_WORK = 8, 2048, 1 << 18


def suits_blas(node: Node) -> bool:
    """A thin or small product gains more from sharing a loop with its neighbours."""
    if node.primitive is not contract_p or node.dtype.kind != "f":
        return False
    form: Any = form_of(node)
    (_, left), (_, right) = form.factors
    rows, columns = (
        math.prod(length for axis, length in enumerate(node.shape) if axis not in other)
        for other in (right, left)
    )
    least, middle, most = sorted([rows, columns, math.prod(form.lengths)])
    return (
        least >= _THINNEST
        and least * middle > _LARGEST_BLOCK
        and least * middle * most >= _LEAST_WORK
    )
