"""Describes a fused graph in words: its schedule, and why each kernel ends where it does."""

from collections.abc import Iterator, Sequence

from ..backends.steps import Kernel
from ..ir.drawing.svg import printable
from ..ir.errors import Origin
from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind, Primitive
from ..ir.primitives import CONST, FUSED
from ..ir.printer import Printer
from ..passes.memory import arena_offset, arena_size, lifetimes
from .terminal import table


def mention(origin: Origin, primitive: Primitive | None = None) -> str:
    """Control characters in the user's names are spelled out, so that they cannot steer a terminal."""
    words = origin.operator, primitive and f"[{primitive}]", origin.scope and f"in {origin.scope}"
    return printable(" ".join(filter(None, [*words, f"({origin.place})" * bool(origin.line)])))


def schedule(graph: Graph, kernels: Sequence[Kernel]) -> str:
    (printer := Printer()).text(graph)
    order, live, rows = graph.ordered(FUSED), 0, []
    for number, (node, (born, dying)) in enumerate(zip(order, lifetimes(graph, order), strict=True)):
        live += sum(value.type.nbytes for value in born)
        names = ", ".join(kernel.name for kernel in kernels if kernel.node == number)
        reads = " ".join(
            printer.names[value] for value in node.operands if value.node.prim is FUSED or value in graph.inputs
        )
        writes = ", ".join(f"{printer.names[value]}: {value.type} {_place(value)}" for value in node.results)
        rows.append([names, reads, writes, f"{live:,}", " ".join(printer.names[value] for value in dying)])
        live -= sum(value.type.nbytes for value in dying)
    total = sum(value.type.nbytes for node in order for value in node.results if arena_offset(value) is not None)
    summary = f"{len(kernels)} kernels. The arena has {arena_size(graph):,} bytes, for values of {total:,} in all."
    return f"{table(['Kernel', 'Reads', 'Writes', 'Live bytes', 'Frees'], rows, numeric=[3])}\n\n{summary}"


def _place(value: Value) -> str:
    return "(result)" if (offset := arena_offset(value)) is None else f"at {offset:,}"


def refusals(graph: Graph, words: Sequence[str]) -> str:
    """One entry for each value that passes from one kernel to others, if all of `words` occur in it."""

    def is_wanted(mentions: list[str]) -> bool:
        return all(word.lower() in " ".join(mentions).lower() for word in words)

    entries, inside = [], []
    for node in graph.ordered(FUSED):
        body: Graph = node.attrs["body"]
        members = [each for each in body.ordered() if each.prim is not CONST]
        if words and is_wanted(_mentions(members)):
            inside.append(f"These are fused into one kernel: {', '.join(_mentions(members))}.")
        for value, inner, why in zip(node.results, body.outputs, node.attrs.get("why", ()), strict=False):
            maker, readers = mention(inner.node.origin, inner.node.prim), _mentions(list(_readers(graph, value)))
            if readers and is_wanted([maker, *readers]):
                entries.append(f"{maker}\n  is not fused into {', '.join(readers)}\n  because {why}.")
    nothing = "No kernel's result is read by another" + " where all these words occur" * bool(words)
    return "\n\n".join(entries + inside) or f"{nothing}."


def _readers(graph: Graph, value: Value) -> Iterator[Node]:
    """Inside the kernels that read it: its users, and theirs for as long as they only move it."""
    for kernel in graph.users(value):
        for body in kernel.bodies():
            pending = [inner for outer, inner in zip(kernel.operands, body.inputs, strict=True) if outer is value]
            for user in (user for each in pending for user in body.users(each) if user is not body.sink):
                yield user
                pending += [user.result] * (user.prim.kind is Kind.VIEW and user.result not in pending)


def _mentions(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(mention(node.origin, node.prim) for node in nodes))
