"""The call of a model that a command measures: its Program, the values of its symbols, and its arguments."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.program import Program
from ..ir.graph import Graph
from ..ir.sizes import Values, resolved
from ..ir.types import BITS, TensorType, sizes_given, symbol_places
from .arrays import read_array
from .entries import load_entry
from .main import UsageError
from .models import read_model, with_slots

EXAMPLE_SIZE = 8  # for a symbol that neither an array nor --size gives


def runs_as_saved(options: Namespace) -> bool:
    """Whether the model is a saved program, and no option changes its machine code or its packed weights."""
    return options.model.lower().endswith(".cellc") and not (options.checkpoint or options.arch or options.weights)


def read_program(options: Namespace) -> tuple[Program, list[Any]]:
    """Also returns an array or a type for each --input. A saved program keeps its own code, unless it is changed."""
    if runs_as_saved(options) and all(each.lower().endswith(".npy") for each in options.input):
        return load_entry(options.model, options.target, options.entry), list(map(read_array, options.input))
    source = read_model(options)
    return source._replace(traced=with_slots(source.traced)).build(_ignore), source.examples


def _ignore(stage: str, graph: Graph) -> None:
    """A graph that is observed does not come from the cache, whose text has no whole paths for the source's lines."""


def find_sizes(
    program: Program, examples: Sequence[Any], given: Sequence[str], measured: Sequence[str] = ()
) -> dict[str, int]:
    """Returns a value for each symbol of the arguments, and each `measured` one. `given` has the texts of --size."""
    types = [type for _, type in program.executable.inputs[: len(program.inputs)]]
    symbols = {name.removesuffix("?"): name for name in [*sorted(symbol_places(types)), *measured]}
    arrays = [(type, each) for type, each in zip(types, examples, strict=False) if isinstance(each, np.ndarray)]
    sizes = sizes_given([type for type, _ in arrays], [each.shape for _, each in arrays])
    for text in (each.strip() for listed in given for each in listed.split(",")):
        if not (match := re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,18})", text)):
            raise UsageError(f"--size needs a symbol and a number, such as N=32, but got {text!r}.")
        if match[1] not in symbols:
            raise UsageError(f"the inputs have no symbol {match[1]!r}. They have {', '.join(symbols) or 'none'}.")
        if (earlier := sizes.setdefault(symbols[match[1]], int(match[2]))) != int(match[2]):
            raise UsageError(f"--size gives {text}, but {match[1]} is {earlier} already.")
    return {name: sizes.get(name, 0 if name in measured else EXAMPLE_SIZE) for name in symbols.values()}


def with_sizes(sizes: Values) -> str:
    """Returns the end of a phrase, such as " with N=8, T=128"."""
    return " with " + ", ".join(f"{name.removesuffix('?')}={n}" for name, n in sizes.items()) if sizes else ""


def example_inputs(program: Program, examples: Sequence[Any], sizes: Values) -> list[np.ndarray]:
    types = resolved([type for _, type in program.executable.inputs], sizes)
    given = examples or program.inputs
    return [each if isinstance(each, np.ndarray) else _example(types[number]) for number, each in enumerate(given)]


def _example(type: TensorType) -> np.ndarray:
    """Integers are zeros, which any axis takes as an index."""
    values = np.random.default_rng(0).uniform(0.5, 1.5, type.shape) if type.dtype not in BITS else np.zeros(type.shape)
    return np.asarray(values, type.dtype)
