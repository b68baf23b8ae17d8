"""A Python number that a staged branch or loop has made depend on a tensor."""

import operator
from typing import Any

from ...ir.types import F64, I64
from ..tensor import Tensor, Variable, active_trace, as_dtype


class Number(Tensor):
    """Like the number, it takes on the dtype of a tensor that it meets, and it leaves a compiled function as one."""

    @staticmethod
    def of(tensor: Tensor) -> "Number":
        number = Tensor.snapshot(tensor)
        if trace := active_trace():
            trace.has_numbers = True
        number.__class__ = Number
        return number  # pyright: ignore[reportReturnType]

    def snapshot(self) -> Tensor:
        return Number.of(super().snapshot())

    def __bool__(self) -> bool:
        """A comparison of run-time sizes has its own way to `decide`."""
        return vars(self).get("decide", super().__bool__)()

    def __hash__(self) -> int:
        return hash(self.item())


def plain(value: Any) -> Any:
    """For where only the number itself will do. The trace must then compute it."""
    return value.item() if isinstance(value, Number) else value


def _define(name: str) -> None:
    def method(self: Number, *others: Any) -> Any:
        others = tuple(other.number() if isinstance(other, Variable) else other for other in others)
        if not all(isinstance(other, Tensor | int | float) for other in others):
            function = getattr(operator, name, None)  # it has no reflected ones
            return (
                function(plain(self), *others)
                if function
                else getattr(operator, name.replace("__r", "__", 1))(*others, plain(self))
            )
        if not all(isinstance(other, Number | int | float) for other in others):
            return getattr(Tensor, name)(self, *others)
        if "truediv" in name:
            self = Number.of(as_dtype(self, F64))
        elif self._data.dtype.kind == "b" and name.strip("_").removeprefix("r") not in ("and", "or", "xor"):
            self = Number.of(as_dtype(self, I64))
        return Number.of(getattr(Tensor, name)(self, *others))

    setattr(Number, name, method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _define(f"__{_name}__")
    _define(f"__r{_name}__")
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"):
    _define(f"__{_name}__")
