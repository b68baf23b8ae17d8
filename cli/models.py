"""Reads the MODEL that several commands take, with its inputs and weights."""

import inspect
import io
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backends.build import assigned_inputs, build, optimize, passes_for
from ..backends.formats import program_file
from ..backends.formats.reading import check_size
from ..backends.narrowing import with_narrow_weights
from ..backends.program import Program
from ..backends.runtime.executable import Target
from ..backends.runtime.signature import Signature
from ..backends.runtime.slots import Slot
from ..backends.targets import find_target
from ..frontend.api.compile import trace_whole
from ..frontend.cell import Cell
from ..frontend.jit.arguments import construct_of
from ..frontend.parameter import Parameter, checkpoint_loads
from ..frontend.tensor import untracked
from ..frontend.tracing.trace import Traced
from ..ir.errors import IRError
from ..ir.graph import Graph
from ..ir.parser import MAX_TEXT, parse
from ..ir.types import parse_type
from ..ir.verifier import verify
from ..loading import is_model, load
from ..passes.pipeline import Observer
from .arrays import read_array
from .entries import only_entry
from .main import UsageError
from .run import run_script
from .weights import Checkpoint


class ModelSource(NamedTuple):
    """`examples` has an array or a type for each --input."""

    name: str
    traced: Traced
    signature: Signature | None  # IR text has none
    target: Target
    examples: list[Any]
    has_initial_weights: bool = False  # whether it has weights from a script, and no checkpoint was loaded

    def optimize(self, observe: Observer) -> Graph:
        """Runs the passes in place, as `build` does, and compiles nothing."""
        observe("traced", graph := self.traced.graph)
        optimize(graph, self.target, observe, assigned_inputs(graph, *self.traced[1:]))
        return graph

    def build(self, observe: Observer | None = None) -> Program:
        graph, slots = self.traced.graph, self.traced.slots
        for value in graph.inputs[: len(graph.inputs) - len(slots)]:  # IR text may have weights, and no values for them
            graph.set_attrs(value.node, weight=False)
        single = len(graph.outputs) == 1
        return build(*self.traced, signature=self.signature, single=single, observe=observe, target=self.target)


Instrument = Callable[[Any], None]
"""It sees each outermost Cell of a script, or a file's Network, before that is traced."""


def read_model(options: Namespace, instrument: Instrument | None = None) -> ModelSource:
    return only_entry(options.model, read_entries(options, instrument))


def read_entries(options: Namespace, instrument: Instrument | None = None) -> dict[str, ModelSource]:
    """Only a `.cellc` file can have more than one."""
    if Path(options.model).suffix.lower() == ".cellc":
        entries = program_file.read(options.model, options.entry)
    elif options.entry is not None:
        raise UsageError(f"--entry needs a .cellc file, but got {options.model}.")
    else:
        entries = {program_file.ONLY_ENTRY: None}
    weights = None if options.checkpoint is None else Checkpoint(options.checkpoint)
    return {name: _source(options, weights, stored, instrument) for name, stored in entries.items()}


def _source(
    options: Namespace,
    weights: Checkpoint | None,
    stored: program_file.StoredEntry | None,
    instrument: Instrument | None,
) -> ModelSource:
    model, target = options.model, options.target
    path, _, name = model.rpartition(":") if ".py:" in model.lower() else (model, "", "")
    suffix = Path(path).suffix.lower()
    examples = [read_array(text) if text.lower().endswith(".npy") else parse_type(text) for text in options.input]
    is_initial = False
    if suffix == ".py":
        loads = checkpoint_loads.count
        traced, signature = _trace_script(path, name, examples, weights, instrument)
        has_weights = any(value.node.attrs["weight"] for value in traced.graph.inputs)
        is_initial = has_weights and not weights and checkpoint_loads.count == loads
    elif is_model(path):
        traced, signature = _trace_network(path, examples, weights, instrument)
    elif not Path(path).exists() and Path(path.rpartition(":")[0] + ".py").is_file():
        raise UsageError(f"there is no file {path!r}. Write {path.replace(':', '.py:')} for a name in a Python file.")
    elif path.lower().rstrip(":").endswith(".py"):
        raise UsageError(f"write {path.rstrip(':')}:{name}, with one colon.")
    elif suffix in (".ckpt", ".safetensors"):
        raise UsageError(f"{path} holds only weights. Name the model, and add --checkpoint {path}.")
    elif stored:
        _, slots, updates, signature, written = stored.model
        traced, target = Traced(stored.graph(), list(slots), list(updates), written), target or stored.target
    else:
        traced, signature = Traced(read_ir(path), [], []), None
    if suffix != ".py" and not is_model(path) and any(not isinstance(each, np.ndarray) for each in examples):
        raise UsageError(f"{path} states the types of its own inputs, so --input takes only .npy files.")
    if weights and suffix != ".py" and (stale := weights.load(traced := with_slots(traced))):
        problem = f"{weights.path} changes {stale[0]}, whose value Python read when {path} was traced"
        raise UsageError(f"{problem}. Compile the model from its source.")
    if options.weights:
        if not traced.slots and any(value.node.attrs["weight"] for value in traced.graph.inputs):
            raise UsageError(f"--weights needs values for the weights of {path}. Add --checkpoint.")
        traced = traced._replace(slots=with_narrow_weights(traced.graph, traced.slots, options.weights))
    chosen = find_target(target or "cpu", options.arch)
    return ModelSource(name or Path(path).stem, traced, signature, chosen, examples, is_initial)


def _trace_script(
    path: str, name: str, examples: list[Any], weights: Checkpoint | None, instrument: Instrument | None
) -> tuple[Traced, Signature]:
    names = run_script(path, Path(path).stem, [])
    function = _instance(_find(names, path, name), path, name)
    _check_call(construct_of(function), len(examples), "give one --input for each of the model's arguments")
    cells = [function] if isinstance(function, Cell) else [each for each in names.values() if isinstance(each, Cell)]
    if weights:
        for cell in cells:
            weights.adopt_names(cell)
            named = {parameter.name: parameter for parameter in cell.get_parameters()}
            weights.load_early(dict(cell.named_buffers()) | named)
    if instrument:
        for cell in cells:
            instrument(cell)
    traced, signature = trace_whole(function, examples, cells)
    while weights and weights.load(traced):  # Python has read a Parameter that none of those Cells holds
        traced, signature = trace_whole(function, examples, cells)
    return traced, signature


def _trace_network(
    path: str, examples: list[Any], weights: Checkpoint | None, instrument: Instrument | None
) -> tuple[Traced, Signature]:
    network = load(path).network  # pyright: ignore[reportAttributeAccessIssue]
    if weights:
        parameters = [Parameter(untracked(array)) for array in network.weights]
        weights.load_early(dict(zip(network.names, parameters, strict=True)))
        network.weights = [each.asnumpy() for each in parameters]
    if instrument:
        instrument(network)
    return network.trace(examples)


def read_ir(path: str) -> Graph:
    if path != "-":
        check_size(path, MAX_TEXT, "IR text")
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        verify(graph := parse(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()))  # with any line ends
        return graph
    except UnicodeError:
        raise UsageError(f"{path} is not IR text in UTF-8.") from None
    except IRError as error:
        raise UsageError(f"{path}: {error}") from None


def find_stage(given: str | None, target: Target, *others: str) -> str:
    stages = ["traced", *passes_for(target)]
    if (wanted := (given or stages[-1]).strip().lower().replace("-", "_")) not in (*stages, *others):
        raise UsageError(f"there is no stage {given!r}. For {target.name}, the stages are {', '.join(stages)}.")
    return wanted


def with_slots(traced: Traced) -> Traced:
    """IR text marks its weights, wherever they stand, and has no values for them. They get ones."""
    if traced.slots:
        return traced
    graph = traced.graph
    weights = [value for value in graph.inputs if value.node.attrs["weight"]]
    graph.set_inputs([*(value for value in graph.inputs if value not in weights), *weights])
    return traced._replace(slots=[Slot(np.ones(value.shape, value.dtype)) for value in weights])


def _is_cell_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Cell)


def find_in_script(path: str, name: str) -> Any:
    return _find(run_script(path, Path(path).stem, []), path, name)


def _find(names: dict[str, Any], path: str, name: str) -> Any:
    if not callable(found := names.get(name)):
        own = [key for key, value in names.items() if _is_cell_class(value) and value.__module__ == names["__name__"]]
        choices = ", ".join(own + [key for key, value in names.items() if isinstance(value, Cell)]) or "none"
        problem = f"{path} has no Cell or function {name!r}" if name else f"write {path}:NAME"
        raise UsageError(f"{problem}. Its Cells: {choices}.")
    return found


def _instance(found: Any, path: str, name: str) -> Callable[..., Any]:
    if not _is_cell_class(found):
        return found
    _check_call(found, 0, f"{name} needs arguments, so make an instance in {path} and name that")
    return found()


def _check_call(function: Any, count: int, advice: str) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise UsageError(f"{advice}: {error}.") from None
