"""What lets an object that wraps a function decorate a method."""

from __future__ import annotations

import types
from typing import Any


class Bindable:
    """In a class, it binds to the instance as a plain function does."""

    def __get__(self: Any, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)
