"""One SIMD register as a Python value: arithmetic on `Lanes` emits LLVM vector instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

BIT, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
BOOL = np.dtype(bool)
CACHE_LINE = 64


def element_type(dtype: np.dtype) -> ir.Type:
    """The type of one lane. A boolean is one bit in a register and one byte in memory."""
    if dtype.kind == "f":
        return ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    return BIT if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


def memory_type(dtype: np.dtype) -> ir.Type:
    return BYTE if dtype.kind == "b" else element_type(dtype)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a function of the C library, declaring it on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def define(module: ir.Module, name: str, kind: ir.FunctionType) -> tuple[ir.IRBuilder, Any]:
    """Start a function. Gives the builder of its body, and its parameters."""
    function = ir.Function(module, kind, name)
    return ir.IRBuilder(function.append_basic_block()), function.args


def in_python(builder: ir.IRBuilder, action: Callable[[], ir.Value]) -> ir.Value:
    """Emit `action` with the GIL held."""
    lock = call(builder, "PyGILState_Ensure", INT32)
    result = action()
    call(builder, "PyGILState_Release", ir.VoidType(), lock)
    return result


def prefetch(builder: ir.IRBuilder, pointer: ir.Value, offset: int, writing: bool = True) -> None:
    """Hint that `pointer[offset]` will be used. It accesses nothing, so any address will do."""
    address = builder.bitcast(builder.gep(pointer, [INT64(offset)]), BYTE.as_pointer())
    nearest_cache, data = INT32(3), INT32(1)
    call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        address,
        INT32(int(writing)),
        nearest_cache,
        data,
    )


@contextmanager
def count(builder: ir.IRBuilder, stop: Any, start: Any = 0, step: int = 1) -> Iterator[ir.Value]:
    """Emit `for index in range(start, stop, step)` around the body of the `with`."""
    start, stop = (INT64(int(v)) if not isinstance(v, ir.Value) else v for v in (start, stop))
    before = builder.block
    body, after = builder.append_basic_block("loop"), builder.append_basic_block("after")
    builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
    builder.position_at_end(body)
    index = builder.phi(INT64)
    index.add_incoming(start, before)
    yield index
    following = builder.add(index, INT64(step), flags=["nsw"])
    index.add_incoming(following, builder.block)
    latch = builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    latch.set_metadata("llvm.loop", _as_written(builder.module))
    builder.position_at_end(after)


@contextmanager
def forever(builder: ir.IRBuilder) -> Iterator[Callable[[ir.Value], None]]:
    """Emit `while True`, and yield the function that emits `if condition: break`."""
    top, after = builder.append_basic_block("again"), builder.append_basic_block("done")
    builder.branch(top)
    builder.position_at_end(top)

    def leave_if(condition: ir.Value) -> None:
        rest = builder.append_basic_block("rest")
        builder.cbranch(condition, after, rest)
        builder.position_at_end(rest)

    yield leave_if
    builder.branch(top)
    builder.position_at_end(after)


def least(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """The smaller of two int64 values."""
    return builder.select(builder.icmp_signed("<", first, second), first, second)


def _as_written(module: ir.Module) -> ir.MDValue:
    """Our loops are vectorised and blocked already; LLVM's unrolling only costs compile time."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    # A loop's metadata must begin with a reference to itself.
    loop = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    loop.operands = (loop, hint)
    return loop


# llvmlite is slow to make a vector constant and to print it, and any module can use the same one.
@functools.lru_cache(1024)
def _repeated(entry: int | bytes, dtype: np.dtype, width: int) -> ir.Constant:
    """A float comes as its bytes, which keep -0.0 apart from 0.0."""
    element = element_type(dtype)
    number = np.frombuffer(entry, dtype).item() if isinstance(entry, bytes) else entry
    return ir.VectorType(element, width)([element(number)] * width)


@functools.lru_cache(1024)
def _shuffle_mask(positions: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(INT32, len(positions))([INT32(position) for position in positions])


def _arithmetic(floating: str, integer: str, reflected: bool = False) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        pair = (self.value, self.like(other).value)
        emit = getattr(self.builder, floating if self.dtype.kind == "f" else integer)
        return self.holding(emit(*(pair[::-1] if reflected else pair)))

    return method


def _comparison(symbol: str) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        builder = self.builder
        if self.dtype.kind == "f":
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.dtype.kind == "i" else builder.icmp_unsigned
        return Lanes(builder, compare(symbol, self.value, self.like(other).value), BOOL)

    return method


class Lanes:
    """`width` values of one dtype. A Python number beside it takes its dtype."""

    __array_ufunc__ = None

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: Any) -> None:
        self.builder = builder
        self.value = value
        self.dtype: np.dtype = np.dtype(dtype)
        self.width: int = value.type.count

    @staticmethod
    def constant(builder: ir.IRBuilder, number: Any, dtype: Any, width: int) -> Lanes:
        dtype = np.dtype(dtype)
        entry = dtype.type(number).tobytes() if dtype.kind == "f" else int(number)
        return Lanes(builder, _repeated(entry, dtype, width), dtype)

    @staticmethod
    def splat(builder: ir.IRBuilder, scalar: ir.Value, dtype: Any, width: int) -> Lanes:
        """One scalar, of the type that it has in memory, in every lane."""
        blank = ir.VectorType(scalar.type, 1)(ir.Undefined)
        single = Lanes._from_memory(builder, builder.insert_element(blank, scalar, INT32(0)), dtype)
        return single.shuffle([0] * width)

    @staticmethod
    def load(builder: ir.IRBuilder, pointer: ir.Value, dtype: Any, width: int) -> Lanes:
        vector = ir.VectorType(memory_type(np.dtype(dtype)), width)
        value = builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)
        return Lanes._from_memory(builder, value, dtype)

    @staticmethod
    def load_where(mask: Lanes, pointer: ir.Value, dtype: np.dtype) -> Lanes:
        """It touches no memory in the other lanes, which are 0."""
        builder, vector = mask.builder, ir.VectorType(memory_type(dtype), mask.width)
        name = f"llvm.masked.load.v{mask.width}{'if'[dtype.kind == 'f']}{8 * dtype.itemsize}.p0"
        address = builder.bitcast(pointer, vector.as_pointer())
        value = call(builder, name, vector, address, INT32(1), mask.value, vector(None))
        return Lanes._from_memory(builder, value, dtype)

    @staticmethod
    def _from_memory(builder: ir.IRBuilder, value: ir.Value, dtype: Any) -> Lanes:
        if dtype == BOOL:
            value = builder.icmp_unsigned("!=", value, value.type(None))
        return Lanes(builder, value, dtype)

    def store(self, pointer: ir.Value) -> None:
        value = self.astype(np.uint8).value if self.dtype == BOOL else self.value
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def holding(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value, self.dtype)

    def like(self, other: Any) -> Lanes:
        if isinstance(other, Lanes):
            return other
        return Lanes.constant(self.builder, other, self.dtype, self.width)

    def shuffle(self, positions: Sequence[int], other: Lanes | None = None) -> Lanes:
        """The lanes at `positions`, counting on into `other`."""
        mask = _shuffle_mask(tuple(positions))
        second = self.value if other is None else other.value
        return self.holding(self.builder.shuffle_vector(self.value, second, mask))

    def fold(self, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """All lanes combined into one, half against half."""
        if not (half := self.width // 2):
            return self
        return combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).fold(combine)

    def intrinsic(self, name: str, *others: Any) -> Lanes:
        """LLVM's `llvm.<name>`, whose operands and result all have this type."""
        kind = "f" if self.dtype.kind == "f" else "i"
        full_name = f"llvm.{name}.v{self.width}{kind}{8 * self.dtype.itemsize}"
        operands = [self.like(other).value for other in others]
        return self.holding(call(self.builder, full_name, self.value.type, self.value, *operands))

    def library_call(self, name: str, *others: Lanes) -> Lanes:
        """The C library's float64 function `name`, called once for each lane."""
        builder = self.builder
        operands = [operand.astype(np.float64).value for operand in (self, *others)]
        result = operands[0]
        for lane in range(self.width):
            scalars = [builder.extract_element(operand, INT32(lane)) for operand in operands]
            answer = call(builder, name, ir.DoubleType(), *scalars)
            result = builder.insert_element(result, answer, INT32(lane))
        return Lanes(builder, result, np.float64).astype(self.dtype)

    def multiply_add(self, factor: Any, addend: Any) -> Lanes:
        """self * factor + addend, rounded once where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def select(self, chosen: Any, otherwise: Any) -> Lanes:
        """np.where with this as the condition."""
        model = chosen if isinstance(chosen, Lanes) else otherwise
        pair = model.like(chosen).value, model.like(otherwise).value
        return model.holding(self.builder.select(self.value, *pair))

    def any(self) -> ir.Value:
        """Whether any lane of this condition holds, as one bit to branch on."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))

    def view(self, dtype: Any) -> Lanes:
        target = ir.VectorType(element_type(np.dtype(dtype)), self.width)
        return Lanes(self.builder, self.builder.bitcast(self.value, target), dtype)

    def bits(self) -> Lanes:
        return self.view(f"i{self.dtype.itemsize}")

    def astype(self, dtype: Any) -> Lanes:
        source, target, builder = self.dtype, np.dtype(dtype), self.builder
        if source == target:
            return self
        if target == BOOL:
            return self != 0
        vector = ir.VectorType(element_type(target), self.width)
        if source.kind == "f" and target.kind != "f":
            # LLVM leaves NaN and overflow undefined; x86, and so NumPy, gives the least integer.
            fits = abs(self) < 2.0**63
            whole = builder.fptosi(fits.select(self, 0).value, ir.VectorType(INT64, self.width))
            return fits.select(Lanes(builder, whole, np.int64), -(2**63)).astype(target)
        if source.kind == "f":
            convert = builder.fpext if target.itemsize == 8 else builder.fptrunc
        elif target.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        elif target.itemsize < source.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if source.kind == "i" else builder.zext
        return Lanes(builder, convert(self.value, vector), target)

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __rshift__(self, other: Any) -> Lanes:
        shift = self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr
        return self.holding(shift(self.value, self.like(other).value))

    def __bool__(self) -> bool:
        raise TypeError("Lanes hold no value while code is emitted; use select.")

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __xor__, __lshift__ = _arithmetic("", "xor"), _arithmetic("", "shl")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]
