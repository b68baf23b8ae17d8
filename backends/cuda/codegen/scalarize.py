"""Rewrites a kernel's LLVM vectors as one number for each lane. Only wide loads and stores keep theirs.

A CUDA thread has no vector arithmetic, and NVVM, which is made for C++, refuses or fails on some of LLVM's.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

from llvmlite import ir
from llvmlite.ir import instructions

from ...llvm.vectors import INT32

ScalarFunction = Callable[[Any], Any]
"""Gives the function of numbers that takes the place of a called one."""


def scalarize(function: Any, scalar_function: ScalarFunction) -> None:
    rewriter = _Rewriter(scalar_function)
    for block in function.blocks:
        old, block.instructions, rewriter.block = block.instructions, [], block
        for each in old:
            rewriter.rewrite(each)
    for phi in rewriter.phis:  # they may name values of later blocks
        for lane, new in enumerate(rewriter.lanes_of(phi)):
            new.incomings = [(rewriter.lanes_of(value)[lane], source) for value, source in phi.incomings]


def _is_vector(kind: Any) -> TypeGuard[ir.VectorType]:
    return isinstance(kind, ir.VectorType)


def _element(kind: Any) -> Any:
    return kind.element if _is_vector(kind) else kind


class _Rewriter:
    block: Any

    def __init__(self, scalar_function: ScalarFunction) -> None:
        self.scalar_function = scalar_function
        self.lanes: dict[int, tuple[Any, list[Any]]] = {}  # by the id of an old value, which is kept alive
        self.phis: list[Any] = []

    def add(self, kind: Any, *args: Any) -> Any:
        self.block.instructions.append(new := kind(self.block, *args))
        return new

    def lanes_of(self, value: Any) -> list[Any]:
        if isinstance(value, ir.Constant) and _is_vector(value.type):
            return list(value.constant or [value.type.element(None)] * value.type.count)
        return self.lanes[id(value)][1] if id(value) in self.lanes else [value]

    def rewrite(self, old: Any) -> None:
        if (new := self._by_lanes(old)) is not None:
            self.lanes[id(old)] = old, new
            return
        for operand in old.operands:
            if id(operand) in self.lanes:
                (number,) = self.lanes_of(operand)
                old.replace_usage(operand, number)
        self.block.instructions.append(old)

    def _by_lanes(self, old: Any) -> list[Any] | None:
        """None for an instruction that stays."""
        operands = list(map(self.lanes_of, old.operands))
        match old:
            case instructions.PhiInstr():
                self.phis.append(old)
                count = old.type.count if _is_vector(old.type) else 1
                return [self.add(instructions.PhiInstr, _element(old.type), "") for _ in range(count)]
            case instructions.AllocaInstr() if _is_vector(vector := old.allocated_type):  # one of Numba's variables
                return [self.add(instructions.AllocaInstr, vector.element, None, "") for _ in range(vector.count)]
            case instructions.LoadInstr() if _is_vector(old.type):
                return self._load(old, operands[0])
            case instructions.StoreInstr() if _is_vector(old.operands[0].type):
                return self._store(old, *operands)
            case instructions.ExtractElement():
                return [operands[0][operands[1][0].constant]]
            case instructions.InsertElement():
                lanes, (number,), (place,) = operands
                return [number if lane == place.constant else each for lane, each in enumerate(lanes)]
            case instructions.ShuffleVector():
                return [(operands[0] + operands[1])[pick.constant] for pick in operands[2]]
            case instructions.GEPInstr():  # in this and the next, llvmlite's `replace_usage` misses the operands
                return [self.add(instructions.GEPInstr, operands[0][0], [i for (i,) in operands[1:]], old.inbounds, "")]
            case instructions.ExtractValue():
                return [self.add(instructions.ExtractValue, operands[0][0], old.indices)]
            case instructions.CallInstr():
                callee = self.scalar_function(old.callee)
                rows = list(zip(*operands[1:], strict=True)) or [()]
                return [self.add(instructions.CallInstr, callee, args) for args in rows]
        if not any(_is_vector(operand.type) for operand in old.operands):
            return None
        if isinstance(old, ir.SelectInstr) and len(operands[0]) == 1:  # one test for whole vectors
            operands[0] = operands[0] * len(operands[1])
        return [self._arithmetic(old, args) for args in zip(*operands, strict=True)]

    def _arithmetic(self, old: Any, args: tuple[Any, ...]) -> Any:
        match old:
            case instructions.CastInstr():
                return self.add(instructions.CastInstr, old.opname, *args, _element(old.type))
            case instructions.CompareInstr():
                return self.add(type(old), old.op, *args)
            case instructions.SelectInstr():
                return self.add(instructions.SelectInstr, *args)
        return self.add(instructions.Instruction, _element(old.type), old.opname, args)

    def _places(self, old: Any, vector: Any, pointers: list[Any]) -> list[Any]:
        """A pointer for each lane, or one to all of a wide access."""
        if vector.count > 1 or pointers[0].type.pointee == vector.element:
            return pointers
        kind = vector.element.as_pointer(pointers[0].type.addrspace)
        return [self.add(instructions.CastInstr, "bitcast", pointers[0], kind)]

    def _load(self, old: Any, pointers: list[Any]) -> list[Any]:
        loads = [self.add(instructions.LoadInstr, place) for place in self._places(old, old.type, pointers)]
        loads[0].align = old.align
        if len(loads) == old.type.count:
            return loads
        return [self.add(instructions.ExtractElement, loads[0], INT32(lane)) for lane in range(old.type.count)]

    def _store(self, old: Any, values: list[Any], pointers: list[Any]) -> list[Any]:
        whole = old.operands[0].type(ir.Undefined)
        if len(pointers) < len(values):
            for lane, value in enumerate(values):
                whole = self.add(instructions.InsertElement, whole, value, INT32(lane))
            values = [whole]
        for value, place in zip(values, self._places(old, whole.type, pointers), strict=True):
            self.add(instructions.StoreInstr, value, place).align = old.align
        return []
