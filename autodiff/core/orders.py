"""How deeply derivatives were nested, so that a graph that is too large gets the right advice."""

from __future__ import annotations

import threading


class _Orders(threading.local):
    highest = 0
    """The order of the highest derivative since the compiler's latest trace began."""


orders = _Orders()


def why_so_large() -> str:
    """The likely cause of a huge graph, and its remedy."""
    if orders.highest < 4:
        return "Write its long loop with autodiff.func.scan, vmap or arrays, or use traceable."
    return (
        f"It nests derivatives to order {orders.highest}, and each order multiplies the operations "
        "by about three. Take a lower order, shorten the function, or call it without jit."
    )
