"""The square root inside a norm, whose slope at zero is taken to be zero."""

from __future__ import annotations

from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import over

root = elementwise("root", formula=lambda x: sqrt(x), partials=[lambda x: root_slope(x)])
root_slope: Primitive = elementwise(
    "root_slope",
    formula=lambda x: where(x.equals(0), 0, 0.5 * (1 / sqrt(x))),
    # NaN at zero, or the Hessian of norm(x)**2 there would be a wrong zero.
    partials=[lambda tangent, x, result: over(scale(tangent, result), x, -0.5)],
)
