"""Describes a fused graph in words: its schedule, and why each kernel ends where it does."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..backends.runtime.executable import Kernel
from ..ir.drawing.svg import printable
from ..ir.errors import Origin
from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind, Primitive
from ..ir.primitives import ASSIGN, CONST, FUSED, PREPARE, fused_nodes, regions
from ..ir.printer import Printer
from ..passes.planning.memory import STEPS, arena_offset, arena_size, lifetimes, overwritten
from .terminal import table


def mention(origin: Origin, primitive: Primitive | None = None) -> str:
    """Control characters in the user's names are spelled out, so that they cannot steer a terminal."""
    words = origin.operator, primitive and f"[{primitive}]", origin.scope and f"in {origin.scope}"
    return printable(" ".join(filter(None, [*words, f"({origin.place})" * bool(origin.line)])))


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


def _copies(graph: Graph) -> list[str]:
    """One entry for each update that is not in place."""
    entries = []
    for node in (node for region in regions(graph) for node in region.ordered(*STEPS, ASSIGN)):
        if node.prim is ASSIGN:
            subject, reasons = f"The new value of {node.operands[0].node.attrs['name']}", [node.attrs.get("copied")]
        else:
            subject, reasons = mention(node.origin), node.attrs.get("copied", ())
        entries += [f"{printable(subject)}\n  is not written in place\n  because {why}." for why in reasons if why]
    return entries


def refusals(graph: Graph, words: Sequence[str]) -> str:
    """One entry for each value that passes from one kernel to others, and for each update that is not in place.

    Given words, only where all of them occur: in the entry, in one kernel, or else in the kernels on its two sides.
    """
    patterns = [re.compile(re.escape(word) + r"(?!\d)" * word[-1:].isdigit(), re.IGNORECASE) for word in words]
    members = {
        node: _mentions([each for each in node.attrs["body"].ordered() if each.prim is not CONST])
        for node in fused_nodes(graph)
    }

    def has_all(mentions: Iterable[str]) -> bool:
        text = " ".join(mentions)
        return all(pattern.search(text) for pattern in patterns)

    for word, pattern in zip(words, patterns, strict=True):
        if not any(pattern.search(each) for listed in members.values() for each in listed):
            return f"No kernel has an operator, a Cell or a line with {word!r} in it."
    direct, nearby = [], []
    for region, node in [(each, node) for each in regions(graph) for node in each.ordered(FUSED)]:
        for value, inner, why in zip(node.results, node.attrs["body"].outputs, node.attrs.get("why", ()), strict=False):
            maker, readers = mention(inner.node.origin, inner.node.prim), _mentions(list(_readers(region, value)))
            entry = [f"{maker}\n  is not fused into {', '.join(readers)}\n  because {why}."] * bool(readers)
            direct += entry * has_all([maker, *readers])
            sides = node, *region.users(value)
            nearby += entry * has_all(each for kernel in sides for each in members.get(kernel, ()))
    inside = [
        f"These are fused into one kernel: {', '.join(each)}." for each in members.values() if words and has_all(each)
    ]
    apart = "These are in kernels that are not next to each other."
    nothing = apart if words else "No kernel's result is read by another."
    copies = [entry for entry in _copies(graph) if has_all([entry])]
    return "\n\n".join((direct + inside or nearby) + copies) or nothing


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
