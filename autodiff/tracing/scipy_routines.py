"""Finds what stands for an object of `scipy.integrate`, `scipy.optimize` or `scipy.stats`.

Our module for each is loaded when one of its objects is first met, since they import SciPy.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

_MODULES = {
    ("scipy", name): f"autodiff.tracing.scipy_{name}" for name in ("integrate", "optimize", "stats")
}


def substitute(original: Any, module: Sequence[str]) -> Any:
    """None if we have nothing of our own. `module` has the parts of its module's name."""
    ours = _MODULES.get((module[0], module[1])) if module[1:] else None
    return ours and importlib.import_module(ours).substitute(original)
