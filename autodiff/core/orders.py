"""How deeply derivatives are nested, which decides their walk and the advice on a huge graph."""

from __future__ import annotations

import threading

HIGH_ORDER = 4
"""From this many nested derivatives on, they share their terms: see `transforms/sharing.py`."""


class _Orders(threading.local):
    highest = 0
    """The order of the highest derivative since the compiler's latest trace began."""


orders = _Orders()


def why_so_large() -> str:
    """The likely cause of a huge graph, and its remedy."""
    if orders.highest < HIGH_ORDER:
        return "Write its long loop with autodiff.func.scan, vmap or arrays, or use traceable."
    return (
        f"It nests derivatives to order {orders.highest}. Each order by an array, or through a "
        "loop or a custom rule, multiplies the operations by about three. Differentiate by one "
        "number at a time, take a lower order, or call it without jit."
    )
