"""How cellc's own layers are declared: like dataclasses, with their settings as annotated class attributes."""

import inspect
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, get_origin

import numpy as np

from ...ir.errors import ArgumentTypeError
from ..cell import Cell
from ..ops.arguments import need_rank
from ..ops.spellings import CLASSES, Primitive
from ..origins import blaming
from ..tensor import Tensor

_ACCEPTED = {
    int: ("whole numbers", (int, np.integer)),
    float: ("a number", (int, float, np.number, Tensor)),
    bool: ("True or False", (int, np.bool_)),
    str: ("a string", str),
}
# MindSpore's layers, and their twins in `mint.nn`, name the same inputs differently.
_SYNONYMS = (
    ("x", "input", "input_x", "logits"),
    ("labels", "label", "target"),
    ("logits_x1", "input1"),
    ("logits_x2", "input2"),
)


class Layer(Cell):
    """A class that declares settings gets a constructor with just those, in that order; any other inherits its base's.

    Settings become attributes. A `__post_init__` checks them and makes the Parameters; the settings that it names as
    its parameters go to it instead.
    """

    _settings: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith(__package__ or "") and (declared := _declared(cls)):
            cls.__init__, cls._settings = _constructor(declared), tuple(each.name for each in declared)

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Cell.__call__(self, *args, **(_respelled(type(self).construct, kwargs) if kwargs else kwargs))

    def extend_repr(self) -> str:
        shown = [name for name in self._settings if not isinstance(vars(self).get(name), Tensor | Cell | None)]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)


def _respelled(construct: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    own = inspect.signature(construct).parameters
    if any(each.kind is each.VAR_KEYWORD for each in own.values()):
        return inputs
    names = {name: each for group in _SYNONYMS for each in group if each in own.keys() - inputs for name in group}
    return {name if name in own else names.get(name, name): value for name, value in inputs.items()}


def operator_attribute(name: str, *settings: str, **fixed: Any) -> cached_property[Primitive]:
    """An operator object that MindSpore's layer has, made from these settings. Only subclasses call it."""
    return cached_property(lambda layer: CLASSES[name](*(getattr(layer, each) for each in settings), **fixed))


def _declared(cls: type) -> list[inspect.Parameter]:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return [
        inspect.Parameter(name, kind, default=vars(cls).get(name, empty), annotation=annotation)
        for name, annotation in inspect.get_annotations(cls).items()
        if get_origin(annotation) is not ClassVar
    ]


def _constructor(declared: list[inspect.Parameter]) -> Any:
    signature = inspect.Signature(declared)

    def __init__(self: Layer, *args: Any, **kwargs: Any) -> None:
        Cell.__init__(self)
        with blaming(type(self).__name__):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentTypeError(f"was constructed wrongly: {error}.") from None
            for name, value in bound.arguments.items():
                wanted, types = _ACCEPTED.get(signature.parameters[name].annotation, ("", object))
                if not isinstance(value, types):
                    raise ArgumentTypeError(f"needs {wanted} as its {name}, but got {value!r}.")
            bound.apply_defaults()
            finish = getattr(self, "__post_init__", lambda: None)
            passed = {name: bound.arguments.pop(name) for name in inspect.signature(finish).parameters}
            for name, value in bound.arguments.items():
                setattr(self, name, value)
            finish(**passed)

    # Programs read this, to tell MindSpore's releases apart.
    vars(__init__)["__signature__"] = inspect.Signature([inspect.Parameter("self", declared[0].kind), *declared])
    return __init__


class Applied(Layer):
    """Calls `function` with its input and then its settings."""

    function: ClassVar[Any]

    def construct(self, x: Tensor) -> Any:
        return self.function(x, *(getattr(self, name) for name in self._settings))


def check_rank(layer: Cell, x: Tensor, *ranks: int) -> Tensor:
    if isinstance(x, Tensor) and x.ndim not in ranks:
        with blaming(type(layer).__name__):
            need_rank(x, *ranks)
    return x
