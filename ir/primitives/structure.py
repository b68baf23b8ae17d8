"""Constants, facts about run-time sizes, and the primitives that hold a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import scalar
from ..conditions import assume
from ..errors import IRError, ShapeError
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..sizes import is_measured
from ..types import COMPLEX, I64, Axes, Fixed, TensorType, type_of
from .checks import in_brackets
from .complex_numbers import AS_COMPLEX, AS_REAL

if TYPE_CHECKING:
    from ..graph import Graph

Offsets = tuple[int | None, ...]
InPlace = tuple[Fixed | None, ...]
Reasons = tuple[str, ...]


def body_types(operands: Sequence[TensorType], body: Graph) -> list[TensorType]:
    if list(operands) != (expected := [value.type for value in body.inputs]):
        raise IRError(f"passes {in_brackets(operands)} to a body that takes {in_brackets(expected)}.")
    return [value.type for value in body.outputs]


def check_one_each(results: Sequence[TensorType], **attrs: Sequence[Any]) -> None:
    for name, items in attrs.items():
        if items and len(items) != len(results):
            raise IRError(f"has {len(results)} results, but {len(items)} items in {name}.")


def check_plan(
    operands: Sequence[TensorType], results: Sequence[TensorType], in_place: InPlace, copied: Reasons, offsets: Offsets
) -> None:
    """Checks the attributes that say where a node's results lie."""
    check_one_each(results, in_place=in_place, copied=copied, offsets=offsets)
    for number, result in zip(in_place, results, strict=False):
        if number is not None and (number not in range(len(operands)) or operands[number].nbytes != result.nbytes):
            raise IRError(f"has no operand {number} with just the room for {result}.")


def _fused_type(
    *operands: TensorType,
    body: Graph,
    why: Reasons = (),
    orders: tuple[Axes, ...] = (),
    in_place: InPlace = (),
    copied: Reasons = (),
    logged: str = "",
    offsets: Offsets = (),
) -> list[TensorType]:
    results = body_types(operands, body)
    if logged not in ("", "windows", "all"):
        raise IRError(f"can log its 'windows' or 'all' that it overwrites, but got {logged!r}.")
    check_one_each(results, why=why)
    check_plan(operands, results, in_place, copied, offsets)
    if orders and [sorted(order) for order in orders] != [list(range(result.rank)) for result in results]:
        raise IRError(f"needs a permutation of each result's axes, but got {orders}.")
    if fault := _kernel_fault(body):
        raise IRError(f"cannot be one kernel: {fault}.")
    return results


def _kernel_fault(body: Graph) -> str:
    """Loop generation checks the rest: that the first result reads each of the others exactly once."""
    if not body.outputs:
        return "it has no result"
    first, *others = body.outputs
    if others and (first.node.prim.kind is Kind.ORDERED or first in others):
        return f"it stores more than its {first.node.prim}"
    if 0 in first.shape and not all(0 in each.shape for each in others):
        return "its first result, which its loops run over, is empty"
    if any(each.dtype in COMPLEX and each.node.prim is not AS_COMPLEX for each in body.outputs):
        return "only as_complex stores complex numbers"
    for node in body.operations():
        if (kind := node.prim.kind) is Kind.STRUCTURE:
            return f"it holds a {node.prim}"
        if kind in (Kind.ORDERED, Kind.BARRIER) and (node is not first.node or len(body.users(first)) > 1):
            return f"a {node.prim} must be its first result, and have no reader in it"
        if node.prim is CONST and node.result.type.size != 1:
            return f"the constant {node.result.type} must be passed to it"
        values = node.operands if node.prim is AS_COMPLEX else (*node.operands, *node.results)
        if node.prim is not AS_REAL and any(each.dtype.kind == "c" for each in values):
            return f"its {node.prim} has complex numbers"
    return ""


def _assign_type(
    state: TensorType, value: TensorType, *, atomic: bool, logged: bool = False, copied: str = ""
) -> TensorType:
    if state != value:
        raise IRError(f"cannot put {value} in the place of {state}.")
    return value


def _prepare_type(*operands: TensorType, body: Graph) -> list[TensorType]:
    return body_types(operands, body)


def _const_type(*, value: np.ndarray) -> TensorType:
    return type_of(value)


def _run_body(*operands: np.ndarray, body: Graph, **_: Any) -> list[np.ndarray]:
    return interpret(body, operands)


def _measure_type(count: TensorType, *, name: str) -> list[TensorType]:
    if count != TensorType(I64, ()) or not (name.isidentifier() and is_measured(name)):
        raise IRError(f"needs an i64[] and a name such as '_0', but got {count} and {name!r}.")
    return []


def _require_type(*, left: int, relation: str, right: int) -> list[TensorType]:
    if relation not in ("<=", "==", "!=") or not assume(left, relation, right):
        raise ShapeError(f"cannot have {left} {relation} {right}.")
    return []


# From here on, the symbol of this name has the operand's value.
MEASURE = Primitive("measure", Kind.STRUCTURE, _measure_type, lambda count, *, name: [], effect=True)

# Something that was decided while tracing, and that holds only for some sizes.
REQUIRE = Primitive("require", Kind.STRUCTURE, _require_type, lambda **attrs: _require_type(**attrs), effect=True)

# Only a constant of one element is written into a kernel. A larger one is passed to it.
CONST = Primitive(
    "const",
    Kind.VIEW,
    infer=_const_type,
    eager=lambda *, value: value,
    element=lambda at, *, value: scalar.const(value.reshape(()), value.dtype),
)

# One kernel. Its loops run over the first result, and any others are stored on the way.
#   why       for each result, the reason that it is stored rather than fused into its readers
#   orders    for each result, its axes from the outermost in memory to the innermost; row-major if absent
#   in_place  for each result, the number of the operand whose memory it takes over, or None
#   copied    for each result that starts as a copy of the operand that it updates, the reason; otherwise ""
#   logged    what goes to the undo log before it writes into the caller's state: its "windows", "all", or ""
#   offsets   for each result, its place in the arena, or None if it lies elsewhere or in an operand's memory
FUSED = Primitive("fused", Kind.STRUCTURE, _fused_type, _run_body)

# Gives its second operand, as an output of the graph that is left in the memory of its first, which is an input.
#   atomic  whether the caller sees that memory, so that a call which fails must not have written to it
#   logged  whether the caller sees it, and the call may fail after this graph, so that each store must be logged
#   copied  if the value is not computed in that memory but copied there at the end, the reason
ASSIGN = Primitive("assign", Kind.STRUCTURE, _assign_type, lambda state, value, **attrs: value)

# Work on weights alone, such as packing. It runs when a weight has changed, not on every call.
PREPARE = Primitive("prepare", Kind.STRUCTURE, _prepare_type, _run_body)
