"""Constants, and the primitives that hold a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import scalar
from ..errors import IRError
from ..graph import Graph
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..types import TensorType, type_of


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
