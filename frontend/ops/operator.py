"""Defines operators. The class, the function and the Tensor method of each all come from one record."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...ir.types import ALL, DType
from .record import Operator, Random, Sample
from .spellings import publish

__all__ = ["OPERATORS", "Operator", "Random", "Sample", "basic_operator", "operator"]

OPERATORS: list[Operator] = []


def operator(
    spellings: str, *samples: Sample, dtypes: Sequence[DType] = ALL, **traits: bool
) -> Callable[[Callable[..., Any]], Operator]:
    """Define an operator. The body's keyword-only parameters are those of its class's constructor.

    spellings  `Add` is a class, `add` a function and `.add` a Tensor method. Errors use the first; if that ends in
               `!`, it is used for nothing else
    dtypes     those of the first operand that it accepts
    wide       whether 16-bit floats are widened, so that only the result is rounded
    basic      whether other operators are built on it. The tests spend their costliest checks on those
    view       whether its result may be a view of its first operand. Any other operator's results share no memory
    in_place   whether it writes to operands, and may return them
    """

    def define(body: Callable[..., Any]) -> Operator:
        names = spellings.split()
        OPERATORS.append(record := Operator(names[0].strip(".!"), body, samples, dtypes, **traits))
        for name in names:
            if not name.endswith("!"):
                publish(name, record)
        return record

    return define


basic_operator = partial(operator, basic=True)
