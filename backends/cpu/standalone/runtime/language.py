"""What the runtime is written with, beside the executor's atomics: its own functions, the C library's, and text."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ....llvm.numba_types import Intrinsic
from ....llvm.statements import global_constant, stack_slot
from ....llvm.vectors import INT32, INT64, Lanes, builder, call
from ...target import is_x86

FUNCTIONS: dict[str, Callable[..., int]] = {}  # by their symbols, whose dot keeps them apart from all of C's
LIBC: set[str] = set()


def native(function: Callable[..., Any]) -> Any:
    """Makes it a function of every object file, and returns what other such functions call it by."""
    FUNCTIONS[symbol := f"cellc.{function.__name__}"] = function
    return Intrinsic(lambda *words: call(symbol, INT64, *(each.first() for each in words)))


def pointer_to(name: str) -> Any:
    """Returns what gives the address of one of the FUNCTIONS."""

    def emit() -> Any:
        module, symbol = builder().module, f"cellc.{name}"
        if symbol not in module.globals:
            ir.Function(
                module, ir.FunctionType(INT64, [INT64] * len(inspect.signature(FUNCTIONS[symbol]).parameters)), symbol
            )
        return builder().ptrtoint(module.globals[symbol], INT64)

    return Intrinsic(emit)


def libc(name: str, returns: Any = INT32, var_arg: bool = False) -> Any:
    """Both CPUs pass an int as they do an int64, but the upper half of one that is returned is undefined."""
    LIBC.add(name)

    def emit(*words: Lanes) -> Any:
        result = call(name, returns, *(each.first() for each in words), var_arg=var_arg)
        return builder().sext(result, INT64)

    return Intrinsic(emit)


def text(content: str) -> Any:
    """Returns what gives the address of this string."""

    def emit() -> Any:
        encoded = bytearray(content.encode() + b"\0")
        value = ir.Constant(ir.ArrayType(ir.IntType(8), len(encoded)), encoded)
        return builder().ptrtoint(global_constant(builder().module.get_unique_name("text"), value), INT64)

    return Intrinsic(emit)


def _pointer(address: Any) -> Any:
    return builder().inttoptr(address, INT64.as_pointer())


@Intrinsic
def get(address: Lanes) -> Any:
    """For a word that no other thread writes to meanwhile."""
    return builder().load(_pointer(address.first()), align=1)


@Intrinsic
def put(address: Lanes, value: Lanes) -> None:
    builder().store(value.first(), _pointer(address.first()), align=1)


@Intrinsic
def item(listed: Lanes, number: Lanes) -> Any:
    """Of a list, whose first word is its length."""
    return builder().load(builder().gep(_pointer(listed.first()), [builder().add(number.first(), INT64(1))]))


@Intrinsic
def local(words: int) -> Any:
    """Returns the address of room on the stack."""
    return builder().ptrtoint(stack_slot(INT64, words), INT64)


@Intrinsic
def sum_overflows(a: Lanes, b: Lanes) -> Any:
    return builder().extract_value(builder().sadd_with_overflow(a.first(), b.first()), 1)


@Intrinsic
def product_overflows(a: Lanes, b: Lanes) -> Any:
    return builder().extract_value(builder().smul_with_overflow(a.first(), b.first()), 1)


@Intrinsic
def on_x86() -> Any:
    return ir.IntType(1)(is_x86(builder().module.triple))


def _x86(instruction: str, registers: str, picked: Any, *operands: Lanes) -> Any:
    """Returns one of the instruction's results. Other CPUs never come here."""
    if not is_x86(builder().module.triple):
        return INT64(0)
    count, words = registers.count("="), [builder().trunc(each.first(), INT32) for each in operands]
    type = ir.FunctionType(ir.LiteralStructType([INT32] * count), [INT32] * len(words))
    results, found = builder().asm(type, instruction, registers, words, side_effect=True), INT32(0)
    for number in range(count):
        is_picked = builder().icmp_signed("==", picked, INT64(number))
        found = builder().select(is_picked, builder().extract_value(results, number), found)
    return builder().zext(found, INT64)


@Intrinsic
def cpuid(leaf: Lanes, subleaf: Lanes, register: Lanes) -> Any:
    return _x86("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", register.first(), leaf, subleaf)


@Intrinsic
def xgetbv(number: Lanes) -> Any:
    return _x86("xgetbv", "={ax},={dx},{cx}", INT64(0), number)
