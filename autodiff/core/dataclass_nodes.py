"""Takes a user's dataclass apart into its attributes and rebuilds it, for `core/trees.py`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from autodiff.core.state import state
from autodiff.core.user_code import package_of


def is_record(thing: Any) -> bool:
    """Whether it is an instance of a dataclass. One that converts to an array is an array."""
    kind = type(thing)
    return (
        hasattr(kind, "__dataclass_fields__")
        and not hasattr(kind, "__array__")
        and package_of(kind) != "autodiff"
    )


def is_mutable(record: Any) -> bool:
    return not type(record).__dataclass_params__.frozen


def class_of(record: Any) -> type:
    """The user's own class, where `traceable` has put a subclass in its place."""
    return vars(type(record)).get("__traceable_original__", type(record))


def attributes(record: Any) -> dict[str, Any]:
    """The fields that are set, then the other attributes. A cached property is computed afresh."""
    kind = class_of(record)
    names = dict.fromkeys(field.name for field in dataclasses.fields(record))
    for name in sorted(getattr(record, "__dict__", {}).keys() - names):
        if not isinstance(getattr(kind, name, None), functools.cached_property):
            names[name] = None
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def is_static(kind: Any, name: str, value: Any) -> bool:
    """Whether an attribute is never traced: a field that says so, or a count that is no field."""
    field = kind.__dataclass_fields__.get(name)
    return isinstance(value, int) if field is None else bool(field.metadata.get("static"))


def is_derived(kind: Any, name: str) -> bool:
    """Whether `__post_init__`, or the user's own `__init__`, may have computed an attribute."""
    field = kind.__dataclass_fields__.get(name)
    if field is None and not kind.__dataclass_params__.init:
        return True
    return hasattr(kind, "__post_init__") and (field is None or not field.init)


def make(kind: type, names: Iterable[str], values: Iterable[Any]) -> Any:
    """An instance with these attributes. `__init__` is skipped: a gradient may fail its checks."""
    record: Any = object.__new__(state.convert_class(kind) if state.convert_class else kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record
