"""`cellc memory`. It works from the compiled program alone, and does not call it."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..backends.program import Program
from ..backends.runtime.buffers import is_zero
from ..backends.runtime.cores import thread_count
from ..backends.runtime.slots import PackedSlot, Slot
from ..backends.runtime.undo import MOST_LOGGED, Save
from ..ir.conditions import check_all
from ..ir.graph import Graph, Node, Value
from ..ir.primitives import ASSIGN, CONTROL, MEASURE, fused_nodes, regions
from ..ir.sizes import Values, resolve, resolved
from ..ir.types import TensorType
from ..passes.planning.memory import STEPS, lifetimes
from .calls import find_sizes, read_program, with_sizes
from .explain import mention, producer
from .terminal import counted, table

MOST_VALUES = 8


class Allocation(NamedTuple):
    """Memory with one purpose, in bytes: on the host, and on a GPU."""

    name: str
    host: int
    device: int
    what: str


class Peak(NamedTuple):
    """The step at which the values in the arena take the most room, and those values with their bytes."""

    step: Node | None
    values: dict[Value, int]


def main(options: Namespace) -> None:
    program, examples = read_program(options)
    measured = {node.attrs["name"]: node.origin for each in regions(program.graph) for node in each.ordered(MEASURE)}
    sizes = find_sizes(program, examples, options.size, list(measured))
    check_all(program.executable.needs, {name: n for name, n in sizes.items() if n or name not in measured})
    print(f"Memory for one call on {program.memory}{with_sizes(sizes)}\n")
    print(_parts_table(parts(program, sizes), program.target == "cuda"))
    for name, origin in measured.items():
        if not sizes[name]:
            print(f"\nData decides the size {name}, in {mention(origin)}. It counts as 0 without --size {name}=N.")
    if (peak := peak_of(program.graph, sizes)).step:
        print(f"\n{_peak_table(program, peak, sizes, None if options.all else MOST_VALUES)}")


def parts(program: Program, sizes: Values) -> list[Allocation]:
    """Lists what a process holds for a Program from `cellc.compile` or `cellc.load`, during a call."""
    executable, state, on_gpu = program.executable, program.model.state, program.target == "cuda"
    recipe = executable.persistent

    def used(name: str, size: int, what: str) -> Allocation:
        """Kernels use it, so it lies on their device."""
        return Allocation(name, 0, size, what) if on_gpu else Allocation(name, size, 0, what)

    updated = set(program.model.updates)
    read = {state[number] for number in recipe.outputs if number < recipe.slots} - updated
    # A file holds a PackedSlot within the packed weights. A narrow weight is made from its sources when it is packed.
    others = {each for slot in state for each in slot.sources or [slot] if not isinstance(each, PackedSlot)}
    others -= read | updated
    prepared = {number: recipe.operation(number) for number in recipe.outputs if number >= recipe.slots}
    constants = sum(each.type.nbytes for each in prepared.values() if each.primitive == "const")
    packed = sum(each.type.nbytes for each in prepared.values()) - constants
    initial = [slot for slot in updated if not slot.volatile and not is_zero(np.asarray(slot.values()))]

    arguments = _bytes_for([type for _, type in executable.inputs[: len(program.inputs)]], sizes)
    logged = {places[0] for action, places in executable.steps if isinstance(action, Save)}
    numbers = [len(program.inputs) + recipe.outputs[at.number] if at.persistent else at.number - 1 for at in logged]
    undo = int((1 + MOST_LOGGED) * _bytes_for([executable.inputs[number][1] for number in numbers], sizes))
    workspace = thread_count() * max((getattr(each, "workspace", 0) for each in program.kernels), default=0)
    return [
        used("Weights", _bytes_of(read), "that kernels read as they are"),
        Allocation("Original weights", _bytes_of(others), 0, "from which the packed ones are made"),
        Allocation(
            "Packed weights", packed, packed if on_gpu else 0, "laid out for kernels, and other work on weights alone"
        ),
        Allocation("Constants", constants, constants if on_gpu else 0, "in the graph"),
        used("State", _bytes_of(updated), "that calls update"),
        Allocation("Initial state", _bytes_of(initial), 0, "kept for `Program.reset`"),
        used("Arguments", arguments, ""),
        used("Results", _bytes_for(executable.outputs, sizes), ""),
        used("Arena", max(resolved(executable.arena_ends, sizes)), "for the values that pass between kernels"),
        used("Workspace", workspace, f"of kernels, for {counted(thread_count(), 'thread')}"),
        used("Undo log", undo, "at most, so that a call which fails changes no state"),
    ]


def _bytes_of(slots: Iterable[Slot]) -> int:
    return sum(slot.type.nbytes for slot in slots)


def _bytes_for(types: Iterable[TensorType], sizes: Values) -> int:
    return sum(max(0, resolve(type.nbytes, sizes)) for type in types)


def peak_of(graph: Graph, sizes: Values) -> Peak:
    """During a branch or a loop, the values of its body add to those around it."""
    order, alive, total = graph.ordered(*STEPS, ASSIGN), dict[Value, int](), 0
    peak, most = Peak(None, {}), 0
    for node, (born, dying) in zip(order, lifetimes(graph, order), strict=True):
        alive |= {value: _bytes_for([value.type], sizes) for value in born}
        total += sum(alive[value] for value in born)
        for step, inner in [peak_of(body, sizes) for body in node.bodies()] if node.prim in CONTROL else [(node, {})]:
            if (size := total + sum(inner.values())) > most:
                peak, most = Peak(step or node, alive | inner), size
        total -= sum(alive.pop(value) for value in dying)
    return peak


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.3f}" if size else "-"


def _parts_table(listed: Sequence[Allocation], on_gpu: bool) -> str:
    total = Allocation("Total", sum(part.host for part in listed), sum(part.device for part in listed), "")
    shown = [*(part for part in listed if part.host or part.device), total]
    if on_gpu:
        rows = [[part.name, _megabytes(part.device), _megabytes(part.host), part.what] for part in shown]
        return table(["", "GPU, MB", "Host, MB", ""], rows, [1, 2])
    return table(["", "MB", ""], [[part.name, _megabytes(part.host), part.what] for part in shown], [1])


def _peak_table(program: Program, peak: Peak, sizes: Values, limit: int | None) -> str:
    assert peak.step
    nodes = fused_nodes(program.graph)
    name = next((each.name for each in program.kernels if nodes[each.node] is peak.step), f"a {peak.step.prim}")
    values = sorted(peak.values.items(), key=lambda item: -item[1])
    rows = [
        [_megabytes(size), str(resolved(value.type, sizes)), mention(producer(value).origin, producer(value).prim)]
        for value, size in values[:limit]
    ]
    if rest := values[len(rows) :]:
        rows.append([_megabytes(sum(size for _, size in rest)), f"({len(rest):,} more)", ""])
    total = f"{counted(len(values), 'value')} of {_megabytes(sum(peak.values.values()))} MB"
    heading = f"The arena is fullest in {name}, {mention(peak.step.origin)}, with {total}:"
    return f"{heading}\n\n{table(['MB', 'Type', 'Source'], rows, [0])}"
