"""Whether a kernel can write a result over one of its operands: it can if it reads each element only to replace it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ...ir.graph import INPUT, Graph, Node, Value, extract
from ...ir.index import At, Index, flatten, free_vars, span
from ...ir.primitive import Kind
from ...ir.primitives import AS_COMPLEX, AS_REAL, COPY, FUSED, RESHAPE, TRANSPOSE, UPDATE_STRIDED, WINOGRAD
from ...ir.primitives.movement import with_item
from ...ir.primitives.windows import strided_offset
from ...ir.types import COMPLEX, DType, part_dtype
from .fusion import is_partial_update, operand_reads, probe
from .layout import memory_order, offset_in_memory

Positions = dict[Value, set[At]]
_KEEP_EVERY_ELEMENT = (RESHAPE, TRANSPOSE, COPY, AS_REAL, AS_COMPLEX)


def unchanged_operand(kernel: Node) -> Value | None:
    """The operand that it starts its first result from, by copying it just as it lies in memory."""
    body, root = kernel.attrs["body"], _root(kernel)
    value = start = root.operands[0] if is_partial_update(kernel) else root.result
    while value.node.prim in _KEEP_EVERY_ELEMENT:
        value = value.node.operands[0]
    if value.node.prim is not INPUT:
        return None
    operand, result, at = kernel.operands[body.inputs.index(value)], kernel.results[0], span("i", start.shape)
    is_same = _offsets_read(kernel, _positions(body, [(start, at)]), operand) == _offsets(result, [at])
    return operand if is_same and operand.type.nbytes == result.type.nbytes else None


def obstacle(kernel: Node, result: Value, operand: Value) -> str:
    """Why the kernel cannot store this result in that operand's memory, or "" if it can."""
    if operand not in kernel.operands:
        return ""
    body, root, at = kernel.attrs["body"], _root(kernel), span("i", kernel.results[0].shape)
    if is_partial_update(kernel):
        if _updates_read_elsewhere(kernel, operand):
            return "its kernel reads elements of the old value that it may have replaced"
        positions, stored = _positions(body, [(root.operands[0], at)]), {at}
    elif root.prim.kind is Kind.ORDERED or body.ordered(WINOGRAD):
        return "its kernel does not write each element just once, and as it reads it"
    else:
        positions = _positions(body, [(root.result, at)])
        stored = positions[body.outputs[result.position]]
    if not (read := _offsets_read(kernel, positions, operand)):
        return ""
    if len(stored) != 1 or free_vars(*stored) != free_vars(at):
        return "its kernel computes it again for each step of a loop"
    if _scalar_dtype(operand) != _scalar_dtype(result) or not read <= _offsets(result, stored):
        return "its kernel reads elements of the old value that it may have replaced"
    return ""


def store_updates_first(graph: Graph, kernel: Node) -> None:
    """Where a partial update reads other elements of its base than it replaces, give that work a kernel of its own."""
    if not (base := unchanged_operand(kernel)) or not (places := _updates_read_elsewhere(kernel, base)):
        return
    body: Graph = kernel.attrs["body"]
    order, operands = body.ordered(), list(kernel.operands)
    rest, _ = extract(order, body.outputs, body.inputs)
    root = rest.outputs[0].node
    for place in places:
        part, _ = extract(order, [_root(kernel).operands[place]], body.inputs)
        if part.outputs[0].node.prim is INPUT:
            part.set_outputs([part.add(COPY, *part.outputs, like=root.origin)])
        why = "it reads the value that it is written into"
        operands.append(_add_kernel(graph, kernel, part, kernel.operands, {"why": (why,)}))
        stored = rest.add_input(operands[-1].type, f"in{len(rest.inputs)}")
        rest.set_operands(root, with_item(root.operands, place, stored))
    graph.replace(kernel, _add_kernel(graph, kernel, rest, operands, kernel.attrs))


def _add_kernel(graph: Graph, like: Node, body: Graph, operands: Sequence[Value], attrs: dict[str, Any]) -> Value:
    """With only those nodes and operands that its result needs."""
    body.sweep()
    outer = dict(zip(body.inputs, operands, strict=True))
    body, inputs = extract(body.ordered(), body.outputs)
    return graph.append(FUSED, [outer[each] for each in inputs], attrs | {"body": body}, like).result


def _root(kernel: Node) -> Node:
    return kernel.attrs["body"].outputs[0].node


def _updates_read_elsewhere(kernel: Node, operand: Value) -> list[int]:
    """Which operands of a partial update, beside its base, need more of this value than the elements they replace."""
    body, root = kernel.attrs["body"], _root(kernel)
    _, *reads = operand_reads(root, span("i", root.result.shape))
    replaced: set[Index] = set()
    if root.prim is UPDATE_STRIDED and unchanged_operand(kernel) is operand:
        (_, at), *starts = reads
        replaced = {strided_offset(at, [probe(start, ()) for start, _ in starts], **root.attrs)}
    return [
        place
        for place, read in enumerate(reads, 1)
        if not _offsets_read(kernel, _positions(body, [read]), operand) <= (replaced if place == 1 else set())
    ]


def _positions(body: Graph, wanted: Iterable[tuple[Value, At]]) -> Positions:
    """The elements of each value that these need. Those of a complex input count as those of its `as_real`."""
    found: Positions = defaultdict(set)
    for value, at in wanted:
        found[value].add(at)
    for node in reversed(body.ordered()):
        for at in found[node.result] if node.prim is not AS_REAL else ():
            for operand, position in operand_reads(node, at):
                found[operand].add(position)
    return found


def _offsets_read(kernel: Node, positions: Positions, operand: Value) -> set[Index]:
    body: Graph = kernel.attrs["body"]
    inner = body.inputs[kernel.operands.index(operand)]
    if operand.dtype not in COMPLEX:
        return _offsets(operand, positions[inner])
    return {flatten(at, user.result.shape) for user in body.users(inner) for at in positions[user.result]}


def _offsets(value: Value, positions: Iterable[At]) -> set[Index]:
    """In real numbers, of which a complex one has two."""
    offsets = {offset_in_memory(at, value.shape, memory_order(value)) for at in positions}
    return {offset * 2 + part for offset in offsets for part in (0, 1)} if value.dtype in COMPLEX else offsets


def _scalar_dtype(value: Value) -> DType:
    return part_dtype(value.dtype) if value.dtype in COMPLEX else value.dtype
