"""Constants, facts about run-time sizes, and the primitives that hold a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import scalar
from ..conditions import assume
from ..errors import IRError, ShapeError
from ..graph import Graph
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..sizes import is_measured
from ..types import I64, TensorType, type_of


def body_types(operands: Sequence[TensorType], body: Graph) -> list[TensorType]:
    expected = [value.type for value in body.inputs]
    if list(operands) != expected:
        raise IRError(
            f"passes ({', '.join(map(str, operands))}) to a body that takes ({', '.join(map(str, expected))})."
        )
    return [value.type for value in body.outputs]


def _fused_type(
    *operands: TensorType,
    body: Graph,
    why: tuple[str, ...] = (),
    orders: tuple[Any, ...] = (),
    offsets: tuple[Any, ...] = (),
) -> list[TensorType]:
    results = body_types(operands, body)
    if orders and [sorted(order) for order in orders] != [list(range(result.rank)) for result in results]:
        raise IRError(f"needs a permutation of each result's axes, but got {orders}.")
    return results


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
    infer=lambda *, value: type_of(value),
    eager=lambda *, value: value,
    element=lambda at, *, value: scalar.const(value.reshape(()), value.dtype),
)

# One kernel. Its loops run over the first result, and any others are stored on the way.
#   why      for each result, the reason that it is stored rather than fused into its readers
#   orders   for each result, its axes from the outermost in memory to the innermost; row-major if absent
#   offsets  for each result, its place in the arena, or None for a result of the graph
FUSED = Primitive("fused", Kind.STRUCTURE, _fused_type, _run_body)

# Work on weights alone, such as packing. It runs when a weight has changed, not on every call.
PREPARE = Primitive("prepare", Kind.STRUCTURE, lambda *operands, body: body_types(operands, body), _run_body)
