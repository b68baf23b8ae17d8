"""`cellc check`: finds where a model's numbers first go wrong, for given inputs."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...backends.formats.atomic import replacing
from ...backends.narrowing import with_narrow_weights
from ...backends.program import Program
from ...backends.runtime.arguments import Checker
from ...ir.drawing.svg import printable
from ...ir.graph import Node
from ...ir.printer import input_names
from ...ir.types import BITS, BOOL
from ..arrays import read_array, write_arrays
from ..calls import runs_as_saved
from ..entries import load_entry
from ..explain import mention
from ..main import UsageError
from ..models import ModelSource, read_model
from ..paths import check_outputs
from ..terminal import counted, table
from . import widths
from .cells import instrument, probe_scope
from .differences import explain, outputs_of, values_of
from .kernels import has_attention
from .nonfinite import ENDLESS, Beginning, EndlessLoop, Tracker
from .rounding import Reference, errors, tolerance
from .walk import Item, copy_of
from .wording import Wording, contents

NOT_FINITE, DIFFERS = 1, 3  # exit statuses
SHOWN = 5  # lines of a list


class _Run(Tracker):
    """It keeps the results of each call of the Cells with these names."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.kept: dict[str, dict[str, np.ndarray]] = {name: {} for name in names}

    def probe(self, node: Node, operands: Sequence[Item]) -> None:
        if (name := node.attrs["name"]) in self.kept:
            for number, item in enumerate(operands):
                part = f".{number}" if len(operands) > 1 else ""
                self.kept[name][f"call{self.calls[name] + 1}{part}"] = item.array


def main(options: Namespace) -> int:
    files = [each for each in options.input if each.lower().endswith(".npy")]
    _check_files([path for _, path in options.save], [options.model, options.checkpoint, *files])
    source, arguments = _read(options, files)
    graph, slots, names = source.traced.graph, source.traced.slots, _output_names(source)
    for name, _ in options.save:
        probe_scope(graph, name)
    exact = None
    if options.weights:
        exact = widths.measure(graph, [*arguments, *values_of(slots)], options.weights)
        slots = with_narrow_weights(graph, slots, options.weights)
        source = source._replace(traced=source.traced._replace(slots=slots))

    inputs, run = [*arguments, *values_of(slots)], _Run([name for name, _ in options.save])
    wording = Wording(graph, _roles(source), run.calls)
    try:
        outputs = run.track(graph, inputs)
    except EndlessLoop as endless:
        problem = f"{mention(endless.loop.origin)} was stopped, after {ENDLESS:,} steps whose test read NaN."
        _say(f"The loop {problem}", wording.story(endless.beginning))
        return NOT_FINITE
    status = _report_nonfinite(run, list(zip(names, outputs, strict=True)), wording)
    _save(options.save, run.kept)
    expected = [each.array for each in outputs]
    if exact:
        _report_widths(options.weights, exact, names[: _result_count(source)], expected)

    program = _program(options, source)
    reference = Reference(graph, inputs, None, expected, has_attention(program.graph))
    return _report_differences(program, reference, outputs_of(program, arguments), names, wording) or status


def _check_files(outputs: Sequence[str], inputs: Sequence[str | None]) -> None:
    check_outputs(outputs, [".npy", ".npz"], inputs)
    for path in outputs:
        if not Path(path).resolve().parent.is_dir():
            raise UsageError(f"cannot write {path!r}: there is no such folder.")


def _read(options: Namespace, files: list[str]) -> tuple[ModelSource, list[np.ndarray]]:
    """It traces for the types among the inputs. Without any, a file has its own, and a script gets the arrays'."""
    types = [each for each in options.input if each not in files]
    if types and not files:
        raise UsageError("needs values, not only types: give -i FILE.npy for each of the model's arguments.")
    examples = types or (files if ".py:" in options.model.lower() else [])
    source = read_model(Namespace(**vars(options) | {"input": examples, "weights": None}), instrument)
    graph, slots = source.traced.graph, source.traced.slots
    if not slots and any(value.node.attrs["weight"] for value in graph.inputs):
        raise UsageError(f"needs values for the weights of {options.model}. Add --checkpoint.")
    wanted = {name: value.type for value, name in list(input_names(graph).items())[: len(graph.inputs) - len(slots)]}
    if len(files) != len(wanted):
        listed = ", ".join(f"{name}: {type}" for name, type in wanted.items())
        raise UsageError(f"needs -i FILE.npy for each of the model's arguments ({listed}), but got {len(files)}.")
    return source, [*map(np.asarray, Checker(wanted)([*map(read_array, files)]))]


def _program(options: Namespace, source: ModelSource) -> Program:
    if runs_as_saved(options):
        return load_entry(options.model, options.target, options.entry)
    return source._replace(traced=source.traced._replace(graph=copy_of(source.traced.graph))).build()


def _roles(source: ModelSource) -> dict[Node, str]:
    graph, slots, updates, _ = source.traced
    roles, updated = {value.node: "input" for value in graph.inputs}, {slot.identity for slot in updates}
    for value, slot in zip(graph.inputs[len(graph.inputs) - len(slots) :], slots, strict=True):
        unchanged = "weight" if value.node.attrs["weight"] else "constant"
        roles[value.node] = "state" if slot.identity in updated else unchanged
    return roles


def _result_count(source: ModelSource) -> int:
    graph, _, updates, written = source.traced
    return len(graph.outputs) - len(updates) - len(written)


def _output_names(source: ModelSource) -> list[str]:
    graph, slots, updates, written = source.traced
    inputs = list(input_names(graph).values())
    results = source.signature.result_names() if source.signature else range(_result_count(source))
    state = {slot.identity: name for slot, name in zip(slots, inputs[len(inputs) - len(slots) :], strict=True)}
    changed = [*(inputs[n] for n in written), *(state.get(s.identity, f"state {n}") for n, s in enumerate(updates))]
    return [*(f"the result {name}" for name in results), *(f"the new value of {name}" for name in changed)]


def _say(headline: str, lines: Sequence[str] = ()) -> None:
    print("\n".join(map(printable, [headline, *(f"  {line}" for line in lines)])), flush=True)


def _report_nonfinite(run: Tracker, outputs: Sequence[tuple[str, Item]], wording: Wording) -> int:
    """A bool that is computed from NaN counts as sound, since that is how a model tests for one."""
    reached = [(name, item, run.reaching(item)) for name, item in outputs if item.array.dtype != BOOL]
    found = sorted({each for *_, beginnings in reached for each in beginnings}, key=lambda each: each.serial)
    masks = [each for each in found if wording.is_deliberate(each)]
    faults: dict[Node, Beginning] = {}  # the first of each node
    for each in sorted((each for each in found if not wording.is_deliberate(each)), key=wording.fault_serial):
        faults.setdefault(wording.fault(each).node, each)
    if faults:
        first, *later = faults.values()
        (name, item), *others = [(name, item) for name, item, beginnings in reached if first in beginnings]
        rest = f", and it reaches {counted(len(others), 'more output')}" if others else ""
        _say(f"{name[0].upper()}{name[1:]} {contents(item)}{rest}.", wording.story(first))
        _list("These begin later, and reach a result too:", [wording.summary(wording.fault(each)) for each in later])
        return NOT_FINITE
    _say("No result has NaN." if masks else "No result has NaN or an infinity.")
    _list("These infinities reach a result, but the model's own code has them:", list(map(wording.summary, masks)))
    dropped = [wording.summary(each) for each in run.escaped() if not wording.is_deliberate(each)]
    _list("These are masked or dropped on the way:", dropped)
    return 0


def _list(headline: str, lines: Sequence[str]) -> None:
    if distinct := list(dict.fromkeys(lines)):
        _say(headline, distinct if len(distinct) <= SHOWN else [*distinct[:SHOWN], f"and {len(distinct) - SHOWN} more"])


def _save(wanted: Sequence[Sequence[str]], kept: dict[str, dict[str, np.ndarray]]) -> None:
    for name, path in wanted:
        if not kept[name]:
            raise UsageError(f"{name} gives no tensor for these inputs, so nothing is saved.")
        if len(kept[name]) > 1 and not path.lower().endswith(".npz"):
            raise UsageError(f"{name} gives {len(kept[name])} arrays, so save it to a .npz file. Nothing is saved.")
    for name, path in wanted:
        with replacing(path) as partial, partial.open("wb") as file:
            if path.lower().endswith(".npz"):
                write_arrays(file, kept[name])
            else:
                np.save(file, next(iter(kept[name].values())))
        _say(f"{path} has {counted(len(kept[name]), 'array')} from {name}.")


def _report_widths(width: str, exact: widths.Measures, names: Sequence[str], narrow: Sequence[np.ndarray]) -> None:
    if rows := [[f"{layer.error:.3%}", printable(layer.weight), mention(layer.origin)] for layer in exact.layers]:
        print(f"\n{table([f'Error of {width}', 'Weight', 'Layer'], rows, [0])}")
    for name, got, wanted in zip(names, narrow, exact.outputs, strict=False):
        how = "differs in {:.3%} of its elements" if wanted.dtype in BITS else "is off by {:.3%}"
        _say(f"With {width} weights, {name} {how.format(widths.relative_error(got, wanted))}.")
    print()


def _report_differences(
    program: Program, reference: Reference, actual: Sequence[np.ndarray], names: Sequence[str], wording: Wording
) -> int:
    subject = f"The compiled program, {counted(len(program.kernels), 'kernel')} on {program.memory},"
    if difference := explain(program, reference, actual):
        shown = reference.mismatch(actual)
        where = f"in {names[shown.result]}" if shown else "on the way, though not in a result"
        _say(f"{subject} differs from the interpreter {where}.", wording.difference(difference))
        return DIFFERS
    largest, notes = 0.0, []
    for name, got, wanted in zip(names, actual, reference.results, strict=True):
        error = errors(got, wanted, reference.may_lose_nan).max(initial=0) if got.shape == wanted.shape else np.inf
        if error > tolerance(wanted):
            notes.append(f"{name}, by {error:.1g}")
        else:
            largest = max(largest, float(error))
    within = "as far as rounding allows" if notes else f"to a relative error of {largest:.1g}" if largest else "exactly"
    _say(f"{subject} agrees with the interpreter {within}.")
    _list("These differ more than is usual, since the model magnifies its rounding errors:", notes)
    return 0
