"""`cellc.compile`: a Cell or a function, as one Program."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...backends import loader  # noqa: F401  (it makes Programs picklable)
from ...backends.build import build
from ...backends.program import Program
from ...backends.runtime.dlpack import is_on_gpu
from ...backends.runtime.signature import Signature, join, paths, split
from ...backends.runtime.state import State
from ...backends.targets import find_target
from ...ir.errors import ArgumentError, ArgumentTypeError, CellcError, TraceError, UnsupportedError
from ...ir.sizes import is_measured, size_hint, symbol, symbols_in, with_zero, without_zero
from ...ir.types import TensorType, parse_type, sizes_given
from ...passes.pipeline import Observer, Pass, named
from ..cell import Cell
from ..context import settings, tf32_in
from ..jit.arguments import argument_names, construct_of, trace_call
from ..jit.program_cache import graph_saver
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor, untracked
from ..tracing.trace import Trace, Traced
from .pinning import pin_values


def compile(
    cell_or_function: Callable[..., Any],
    *example_inputs: Any,
    target: str = "cpu",
    arch: str | None = None,
    weights: str | None = None,
    passes: Sequence[Pass] = (),
    observe: Observer | None = None,
    **example_keywords: Any,
) -> Program:
    """Trace for inputs like these: arrays, Tensors or types such as "f32[N,3,224,224]", where N may vary.

    They may be nested in tuples, lists and dicts, or be None. The Program takes and returns the same structures.
    It follows later changes to Parameters' values, or raises if Python has read one that changes.
    All other Python state is fixed as it is now.
    `target` is "cpu" or "cuda", and `arch` a kind of it, such as "x86-64-v3" or "sm_90": by default, this machine's.
    `weights` stores the weight matrices as "bf16", "f16", "int8" or "int4". By default, nothing is rounded.
    `passes` are functions that edit the traced graph, before cellc's own.
    `observe(stage, graph)` is called with the traced graph and after each pass.
    """
    with blaming("cellc.compile"):
        chosen = find_target(target, arch, settings["device_id"], settings["deterministic"] == "ON", tf32_in(settings))
        traced, signature = trace_whole(cell_or_function, example_inputs, keywords=example_keywords)
        observe = observe or graph_saver(cell_or_function)
        program = build(
            *traced, signature=signature, observe=observe, target=chosen, first=named(passes), weights=weights
        )
        program.state = State.starting_now(program.model.updates)
        return program


def trace_whole(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    cells: Sequence[Cell] = (),
    *,
    keywords: Mapping[str, Any] | None = None,
    exporting: Callable[[list[str], list[TensorType]], list[TensorType]] | None = None,
) -> tuple[Traced, Signature]:
    """Returns the function as one graph, and how its arguments and results are nested.

    Buffers keep their names if they belong to it or to one of `cells`. The graph pins the values which Python has
    read, and refuses to run on others. One for another format does not, and names its composites: `exporting` then
    gets the inputs' names and types, and returns the types to trace for.
    """
    if not callable(function) or inspect.isclass(function):
        raise ArgumentTypeError(f"needs a Cell instance or a function, but got {function!r}.")
    trace, keywords = Trace(run_part=None), keywords or {}
    if not example_inputs and not keywords:
        example_inputs = getattr(function, "get_inputs", tuple)() or ()
    arguments, examples = split(_by_name(function, example_inputs, keywords))
    types, trace.names_composites = list(map(_input_type, examples)), bool(exporting)
    types = _with_symbols(exporting(list(paths(arguments)), types) if exporting else types)
    tensors = list(map(trace.add_argument, map(untracked, map(_blank, types)), paths(arguments), types))
    given = join(arguments, tensors)
    args = [value for name, value in given.items() if name not in keywords]
    owner = function.__self__ if inspect.ismethod(function) else function
    roots = [owner] if isinstance(owner, Cell) else cells
    with _naming_as_given(symbols_in(types)), _keeping_attributes(trace, roots):
        result = trace_call(trace, function, args, {name: given[name] for name in keywords})
    results, returned = split(result)
    with trace.active():
        outputs = list(map(_output, returned))
    names = _buffer_names(roots)
    if not exporting:
        pin_values(trace, names)
    for key in names.keys() & trace.inputs.keys():
        trace.graph.set_attrs(trace.inputs[key][1].node, name=names[key])
    return trace.finish(outputs), Signature(arguments, results)


def _by_name(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, in the order of the function's parameters."""
    names, declared = argument_names(function, len(args)), inspect.signature(construct_of(function))
    if keywords:
        try:
            declared.bind_partial(*args, **keywords)
        except TypeError as error:
            raise ArgumentTypeError(f"has no such option, and cannot pass it to the function: {error}.") from None
    named = dict(zip(names, args, strict=True))
    named |= {name: keywords[name] for name in (*declared.parameters, *keywords) if name in keywords}
    if len(named) < len(args) + len(keywords):
        raise ArgumentError(f"needs another name for one of the arguments ({', '.join([*names, *keywords])}).")
    return named


@contextmanager
def _naming_as_given(symbols: frozenset[str]) -> Iterator[None]:
    """An error speaks of the user's `N`, not of `N?`."""
    try:
        yield
    except CellcError as error:
        for name in symbols:
            error.message = error.message.replace(name, name.removesuffix("?"))
        raise


@contextmanager
def _keeping_attributes(trace: Trace, roots: Sequence[Cell]) -> Iterator[None]:
    """A traced tensor has no values, so none may stay on a Cell. Nor could a Program follow it."""
    before = [(cell, dict(vars(cell))) for root in roots for _, cell in root.cells_and_names()]
    replaced = []
    try:
        yield
    finally:
        for cell, attributes in before:
            for name, value in list(vars(cell).items()):
                if type(value) is Tensor and value is not attributes.get(name) and trace.has_made(value):
                    replaced += [name] if id(attributes.get(name)) in trace.inputs else []
                    if name in attributes:
                        setattr(cell, name, attributes[name])
                    else:
                        delattr(cell, name)
    if replaced:
        hint = f"Write to it in place, as in `self.{replaced[0]}[...] = value`, or make it a Parameter."
        raise TraceError(f"cannot follow the tensor {replaced[0]!r}, which each call replaces by another.", hint)


def _blank(type: TensorType) -> np.ndarray:
    """Only an argument's type is ever read, and whether it may be written to, so this takes no memory."""
    shape = list(map(size_hint, type.shape))
    return np.ndarray(shape, type.dtype, np.zeros((), type.dtype), strides=[0] * len(shape))


def _buffer_names(cells: Sequence[Cell]) -> dict[int, str]:
    """By their ids, those of the persistent ones."""
    named = (each for cell in cells for each in cell.state_dict().items())
    return {id(tensor): name for name, tensor in named if not isinstance(tensor, Parameter)}


def _with_symbols(types: list[TensorType]) -> list[TensorType]:
    """Each size that a placeholder leaves open gets a symbol of its own. Every symbol may be 0."""
    types = without_zero(types)
    given = sizes_given(types, [type.shape for type in types]).keys()
    if wrong := [name for name in sorted(symbols_in(types)) if name not in given or is_measured(name)]:
        hint = "A symbol is a whole dimension of some input, and does not start with an underscore."
        raise ArgumentError(f"cannot tell the size {wrong[0]} from the inputs.", hint)
    fresh = (symbol(f"N{number}") for number in itertools.count() if f"N{number}" not in given)
    return with_zero([type._replace(shape=tuple(next(fresh) if n == -1 else n for n in type.shape)) for type in types])


def _input_type(example: Any) -> TensorType:
    if isinstance(example, TensorType):
        return example
    if isinstance(example, str):
        try:
            return parse_type(example)
        except ArgumentError as error:
            raise ArgumentError(f"cannot read an input: {error.message}", error.hint) from None
    if not isinstance(example, Tensor) and is_on_gpu(example):
        return Tensor.from_dlpack(example).ir_type
    if not isinstance(example, Tensor | np.ndarray | np.generic):
        hint = 'For a number that varies, give a type such as "f32[]". Fix other arguments with functools.partial.'
        raise ArgumentTypeError(f"needs arrays, Tensors or types as inputs, but got {type(example).__name__}.", hint)
    return (example if isinstance(example, Tensor) else Tensor.from_numpy(np.asarray(example))).ir_type


def _output(leaf: Any) -> Tensor:
    if not isinstance(leaf, Tensor | int | float):
        raise UnsupportedError(f"returns tensors and numbers only, but the function returned a {type(leaf).__name__}.")
    return leaf if isinstance(leaf, Tensor) else Tensor(leaf)
