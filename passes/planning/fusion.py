"""Decides which values are stored, and computes all the others inside the kernels that read them.

One sweep from the results to the inputs. By the time a node is reached, each of its readers is in a group, and the
`element` rules have told at which positions that group reads it. The node then goes into those groups, or is
stored. A group runs in the place of its root, and stores a further result only if it is the first to read it, so
groups are convex by construction and the sweep is linear.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ...ir import scalar
from ...ir.builder import Term
from ...ir.graph import Graph, Node, Value, extract
from ...ir.index import At, Var, covers, flatten, free_vars, listed_vars, span, split_vars, trips, typical_trips
from ...ir.primitive import Kind
from ...ir.primitives import (
    ADD,
    AS_COMPLEX,
    AS_REAL,
    ASSIGN,
    ATTENTION,
    ATTENTION_GRADIENT,
    BROADCAST,
    CAST,
    COLLECTIVES,
    CONST,
    CONTROL,
    COPY,
    DYNAMIC_SLICE,
    FUSED,
    GATHER,
    MATMUL,
    MEASURE,
    MUL,
    PAD,
    QUANTIZED_MATMUL,
    REDUCE,
    RESHAPE,
    SCALE_SHIFT,
    SCATTER,
    SLICE,
    SUB,
    TRANSPOSE,
    UPDATE_STRIDED,
    fused_nodes,
)
from ...ir.primitives.indexing import scatter_positions
from ...ir.scalar import Operand, Scalar
from ...ir.sizes import at_most_unless_empty, size_hint
from ...ir.types import COMPLEX, F32, HALVES
from ..lowering.splitting import Parts

MAX_STATEMENTS = 160  # Numba's time grows with a kernel's length
MAX_INDEX_LENGTH = 48
SPARE_COST = 32  # vector instructions that a loop can repeat for each element while it waits for memory
WORTH_TURNING = 1 << 16  # elements
LAUNCH_COST = 1 << 16  # repeated work that costs less than a kernel of its own would
CHEAP = 4  # vector instructions that cost less than storing their result
SMALL_PART = 4  # a window that fits this many times into a value is worth a kernel that saves a copy of that

_ATTENTIONS = (ATTENTION, ATTENTION_GRADIENT)
_OVERWRITTEN = "what it reads is updated before its reader runs"

Reads = dict[At, bool]
"""The positions at which a group reads a value. True marks a read by a product of any kind."""


@dataclass(eq=False)
class Group:
    root: Node
    place: int
    loops: tuple[Var, ...]
    iterations: int  # of its busiest loop
    members: list[Node] = field(default_factory=list)  # readers first
    results: dict[Value, str] = field(default_factory=dict)  # each with the reason that it is stored
    statements: int = 0
    repeated_cost: int = 0
    rows: list[frozenset[Var]] = field(default_factory=list)  # for each reduction, the loops around it
    tile: Node | None = None  # the product or attention that its loops run over


def fuse(graph: Graph, parts: Parts) -> None:
    _copy_results(graph)
    order = graph.ordered()
    epilogues, deadlines, repeatable = _epilogues(order), _deadlines(order), _repeatable(order)
    epilogues -= repeatable
    reads: dict[Value, dict[Group, Reads]] = defaultdict(dict)
    groups: list[Group] = []
    for place, node in reversed(list(enumerate(order))):
        if not _is_fusible(node):
            continue
        value, readers = node.result, reads.pop(node.result, {})
        outside = [user for user in graph.users(value) if user.prim.kind is Kind.STRUCTURE]
        refusals = {group: _refusal(group, node, at, node in epilogues, parts) for group, at in readers.items()}
        why = next(filter(None, refusals.values()), "")
        if outside or not readers:
            why = _outside_need(graph, outside)
        elif len(readers) > 1 and node.prim.kind is not Kind.VIEW and node not in repeatable:
            why = f"{len(readers)} kernels read it"
        elif not why and node in deadlines and any(group.place > deadlines[node] for group in readers):
            why, refusals = _OVERWRITTEN, dict.fromkeys(readers, _OVERWRITTEN)
        if node.prim is CONST or not why:
            for group, positions in readers.items():
                _join(group, node, positions, reads)
            continue
        group = min(readers, key=lambda group: group.place, default=None)
        uses = [value] if outside else [each.root.results[0] for each in readers]
        passes_by = group and not refusals[group] and any(_passes_by(group, value, at, uses) for at in readers[group])
        # A view that is assigned may turn out to be in place already, and then its own kernel does nothing.
        is_view = node.prim.kind is Kind.VIEW
        can_wait = all(user is graph.sink or (user.prim is ASSIGN and not is_view) for user in outside)
        if group and passes_by and group.root.prim.kind is not Kind.ORDERED and can_wait:
            _join(group, node, readers[group], reads)
        else:
            at = span("i", value.shape)
            groups.append(group := Group(node, place, listed_vars(at), size_hint(value.type.size)))
            _join(group, node, {at: False}, reads)
        group.results[value] = why
    _outline(graph, groups[::-1], order)


def _outside_need(graph: Graph, users: list[Node]) -> str:
    if graph.sink in users:
        return "it is a result"
    if any(user.prim is ASSIGN for user in users):
        return "it is assigned"
    if any(user.prim.communicates for user in users):
        return "it is sent to other ranks"
    return "a branch, a loop or a size needs it" if users else "it checks indices"


def _passes_by(group: Group, value: Value, at: At, uses: list[Value]) -> bool:
    """Whether the group can store a value as it reads it.

    Another of its axes may turn out to be empty only if the value then is, or all the `uses` that it is stored for.
    """
    others = [var.extent for var in set(group.loops) - free_vars(at)]
    is_skipped = 0 in group.root.result.shape and 0 not in value.shape  # an axis of size 0 has no loop
    runs = all(at_most_unless_empty(1, extent, (*value.shape, *use.shape)) for extent in others for use in uses)
    return covers(at, value.shape) and not is_skipped and runs


def _is_fusible(node: Node) -> bool:
    if node.prim is CONST:
        return node.result.type.size == 1 and node.result.dtype not in COMPLEX
    return node.prim.kind is not Kind.STRUCTURE


def _is_tiled(node: Node) -> bool:
    return node.prim in _ATTENTIONS or bool(node.attrs.get("panel"))


def _copy_results(graph: Graph) -> None:
    """Every result of a call, and every value that is assigned, is an array of its own that some kernel writes."""
    seen: set[Value] = set()

    def own(value: Value) -> Value:
        written = value.node.prim in (FUSED, *COLLECTIVES) or (value.node.prim is not CONST and _is_fusible(value.node))
        is_first = value not in seen
        seen.add(value)
        return value if written and is_first else _copy(Term(graph, value.node.origin, value))

    for node in graph.ordered(ASSIGN):  # first, so that an update which is a result too stays in place
        graph.set_operands(node, [node.operands[0], own(node.operands[1])])
    graph.set_outputs([value if value.node.prim is ASSIGN else own(value) for value in graph.outputs])


def _copy(x: Term) -> Value:
    return (x.apply(AS_REAL).apply(AS_COMPLEX) if x.dtype in COMPLEX else x.apply(COPY)).value


def _epilogues(order: list[Node]) -> set[Node]:
    """Computations that follow a tiled product element for element. Its kernel can store them for free."""
    latest: dict[Node, int] = {}  # the place of the last reduction or product that a node depends on
    epilogues = set()
    for place, node in enumerate(order):
        if node.prim.kind.has_inner_loops:
            latest[node] = place
        elif places := [latest[operand.node] for operand in node.operands if operand.node in latest]:
            source = order[latest.setdefault(node, max(places))]
            if node.prim.kind is Kind.MAP and _is_tiled(source) and source.result.type.size == node.result.type.size:
                epilogues.add(node)
    return epilogues


def _repeatable(order: list[Node]) -> set[Node]:
    """Cheap steps that each reader takes again, because what they read is no more than their result would be.

    Some read only small values, as a one-hot mask does. Others centre and scale what a reduction reads too, and
    what so is stored anyway.
    """
    reduced = [node.operands[0] for node in order if node.prim is REDUCE]
    scaled = {each.node.operands[0] if each.node.prim is RESHAPE else each: 0 for each in reduced}
    generated: dict[Value, int] = {}  # both with the cost of all their steps
    found = set()
    for node in order:
        if node.prim.kind is not Kind.MAP and node.prim is not BROADCAST:
            continue
        size = size_hint(node.result.type.size)
        large = [each for each in node.operands if SMALL_PART * size_hint(each.type.size) > size]
        is_scaling = node.prim in (ADD, SUB, MUL, SCALE_SHIFT) and len(large) == 1
        for costs in (generated, scaled) if is_scaling else (generated,):
            if (cost := node.prim.cost + sum(costs.get(each, CHEAP + 1) for each in large)) <= CHEAP:
                costs[node.result] = cost
                found.add(node)
    return found


def _deadlines(order: list[Node]) -> dict[Node, int]:
    """Small parts of values that get updated, each with the place of that update.

    A later kernel that read such a part itself would keep the whole old value alive, and so force a copy.
    """
    updated: dict[Value, tuple[int, int]] = {}  # what is computed from such a value, with that place and its size
    for place, node in enumerate(order):
        for base in _updated_operands(node):
            while base.node.prim in (RESHAPE, TRANSPOSE, AS_REAL):
                base = base.node.operands[0]
            if base.node.prim.kind is not Kind.VIEW and not base.node.attrs.get("weight"):
                updated.setdefault(base, (place, size_hint(base.type.size)))
    deadlines: dict[Node, int] = {}
    for node in order if updated else ():
        if node.prim.kind in (Kind.VIEW, Kind.MAP) and (sources := [updated[x] for x in node.operands if x in updated]):
            place, size = min(sources)
            updated.setdefault(node.result, (place, size))
            if node.prim in (SLICE, DYNAMIC_SLICE, GATHER) and SMALL_PART * size_hint(node.result.type.size) <= size:
                deadlines[node] = place
    return deadlines


def _updated_operands(node: Node) -> list[Value]:
    """Those of which it may replace a part."""
    if node.prim in CONTROL:
        kernels = [kernel for body in node.bodies() for kernel in fused_nodes(body)]
        return node.operands[1:] if any(map(is_partial_update, kernels)) else []
    return node.operands[:1] if node.prim.in_place else []


def is_partial_update(kernel: Node) -> bool:
    """Whether a fused node first fills its result with a base, and then replaces part of that."""
    return kernel.attrs["body"].outputs[0].node.prim.in_place is not None


def probe(value: Value, at: At) -> Scalar:
    """What stands for an element in the positions that `operand_reads` gives."""
    return scalar.make("load", value.dtype, index=flatten(at, value.shape), detail=value)


def operand_reads(node: Node, at: At) -> list[tuple[Value, At]]:
    """Which elements of its operands a node needs for the element at `at`."""
    found: list[tuple[Value, At]] = []

    def noting(value: Value) -> Operand:
        def read(position: At) -> Scalar:
            found.append((value, position))
            return probe(value, position)

        return Operand(value.dtype, value.shape, read)

    if node.prim is SCATTER:
        return list(zip(node.operands, (at, *scatter_positions(node.operands[2].shape)), strict=True))
    if node.prim is UPDATE_STRIDED:
        base, update, *starts = node.operands
        return [(base, at), (update, span("u", update.shape)), *((start, ()) for start in starts)]
    assert node.prim.element
    node.prim.element(at, *map(noting, node.operands), **node.attrs)
    return found


def _join(group: Group, node: Node, positions: Reads, reads: dict[Value, dict[Group, Reads]]) -> None:
    group.repeated_cost += _repeated_cost(group, node, positions)
    group.members.append(node)
    for operand in node.operands:  # a slice of a concat reads no element of some operands
        reads[operand].setdefault(group, {})
    for at, by_product in positions.items():
        if _is_tiled(node):
            group.tile = node
        elif node.prim.kind.has_inner_loops:
            group.rows.append(_loops_around(at))
        needed, is_product = operand_reads(node, at), node.prim.kind is Kind.CONTRACTION or _is_tiled(node)
        if node.prim is not CONST:
            group.statements += max(1, len(needed) - 1)
        for operand, position in needed:
            known = reads[operand][group]
            known[position] = known.get(position, False) or by_product or is_product
            if not _is_tiled(node):
                group.iterations = max(group.iterations, typical_trips(free_vars(position)))


def _loops_around(at: At) -> frozenset[Var]:
    splits = split_vars(at)
    return free_vars(index.substitute(splits) for index in at)


def _repeated_cost(group: Group, node: Node, positions: Reads) -> int:
    """What computing a node in this group costs beyond computing each of its elements once."""

    def evaluations(at: At) -> int:
        variables = free_vars(at)
        if inner := [var for var in variables if var.depth]:
            return max(map(typical_trips, group.rows), default=typical_trips(group.loops)) * typical_trips(inner)
        # Anything that does not depend on the inner loops is hoisted out of them.
        depth = max((group.loops.index(var) + 1 for var in variables if var in group.loops), default=0)
        return max(typical_trips(group.loops[:depth]), typical_trips(variables))

    if node.prim.kind is not Kind.MAP:
        return 0
    return node.prim.cost * max(0, sum(map(evaluations, positions)) - size_hint(node.result.type.size))


def _refusal(group: Group, node: Node, positions: Reads, is_epilogue: bool, parts: Parts) -> str:
    """Why a group cannot compute this node itself, or "" if it can."""
    kind = node.prim.kind
    if kind in (Kind.BARRIER, Kind.ORDERED):
        return f"a {node.prim} is always stored"
    if not positions:
        return ""
    if group.statements + len(positions) > MAX_STATEMENTS:
        return "its reader's kernel is full"
    if any(index.length > MAX_INDEX_LENGTH for at in positions for index in at):
        return "its reader's index arithmetic is too long"
    if by_product := [at for at, flagged in positions.items() if flagged]:
        if _is_loaded_by_attention(group, node):
            return ""
        steps_evenly = kind is Kind.VIEW and all(_steps_evenly(node, at) for at in by_product)
        return "" if steps_evenly else "a matmul or convolution reads it from memory"
    if kind.has_inner_loops:
        if len(positions) > 1 or group.root.prim.kind is Kind.ORDERED:
            return "its reader would compute it more than once"
        (at,) = positions
        return _tile_refusal(group, node, at) if _is_tiled(node) else _reduction_refusal(group, node, at, parts)
    repeated = _repeated_cost(group, node, positions)
    if repeated and is_epilogue:
        return "its reader would repeat it, while the product before it can store it at no cost"
    if repeated and group.repeated_cost + repeated > max(LAUNCH_COST, SPARE_COST * group.iterations):
        return "its reader would repeat costly work"
    return ""


def _is_loaded_by_attention(group: Group, node: Node) -> bool:
    """Its kernel widens halves as it loads them, and starts where data says, so such a cache is not copied."""
    is_widening = node.prim is CAST and node.operands[0].dtype in HALVES and node.result.dtype == F32
    tile = group.tile.prim if group.tile else None
    return (is_widening and tile in _ATTENTIONS) or (node.prim is DYNAMIC_SLICE and tile is ATTENTION)


def _steps_evenly(view: Node, at: At) -> bool:
    """Whether a product can read through this view with a fixed stride in each of its sums."""
    if view.prim in (PAD, DYNAMIC_SLICE):
        return False
    offsets = [flatten(position, operand.shape) for operand, position in operand_reads(view, at)]
    strides = [offset.stride(var) for offset in offsets for var in offset.vars if var.depth]
    return bool(view.operands) and None not in strides


def _tile_refusal(group: Group, node: Node, at: At) -> str:
    if group.tile or group.rows or group.root.has_effect:
        return "its reader's kernel already has a product, a reduction or a check"
    if not covers(at, node.result.shape) or free_vars(at) != set(group.loops):
        return "its reader does not read each element exactly once"
    column, whole = at[-1 if node.prim in (MATMUL, QUANTIZED_MATMUL, ATTENTION) else 1], group.root.result
    axes = span("i", whole.shape)
    if len(axes) < 2 or size_hint(whole.type.size) < WORTH_TURNING or column.vars & axes[-1].vars:
        return ""
    if column.vars & axes[0].vars:
        return "its reader has its columns outermost, which a kernel of its own turns faster"
    if node.prim is ATTENTION and column.vars and axes[-1].vars:
        return "its reader transposes it, which a kernel of its own does faster"
    return ""


def _reduction_refusal(group: Group, node: Node, at: At, parts: Parts) -> str:
    loops = _loops_around(at)
    if group.tile:
        return "its reader is the epilogue of a product"
    if any(var.depth for var in loops):
        return "its reader is a reduction over it"
    whole = free_vars(at) == set(group.loops) and trips(loops) == trips(group.loops)
    partial = [other for other in group.rows if trips(other) != trips(group.loops)]
    repeats = (count := typical_trips(loops)) > size_hint(node.result.type.size)
    if repeats or not (whole or all(loops <= rows or rows <= loops for rows in partial)):
        return "its reader would compute it more than once"
    are_rows = not loops or not free_vars(at).isdisjoint(group.loops[:1])
    if not whole and parts(count, group.iterations // count, are_rows) > 1:
        return "its reader would be left with too few rows to share between threads"
    return ""


def _outline(graph: Graph, groups: list[Group], order: list[Node]) -> None:
    """Replace the members of each group by one `fused` node, in the place that its root has in the order."""
    steps = {place: node for place, node in enumerate(order) if node.prim in (MEASURE, ASSIGN, *CONTROL, *COLLECTIVES)}
    stored: dict[Value, Value] = {}
    for group in groups:
        body, operands = extract(group.members[::-1], list(group.results))
        heaviest = max(group.members, key=lambda node: node.prim.kind.has_inner_loops)
        operands = [stored.get(operand, operand) for operand in operands]
        kernel = graph.append(FUSED, operands, {"why": tuple(group.results.values()), "body": body}, heaviest.origin)
        stored.update(zip(group.results, kernel.results, strict=True))
        steps[group.place] = kernel
    graph.set_order(steps[place] for place in sorted(steps))
    for node in list(graph):
        if node.prim.kind is Kind.STRUCTURE and not stored.keys().isdisjoint(node.operands):
            graph.set_operands(node, [stored.get(operand) or operand for operand in node.operands])
    graph.remove({node for group in groups for node in group.members if node.prim is not CONST})
