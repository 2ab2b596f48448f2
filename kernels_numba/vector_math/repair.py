"""The slow path for rare lanes."""

from __future__ import annotations

from llvmlite import ir

from kernels_numba.lanes import Lanes, define


def repair(rare: Lanes, results: dict[str, Lanes], *operands: Lanes) -> list[Lanes]:
    """Replace the rare lanes of each result by those of the C function that it is named for."""
    builder = rare.builder
    usual = builder.block
    with builder.if_then(rare.any(), likely=False):
        repaired = [
            rare.select(_out_of_line(name, *operands), fast) for name, fast in results.items()
        ]
        unusual = builder.block
    joined = []
    for fast, slow in zip(results.values(), repaired, strict=True):
        either = builder.phi(fast.value.type)
        either.add_incoming(fast.value, usual)
        either.add_incoming(slow.value, unusual)
        joined.append(fast.holding(either))
    return joined


def _out_of_line(name: str, x: Lanes, *others: Lanes) -> Lanes:
    module, symbol = x.builder.module, f"library_{name}_{x.width}_{x.dtype.name}"
    values = [operand.value for operand in (x, *others)]
    function = module.globals.get(symbol)
    if function is None:
        signature = ir.FunctionType(x.value.type, [value.type for value in values])
        builder, parameters = define(module, symbol, signature)
        function = builder.function
        function.linkage = "internal"
        # `readnone` lets LLVM drop the call if only the other of sin and cos is used.
        for attribute in ("noinline", "cold", "nounwind", "readnone"):
            function.attributes.add(attribute)
        first, *rest = (Lanes(builder, argument, x.dtype) for argument in parameters)
        builder.ret(first.library_call(name, *rest).value)
    return x.holding(x.builder.call(function, values))
