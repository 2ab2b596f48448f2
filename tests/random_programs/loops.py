"""Random source code with nested loops, branches and exits, which Python and Numba can both run."""

import importlib.util
import random

import numpy as np

SIZE, ROWS = 7, 5
HEADER = """\
import math
import numpy as np
TABLE = np.array([3, 0, 6, 3, 1, 1, 5])
def clipped(v):
    if v > 0.3:
        return 0.3 + 0.1 * v
    return v
def f(x, m, order):
    a, b, g = x * 0.5, np.zeros(7), m.copy()
    s, t, k = 0.0, x[1], 0
"""
RESULT = "s + 2 * t + np.sum(np.sin(a + 2 * b * x)) + np.sum(g * m) + k"


def arguments(seed):
    generator = np.random.default_rng(seed)
    x, m = generator.uniform(-1, 1, SIZE), generator.uniform(-1, 1, (ROWS, SIZE))
    return x, m, generator.integers(0, SIZE, SIZE)


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], 0
        self.choice = self.random.choice
        # Programs that use few of the variables have loops whose steps are independent.
        self.reading = self.random.choice([0.0, 0.1, 0.4])

    def index(self, counters, length=SIZE):
        if not counters:
            return str(self.random.randrange(length))
        i, j = counters[-1], self.choice(counters)
        if length != SIZE:
            return f"{j} % {length}"
        usual = [i, i, i, j, f"{i} - 1", f"({i} + 1) % 7", f"6 - {i}", f"({i} + {j}) % 7"]
        return self.choice(
            [*usual, f"order[{i}]", f"TABLE[{j}]", "2", *["k % 7"] * (self.reading > 0)]
        )

    def value(self, counters, depth=2):
        def part():
            return self.value(counters, depth - 1)

        if depth == 0 or self.random.random() < 0.3:
            at, row = self.index(counters), self.index(counters, ROWS)
            if self.random.random() < self.reading:
                return self.choice(["s", "t", f"a[{at}]", f"b[{at}]", f"g[{row}, {at}]", "a.sum()"])
            own = [f"0.1 * {name}" for name in counters[-1:]]
            return self.choice([f"x[{at}]", f"x[{at}]", f"m[{row}, {at}]", f"m[{row}][{at}]", *own])
        return self.choice(
            [
                lambda: f"math.sin({part()} + {part()})",
                lambda: f"math.sin({part()} * {part()})",
                lambda: f"({part()} - 0.3 * {part()})",
                lambda: f"clipped({part()})",
                lambda: f"({part()} if {self.test(counters, 0)} else {part()})",
            ]
        )()

    def test(self, counters, depth=1):
        def part():
            return self.test(counters, depth - 1)

        options = [lambda: f"{self.value(counters, 0)} > {self.choice([-0.47, 0.013, 0.53])}"] * 3
        options += [lambda: f"{counters[-1]} {self.choice(['> 0', '< 4', '% 2 == 0'])}"] * bool(
            counters
        )
        if depth:
            options += [
                lambda: f"({part()} and {part()})",
                lambda: f"({part()} or not {part()})",
                lambda: f"-0.51 < x[{self.index(counters)}] < 0.49",
            ]
        return self.choice(options)()

    def simple(self, counters):
        value, at, row = self.value(counters), self.index(counters), self.index(counters, ROWS)
        array = self.choice("ab")
        usual = [
            f"s += {value}",
            f"s -= {value}",
            f"t = {value}",
            f"{array}[{at}] = {value}",
            f"{array}[{at}] += {value}",
            f"{array}[{at}] *= {value}",
            f"g[{row}, {at}] = {value}",
            f"g[{row}, {at}] += {value}",
        ]
        rare = [
            "k += 1",
            f"t = math.sin(t) + {value}",
            f"g[{row}] += x * {value}",
            f"g[:, {at}] = m[:, 0] * {value}",
            f"row = g[{row}]; row[{at}] = {value}; s += g[1, 2]",
            f"{array}[{row} : {row} + 3] += x[1:4] * {value}",
            f"{array} += x * {value}",
            f"{array} = np.sin({array}) + {value}",
            "a, b = b, a",
            self.choice(["b = a", "b = a.copy()", "b = a.copy()"]),
        ]
        return self.choice(usual if self.random.random() < 0.75 else rare)

    def block(self, counters, depth, in_loop=False):
        for _ in range(self.random.randint(1, 3)):
            self.statement(counters, depth, in_loop)

    def statement(self, counters, depth, in_loop):
        def write(line, extra=0):
            self.lines.append("    " * (depth + extra) + line)

        kind = self.random.random() if depth < 4 and len(self.lines) < 22 else 1
        name = f"i{len(self.lines)}"
        if kind < (0.6 if depth == 1 else 0.2):
            outer = self.choice(counters or ["1"])
            ranges = ["7", "7", "1, 6", "6, 0, -1", "0, 7, 2", f"{outer} + 1, 7", outer, "order[0]"]
            write(f"for {name} in range({self.choice(ranges)}):")
            self.block([*counters, name], depth + 1, True)
            if self.random.random() < 0.1:
                write("else:")
                write(self.simple(counters), 1)
        elif kind < (0.7 if depth == 1 else 0.25):
            write(f"{name} = 0")
            write(f"while {name} < 6 and {self.value([*counters, name], 0)} < 0.8:")
            write(f"{name} += 1", 1)
            self.block([*counters, name], depth + 1, True)
        elif kind < (0.8 if depth == 1 else 0.45):
            write(f"if {self.test(counters)}:")
            self.block(counters, depth + 1, in_loop)
            if self.random.random() < 0.4:
                write("else:")
                self.block(counters, depth + 1, in_loop)
        elif kind < 0.55 and in_loop:
            write(f"if {self.test(counters)}:")
            write(self.choice(["continue", "continue", "break", f"return {RESULT}"]), 1)
        else:
            write(self.simple(counters))


def source(seed):
    writer = Writer(seed)
    writer.block([], 1)
    writer.block([], 1)
    return HEADER + "\n".join(writer.lines) + f"\n    return {RESULT}\n"


def load(text, path):
    """The module of a file with that text."""
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
