"""Writes the runtime's one kernel, which makes many copies in one launch. `runtime.copier` has its arguments."""

from typing import Any

from llvmlite import ir

from ..runtime.binaries import Binary
from ..runtime.copier import BLOCK_BYTES, COPIES, THREADS
from ..runtime.device import WIDEST_ACCESS
from .intrinsics import GLOBAL

_I32, _I64, _BYTE = ir.IntType(32), ir.IntType(64), ir.IntType(8)


def write_copier() -> tuple[Any, int]:
    """Returns its function and its threads. It chooses between its arguments, which no loop nest can."""
    module, pointer = ir.Module(), ir.PointerType(_BYTE, GLOBAL)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer, pointer, _I64, _I64] * COPIES), Binary.ENTRY)
    builder: Any = ir.IRBuilder(entry.append_basic_block())

    def register(name: str) -> Any:
        read = ir.Function(module, ir.FunctionType(_I32, []), f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return builder.zext(builder.call(read, []), _I64)

    block, thread = register("ctaid"), register("tid")
    source, target, size, first = _search(builder, block, [entry.args[4 * n : 4 * n + 4] for n in range(COPIES)])

    def copy(offset: Any, kind: Any, alignment: int) -> None:
        ends = [builder.bitcast(builder.gep(each, [offset]), ir.PointerType(kind, GLOBAL)) for each in (source, target)]
        builder.store(builder.load(ends[0], align=alignment), ends[1], align=alignment)

    whole, number = builder.and_(size, _I64(-WIDEST_ACCESS)), builder.sub(block, first)
    start = builder.add(builder.mul(number, _I64(BLOCK_BYTES)), builder.mul(thread, _I64(WIDEST_ACCESS)))
    for step in range(0, BLOCK_BYTES, THREADS * WIDEST_ACCESS):
        with builder.if_then(builder.icmp_unsigned("<", offset := builder.add(start, _I64(step)), whole)):
            copy(offset, ir.VectorType(_I32, WIDEST_ACCESS // 4), WIDEST_ACCESS)
    rest = builder.add(whole, thread)
    with builder.if_then(
        builder.and_(builder.icmp_unsigned("<", rest, size), builder.icmp_unsigned("==", block, first))
    ):
        copy(rest, _BYTE, 1)
    builder.ret_void()
    return entry, THREADS


def _search(builder: Any, block: Any, copies: list[Any]) -> list[Any]:
    """Returns the arguments of the last copy whose first block is not after this one."""
    if len(copies) == 1:
        return copies[0]
    middle, found = len(copies) // 2, []
    with builder.if_else(builder.icmp_unsigned("<", block, copies[middle][-1])) as arms:
        for arm, half in zip(arms, (copies[:middle], copies[middle:]), strict=True):
            with arm:
                found.append((_search(builder, block, half), builder.block))
    chosen = [builder.phi(each.type) for each in copies[0]]
    for values, origin in found:
        for phi, value in zip(chosen, values, strict=True):
            phi.add_incoming(value, origin)
    return chosen
