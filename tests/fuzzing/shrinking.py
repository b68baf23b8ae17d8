"""Makes a failing Case small, and keeps it as an IR file with its arrays beside it."""

from pathlib import Path

import numpy as np

from cellc.ir.errors import CellcError
from cellc.ir.graph import inline
from cellc.ir.parser import parse
from cellc.ir.primitives import COND, CONST, WHILE
from cellc.ir.printer import VERSION, to_text
from cellc.ir.types import computed_as

from .bounds import Undecided, bounds
from .checks import Case


def shrink(case, still_fails):
    case = next(filter(still_fails, (Case(case.text, [each]) for each in case.trials)), case)
    return descend(case, _smaller, still_fails)


def descend(case, smaller, still_fails):
    """Greedily, until no single edit leaves a smaller case that `still_fails`."""
    while found := next(filter(still_fails, smaller(case)), None):
        case = found
    return case


def _smaller(case):
    count, tried = len(parse(case.text).operations()), {case.text}
    for edit in (_end_at, _make_input, _skip, _enter_body):
        for place in range(count) if edit is _end_at else reversed(range(count)):
            for choice in range(3):
                if (edited := _edited(case, edit, place, choice)) and edited.text not in tried:
                    tried.add(edited.text)
                    if _length(edited) < _length(case):
                        yield edited


def _length(case):
    return case.text.count(" = "), case.text.rpartition("return")[2].count("%")


def _edited(case, edit, place, choice):
    graph = parse(case.text)
    node, known = graph.ordered()[place], [{} for _ in case.trials]
    try:
        if edit(graph, node, choice) is False:
            return None
        # A new input holds what its node gave.
        original = parse(case.text)
        for arrays, seen in zip(case.trials, known, strict=True):
            bounds(original, arrays, seen)
        sources = [*original.inputs, *original.ordered()[place].results]
        graph.sweep()
        pairs = [pair for pair in zip(graph.inputs, sources, strict=False) if graph.users(pair[0])]
        pairs.sort(key=lambda pair: pair[0].node.attrs["weight"])
        graph.set_inputs([value for value, _ in pairs])
        trials = [[np.array(seen[source].value, order="C") for _, source in pairs] for seen in known]
        edited = Case(to_text(graph, origins=False, constants=True), trials)
        return edited if edited.expected else None
    except (CellcError, KeyError, Undecided):  # such as a size that has lost its source, or a value that is not reached
        return None


def _end_at(graph, node, choice):
    if choice >= len(node.results):
        return False
    graph.set_outputs([node.results[choice]])
    later = graph.ordered()[graph.ordered().index(node) + 1 :]
    graph.remove(later)


def _make_input(graph, node, choice):
    if choice or node.prim is CONST:
        return False
    graph.replace(node, *(graph.add_input(value.type, "cut") for value in node.results))


def _skip(graph, node, choice):
    if choice >= len(node.operands) or [value.type for value in node.results] != [node.operands[choice].type]:
        return False
    graph.replace(node, node.operands[choice])


def _enter_body(graph, node, choice):
    if node.prim not in (COND, WHILE) or choice >= len(node.bodies()):
        return False
    graph.replace(node, *inline(graph, node.bodies()[choice], node.operands[1:], node)[node.prim is WHILE :])


def save(case, path, note):
    comment = "".join(f"# {line}\n" for line in note.splitlines())
    path.write_text(f"version {VERSION}\n{comment}{case.text}\n")
    np.savez(
        path.with_suffix(".npz"), *(each.astype(computed_as(each.dtype)) for trial in case.trials for each in trial)
    )


def load(path):
    graph = parse(Path(path).read_text())
    with np.load(Path(path).with_suffix(".npz")) as stored:
        arrays, count = list(stored.values()), len(graph.inputs)
    arrays = [array.astype(graph.inputs[n % count].dtype) for n, array in enumerate(arrays)]
    trials = [arrays[start : start + count] for start in range(0, len(arrays), count)] if count else [[]]
    return Case(to_text(graph, origins=False, constants=True), trials)
