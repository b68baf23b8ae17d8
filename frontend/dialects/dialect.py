"""A set of names that stand for operators."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ...ir.errors import ShapeError
from ..dtype import TYPES
from ..ops.operator import Operator
from ..ops.spellings import CLASSES, FUNCTIONS
from ..tensor import Tensor, converted

ops: Any = SimpleNamespace(**CLASSES, **FUNCTIONS)


class Dialect(dict[str, Any]):
    """Its own functions are called as operators are: as one graph in GRAPH_MODE, and named by their errors."""

    def __init__(self, shared: str = "", **renamed: Any) -> None:
        """`shared` lists the names that mean what they do in `ops`."""
        super().__init__({name: FUNCTIONS[name] for name in shared.split()}, **renamed)

    def add(self, **bodies: Callable[..., Any]) -> None:
        self.update({name: Operator(name, body, (), tuple(TYPES)) for name, body in bodies.items()})

    def add_views(self, **bodies: Callable[..., Any]) -> None:
        self.update({name: Operator(name, body, (), tuple(TYPES), view=True) for name, body in bodies.items()})

    def view(self, body: Callable[..., Any]) -> Operator:
        """A decorator, for a function that may give a view."""
        self.add_views(**{body.__name__: body})
        return self[body.__name__]

    def __call__(self, body: Callable[..., Any]) -> Operator:
        """A decorator. An underscore at the end of the function's name is dropped."""
        self.add(**{(name := body.__name__.removesuffix("_")): body})
        return self[name]


def as_type(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else x.astype(dtype)


def overwritten(x: Tensor, value: Tensor) -> Tensor:
    """The end of an in-place operation."""
    if value.shape != x.shape:
        raise ShapeError(f"cannot put its result {value.ir_type} into {x.ir_type}: the shapes differ.")
    x.assign(converted(value, x.dtype.numpy))
    return x
