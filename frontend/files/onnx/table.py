"""The table of ONNX's operators. The package `operators` fills it."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from ....ir.errors import UnsupportedError
from ....ir.types import STORED, TensorType
from ...ops.record import Operator

NEWEST_OPSET = 29  # whose operators the entries have been checked against
OLDEST_OPSET = 7


class Subgraph(Protocol):
    """A graph that is an attribute. It sees the values of the graphs around it."""

    output_types: Sequence[TensorType | None]  # as far as the file states them
    draws: bool  # random numbers
    keeps_condition: bool  # whether, as a Loop's body, it never ends the loop

    def __call__(self, *args: Any) -> list[Any]: ...


class Parameters(NamedTuple):
    inputs: float  # how many
    names: frozenset[str]


class Translator:
    """A function whose positional parameters are a node's inputs, and whose keywords are its attributes.

    An input that was an attribute in an older opset gets that by its name. An absent input is None. A function that
    has the keyword `opset` is told the model's, and one that has `outputs` how many results the node asks for.
    """

    def __init__(self, name: str, body: Callable[..., Any], wide: bool, is_operator: bool) -> None:
        self.body = body
        self.call = Operator(name, body, dtypes=STORED, wide=wide) if is_operator else body

    @cached_property
    def parameters(self) -> Parameters:
        found = inspect.signature(self.body).parameters.values()
        inputs = [each for each in found if each.kind is not each.KEYWORD_ONLY]
        is_variadic = any(each.kind is each.VAR_POSITIONAL for each in inputs)
        return Parameters(float("inf") if is_variadic else len(inputs), frozenset(each.name for each in found))


ENTRIES: dict[tuple[str, str], Translator] = {}  # by domain and name


def entry(names: str, *, wide: bool = False, is_operator: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """Adds a function to the table, as "Relu" or as "com.microsoft.Gelu".

    wide         whether 16-bit floats are widened, so that only the result is rounded
    is_operator  whether it takes and gives only tensors, so that eager mode may compile it as it does other operators
    """

    def define(body: Callable[..., Any]) -> Any:
        for each in names.split():
            domain, _, name = each.rpartition(".")
            ENTRIES[domain, name] = Translator(name, body, wide, is_operator)
        return body

    return define


def choice(name: str, value: Any, choices: Any) -> Any:
    """The value of an attribute that has a few. For a dict of choices, what it has for that value."""
    if value not in choices:
        raise UnsupportedError(f"does not understand {name}={value!r}.", f"It knows {', '.join(map(repr, choices))}.")
    return choices[value] if isinstance(choices, dict) else value


def with_attributes_of(source: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """For a function whose last parameter, such as `**shared`, stands for the keywords of another."""

    def define(function: Callable[..., Any]) -> Any:
        own, shared = (list(inspect.signature(each).parameters.values()) for each in (function, source))
        keywords = [each for each in shared if each.kind is each.KEYWORD_ONLY]
        vars(function)["__signature__"] = inspect.Signature([*own[:-1], *keywords])
        return function

    return define
