"""Random functions `f(x, y)` as source text: views, copies, writes, branches and loops."""

import math
import random

import numpy as np

SHAPES = (3, 4), (4,)
_MOST_BRANCHES = 3

# In each, {a} and {b} are arrays, {s} a number, {e} and {f} entries, {i} and {k} keys of {a}.
ARRAYS = """
{a}; {a}.T; {a}[{k}]; {a}[{k}]; {a}[::-1]; {a}.copy(); {a}.ravel(); {a}.flatten(); {a} * {s}
np.sin({a}); np.copy({a}); np.asarray({a}); np.ascontiguousarray({a}); np.zeros_like({a})
{a} - {b}; np.where({a} > 0.1234, {a}, {s}); np.zeros((2, 3)); {a}.real; {a}.copy().reshape(2, -1)
"""
NUMPY_ARRAYS = """
{a}.reshape(-1); {a}.T.reshape(-1); {a}.ravel("F"); {a}.reshape(2, -1); {a}.conj(); np.conj({a})
np.diff({a}, 0); {a}[..., [1, 0]]; np.einsum("ii->i", {a}[:2, :2]); {a}.copy("F"); {a}.T * 2
np.ones((2, 4), order="F"); {a}.astype(float, copy=False); np.atleast_2d({a}); np.flip({a})
np.array_split({a}, 2)[0]; np.cumsum({a}, 0); np.concatenate([{a}, {a}]); np.asfortranarray({a})
"""
WRITES = """
{e} = {s}; {e} = {s}; {e} += {s}; {e} *= {s}; {a}[{k}] = {s}; {a}[{k}] -= {s}; {a} *= {s}
{a} += np.sin({b}); {a}[:] = {b}; {a}[1:] = {a}[:-1]; {e}, {f} = {f}, {e}; total += {s}
{a}[1:] += {a}[:-1]; halve({a}); total = 0.5 * total + np.sum(np.sin({a}))
"""
NUMPY_WRITES = """
{a}[{a} > 0.4321] = {s}; np.multiply({a}, {s}, out={a}); np.sin({b}, out={a}); {a}.flat[1] = {s}
np.add.at({a}, [0, 0], {s}); {a}[[0, -1]] = {s}; {a}.fill({s}); np.copyto({a}, {a}[::-1])
"""
NUMBERS = "0.75; np.sin({e}); math.cos({e} + {f}); np.tanh({e} * total); max(np.sin({e}), 0.321)"
HELPER = """
def halve(a):
    if a.sum() > 0.0567:
        a *= 0.5
"""


def _split(*tables):
    return [
        row for table in tables for line in table.strip().split("\n") for row in line.split("; ")
    ]


def define(source, decorate=lambda function: function):
    """The function that the source defines, with `decorate` applied to it and to its helper."""
    names = {"np": np, "math": math, "__name__": "random_program"}
    exec(compile(HELPER + source, "<random program>", "exec"), names)
    names["halve"] = decorate(names["halve"])
    return decorate(names["f"])


class _Writer:
    """Draws statements that fit the shapes of the arrays that have been named so far."""

    def __init__(self, seed, for_numba):
        self.random = random.Random(seed)
        self.arrays = _split(ARRAYS) if for_numba else _split(ARRAYS, NUMPY_ARRAYS)
        self.writes = _split(WRITES) if for_numba else _split(WRITES, NUMPY_WRITES)
        self.shapes = dict(zip("xy", SHAPES, strict=True))
        self.looping = False

    def name(self):
        return self.random.choice(list(self.shapes))

    def index(self, length):
        if self.looping and self.random.random() < 0.5:
            return f"i % {length}"
        return str(self.random.randrange(-length, length))

    def entry(self, name):
        return f"{name}[{', '.join(map(self.index, self.shapes[name]))}]"

    def fill(self, template):
        a = self.name()
        b = self.random.choice([x for x, shape in self.shapes.items() if shape == self.shapes[a]])
        key = [self.random.choice([":", "1:", ":-1", "::2", "::-1"]) for _ in self.shapes[a]]
        if len(key) > 1 and self.random.random() < 0.6:
            axis = self.random.randrange(len(key))
            key[axis] = self.index(self.shapes[a][axis])
        number = self.fill(self.random.choice(_split(NUMBERS))) if "{s}" in template else ""
        entries = {"e": self.entry(a), "f": self.entry(self.name())}
        return template.format(a=a, b=b, k=", ".join(key), s=number, **entries)

    def condition(self):
        return self.fill("{e} > 0.0123 + 0.5 * {f}")

    def write(self):
        return self.fill(self.random.choice(self.writes))

    def statement(self, kind):
        if kind == "write":
            return [self.write()]
        if kind == "branch":
            lines = [f"if {self.condition()}:", f"    {self.write()}"]
            return lines + ["else:", f"    {self.write()}"] * self.random.randrange(2)
        self.looping = True
        lines = ["for i in range(3):", f"    {self.write()}", f"    {self.write()}"]
        if self.random.random() < 0.3:
            lines[2:2] = [f"    if {self.condition()}:", "        break"]
        self.looping = False
        return lines

    def binding(self):
        name = f"a{len(self.shapes)}"
        while True:
            if self.random.random() < 0.1:
                value = self.fill("{a}[1:] if {e} > 0.0123 else {a}[:-1]")
            else:
                value = self.fill(self.random.choice(self.arrays))
            operands = {each: np.ones(shape) for each, shape in self.shapes.items()}
            try:
                shape = eval(value, {"np": np, "math": math, "total": 0.0, **operands}).shape
            except (IndexError, ValueError):
                continue
            if 1 < math.prod(shape) <= 24:
                self.shapes[name] = shape
                return [f"{name} = {value}"]


def _branches(lines):
    """About the binary logarithm of the number of paths through a statement."""
    text = " ".join(lines)
    return ("if " in text) * (1 + ("for " in text)) + text.count("halve") * (
        1 + 2 * ("for " in text)
    )


def source(seed, length, for_numba=False):
    """With `for_numba` it keeps to what Numba compiles. The result weighs every entry alive."""
    writer, branches = _Writer(seed, for_numba), 0
    lines = ["total = 0.5"]
    kinds = writer.random.choices(["bind", "write", "branch", "loop"], [5, 4, 1, 1], k=length)
    for kind in ["bind", "bind", *kinds]:
        new = writer.binding() if kind == "bind" else writer.statement(kind)
        if kind == "bind" or branches + _branches(new) <= _MOST_BRANCHES:
            lines, branches = lines + new, branches + _branches(new)
    for weight, (name, shape) in enumerate(writer.shapes.items(), 1):
        phases = f"np.arange({math.prod(shape)}.0).reshape({shape})"
        # Numba compiles a loop sooner, and we trace an array expression sooner.
        loop = [
            f"for at, entry in enumerate({name}.flat):",
            f"    total += np.sin(entry + at) / {weight}",
        ]
        lines += loop if for_numba else [f"total += np.sum(np.sin({name} + {phases})) / {weight}"]
    return "\n    ".join(["def f(x, y):", *lines, "return total"])
