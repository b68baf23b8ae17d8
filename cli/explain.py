"""Describes a fused graph in words: its schedule, and why each kernel ends where it does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..backends.runtime.executable import Kernel
from ..ir.drawing.svg import printable
from ..ir.errors import Origin
from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind, Primitive
from ..ir.primitives import (
    ARGSORT,
    AS_COMPLEX,
    ASSIGN,
    ATTENTION,
    CONCAT,
    CONST,
    CONTROL,
    CONV,
    COPY,
    FUSED,
    MATMUL,
    PREPARE,
    QUANTIZED_MATMUL,
    REDUCE,
    RESHAPE,
    WINOGRAD,
    WINOGRAD_GRADIENT,
    fused_nodes,
    regions,
)
from ..ir.printer import Printer
from ..passes.planning.layout import memory_order
from ..passes.planning.memory import STEPS, arena_offset, arena_size, lifetimes, overwritten
from ..passes.planning.overwriting import unchanged_operand
from .terminal import table
from .words import Words

MOST_MENTIONS = 3

_NOT_IN_PLACE = "is not written in place, which copies"
_WINDOWS = "a convolution reads it from memory, with its border and in the order that suits its tile"
_LAID_OUT_FOR = {
    MATMUL: "a matmul reads it packed, in the order that suits its tile",
    QUANTIZED_MATMUL: "a matmul with narrow weights reads it as groups of codes",
    CONV: _WINDOWS,
    WINOGRAD: _WINDOWS,
    WINOGRAD_GRADIENT: _WINDOWS,
    ATTENTION: "an attention reads it many times, in the order that suits its tile",
    ARGSORT: "a sort needs its keys in rows",
    CONCAT: "a concat of many operands is done in parts",
    REDUCE: "a long reduction is done in parts, which threads share",
}


class Refusal(NamedTuple):
    """A result of a kernel that is not fused into what reads it.

    producer  the node that computes it, inside the kernel `value.node`
    readers   the nodes that read it, inside the `kernels`. A branch or a loop stands for itself
    why       a clause that follows "because"
    """

    value: Value
    producer: Node
    readers: list[Node]
    kernels: list[Node]
    why: str

    def __str__(self) -> str:
        (subject,), readers = mentions([self.producer]), ", ".join(mentions(self.readers))
        return f"{subject}\n  is not fused into {readers}\n  because {self.why}."


class ExplainedCopy(NamedTuple):
    """The `value` that a kernel, a branch, a loop or an `assign` copies. The rest are the parts of a sentence."""

    node: Node
    value: Value
    subject: str
    predicate: str
    why: str

    def __str__(self) -> str:
        return f"{self.subject}\n  {self.predicate}\n  because {self.why}."


def mention(origin: Origin, primitive: Primitive | None = None) -> str:
    """Control characters in the user's names are spelled out, so that they cannot steer a terminal."""
    words = [
        origin.operator,
        f"[{primitive}]" if primitive else "",
        f"in {origin.scope}" if origin.scope else "",
        f"({origin.place})" if origin.line else "",
    ]
    return printable(" ".join(filter(None, words)))


def schedule(graph: Graph, kernels: Sequence[Kernel]) -> str:
    """The steps of a branch or loop are indented under it, with places that count from the start of their own arena."""
    (printer := Printer()).text(graph)
    names, nodes = defaultdict[Node, list[str]](list), fused_nodes(graph)
    for kernel in kernels:
        names[nodes[kernel.node]].append(kernel.name)

    def rows(graph: Graph, indent: str) -> Iterator[list[str]]:
        order, live = graph.ordered(*STEPS, ASSIGN), 0
        for node, (born, dying) in zip(order, lifetimes(graph, order), strict=True):
            live += sum(value.type.nbytes for value in born)
            reads = " ".join(printer.names[each] for each in node.operands if each.node.prim not in (CONST, PREPARE))
            writes = ", ".join(f"{printer.names[each]}: {each.type} {_place(each, printer)}" for each in node.results)
            freed = " ".join(printer.names[value] for value in dying)
            if node.prim is not ASSIGN or node.attrs.get("copied"):
                yield [indent + (", ".join(names[node]) or node.prim.name), reads, writes, f"{live:,}", freed]
            live -= sum(value.type.nbytes for value in dying)
            for name in node.body_names() if node.prim is not FUSED else ():
                yield [f"{indent}  {name}:", "", "", "", ""]
                yield from rows(node.attrs[name], f"{indent}    ")

    stored = [value for node in graph.ordered(*STEPS) for value in node.results if arena_offset(value) is not None]
    summary = f"The arena has {arena_size(graph):,} bytes, for values of {sum(v.type.nbytes for v in stored):,} in all."
    return table(["Kernel", "Reads", "Writes", "Live bytes", "Frees"], [*rows(graph, "")], [3]) + f"\n\n{summary}"


def _place(value: Value, printer: Printer) -> str:
    if value.node.prim is ASSIGN:
        return f"copied to {printer.names[value.node.operands[0]]}"
    if old := dict(overwritten(value.node)).get(value):
        return f"over {printer.names[old]}" + (", logged" if value.node.attrs.get("logged") else "")
    return "(result)" if (offset := arena_offset(value)) is None else f"at {offset:,}"


def refusals(graph: Graph) -> list[Refusal]:
    """Lists each value that passes from one kernel to others, in the bodies of branches and loops too."""
    found = []
    for region in regions(graph):
        for kernel in region.ordered(FUSED):
            for value in kernel.results:
                if (readers := _readers(region, value)) and (why := _why_stored(region, value)):
                    found.append(Refusal(value, producer(value), readers, region.users(value), why))
    return found


def copies(graph: Graph) -> list[ExplainedCopy]:
    """Lists each kernel that only moves data, and each update that is not in place."""
    found = []
    for region in regions(graph):
        for node in region.ordered(*STEPS, ASSIGN):
            if node.prim is ASSIGN and (why := node.attrs.get("copied")):
                name = printable(node.operands[0].node.attrs["name"])
                subject = f"The new value of {name}" if region is graph else mention(producer(node.operands[1]).origin)
                found.append(ExplainedCopy(node, node.result, subject, f"{_NOT_IN_PLACE} {node.result.type}", why))
            elif node.attrs.get("copied"):
                for value, why in zip(node.results, node.attrs["copied"], strict=True):
                    if why:
                        subject = mention(node.origin) if node.origin.operator else f"A state of {_loop(node)}"
                        found.append(ExplainedCopy(node, value, subject, f"{_NOT_IN_PLACE} {value.type}", why))
            elif node.prim is FUSED and (why := _why_moved(region, node)):
                value = node.results[0]
                moves = [each for each in node.attrs["body"].ordered() if each.prim not in (CONST, RESHAPE, COPY)]
                subject = ", ".join(mentions(moves or [producer(value)])[:MOST_MENTIONS])
                found.append(ExplainedCopy(node, value, subject, f"is a kernel that only copies {value.type}", why))
    return found


def _loop(node: Node) -> str:
    return f"the {node.prim} {mention(node.origin)}".rstrip()


def producer(value: Value) -> Node:
    """Returns the node inside a kernel that computes one of its results. Any other value has its own node."""
    return value.node.attrs["body"].outputs[value.position].node if value.node.prim is FUSED else value.node


def _why_moved(graph: Graph, kernel: Node) -> str:
    """Returns "" for a kernel that computes something, or whose result is in its place already."""
    value, prims = kernel.results[0], {node.prim for node in kernel.attrs["body"].operations()}
    if not kernel.operands or any(prim.kind is not Kind.VIEW for prim in prims - {COPY, CONCAT, AS_COMPLEX}):
        return ""
    if (value, unchanged_operand(kernel)) in overwritten(kernel):
        return ""
    why = _why_stored(graph, value)
    if why and _is_channels_last(value) != any(map(_is_channels_last, kernel.operands)):
        return f"{why}, and it moves the channels {'to' if _is_channels_last(value) else 'from'} the innermost axis"
    return why


def _is_channels_last(value: Value) -> bool:
    return memory_order(value)[1:] == (*range(2, value.type.rank), 1) and value.type.rank > 2


def _why_stored(graph: Graph, value: Value) -> str:
    """Fusion records its reasons. A `copy` is an earlier pass's order to store a value, and its reader tells why."""
    reasons = value.node.attrs.get("why")
    if (maker := producer(value)).prim is COPY:
        if graph.sink in graph.users(value):
            return "it is a result, which needs an array of its own"
        if maker.operands[0].node.prim is MATMUL:
            return "that product runs faster with no other work in its kernel"
        for reader in _readers(graph, value):
            if reader.prim in _LAID_OUT_FOR:
                return _LAID_OUT_FOR[reader.prim]
    return reasons[value.position] if reasons else ""


def why(graph: Graph, words: Words) -> str:
    """Has an entry for each refusal and each copy.

    Given words, only where all of them occur: in the entry, in one kernel, or else in the kernels on its two sides.
    """
    members = {
        node: mentions([each for each in node.attrs["body"].ordered() if each.prim is not CONST])
        for node in fused_nodes(graph)
    }
    moved = copies(graph)
    if word := words.missing([*(each for listed in members.values() for each in listed), *map(str, moved)]):
        return f"No kernel has an operator, a Cell or a line with {word!r} in it."
    direct, nearby = [], []
    for refusal in refusals(graph):
        if words.are_in(mentions([refusal.producer, *refusal.readers])):
            direct.append(str(refusal))
        if words.are_in(each for kernel in (refusal.value.node, *refusal.kernels) for each in members.get(kernel, ())):
            nearby.append(str(refusal))
    inside = [
        f"These are fused into one kernel: {', '.join(each)}."
        for each in members.values()
        if words and words.are_in(each)
    ]
    apart = "These are in kernels that are not next to each other."
    nothing = apart if words else "No kernel's result is read by another."
    chosen = [str(each) for each in moved if words.are_in([str(each)])]
    return "\n\n".join(dict.fromkeys((direct + inside or nearby) + chosen)) or nothing


def _readers(graph: Graph, value: Value) -> list[Node]:
    """Inside the kernels that read it: its users, and theirs for as long as they only move it."""
    found: dict[Node, None] = {}
    for kernel in graph.users(value):
        if kernel.prim is FUSED:
            body = kernel.attrs["body"]
            pending = [inner for outer, inner in zip(kernel.operands, body.inputs, strict=True) if outer is value]
            for user in (user for each in pending for user in body.users(each) if user is not body.sink):
                if user not in found and user.prim.kind is Kind.VIEW:
                    pending.append(user.result)
                found[user] = None
        elif kernel.prim in CONTROL:
            found[kernel] = None
    return list(found)


def mentions(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(mention(node.origin, node.prim) for node in nodes))
