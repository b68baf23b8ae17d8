"""What each primitive takes, as the signature of its type rule says. The rule itself may take that for granted."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from .graph import Graph
from .primitive import Primitive
from .sizes import Size
from .types import Fixed


class Form(NamedTuple):
    """Of an attribute's value. `text` is how an error writes it."""

    text: str
    fits: Callable[[Any], bool]


class Parameters(NamedTuple):
    operands: int
    takes_more: bool
    forms: dict[str, Form]
    required: frozenset[str]
    bodies: frozenset[str]

    def fault(self, operands: int, attrs: Mapping[str, Any]) -> str:
        """What is wrong with such a node, as a message that reads on from the primitive's name."""
        if operands < self.operands or (operands > self.operands and not self.takes_more):
            count = f"{self.operands}{' or more' if self.takes_more else ''}"
            return f"takes {count} operand{'' if count == '1' else 's'}, but got {operands}."
        for name, value in attrs.items():
            if name not in self.forms:
                return f"has no attribute {name!r}. It takes {', '.join(self.forms) or 'none'}."
            if not self.forms[name].fits(value):
                return f"needs {name}={self.forms[name].text}."
        return "" if self.required <= attrs.keys() else f"lacks {min(self.required - attrs.keys())!r}."


@cache
def signature(prim: Primitive) -> Parameters:
    parameters = inspect.signature(prim.infer, eval_str=True, locals={"Graph": Graph}).parameters.values()
    attributes = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
    return Parameters(
        operands=sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters),
        takes_more=any(each.kind is each.VAR_POSITIONAL for each in parameters),
        forms={each.name: _form(each.annotation) for each in attributes},
        required=frozenset(each.name for each in attributes if each.default is each.empty),
        bodies=frozenset(each.name for each in attributes if each.annotation is Graph),
    )


def _of_type(text: str, *types: type) -> Form:
    return Form(text, lambda value: type(value) in types)  # exactly, as True is no size


_PLAIN: dict[Any, Form] = {
    int: _of_type("SIZE", int, Size),
    Fixed: _of_type("INTEGER", int),
    bool: _of_type("BOOL", bool),
    str: _of_type("STRING", str),
    NoneType: _of_type("None", NoneType),
    Graph: _of_type("BODY", Graph),
    np.ndarray: _of_type("ELEMENTS", np.ndarray),
    np.dtype[Any]: Form("DTYPE", lambda value: isinstance(value, np.dtype)),
}


def _form(annotation: Any) -> Form:
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    items = [_form(each) for each in get_args(annotation) if each is not ...]
    if get_origin(annotation) is not tuple:
        return Form(" or ".join(each.text for each in items), lambda value: any(each.fits(value) for each in items))
    (text, fits), count = items[0], None if ... in get_args(annotation) else len(items)  # a tuple's items are alike
    return Form(
        f"({', '.join([text] * count) if count else f'{text}, ...'})",
        lambda value: type(value) is tuple and count in (None, len(value)) and all(map(fits, value)),
    )
