"""The mark that keeps a composite's name beside its decomposition, for a format that has the operator whole."""

from typing import Any

from ..primitive import Kind, Primitive


def _decomposed(*operands: Any, count: int, **_: Any) -> list[Any]:
    return list(operands[:count])


# Gives its first `count` operands, which are what the composite of this `name` computes from the others. `absent` has
# the places among its arguments at which it got None, and any other attributes are the composite's own.
# Only a trace for export has these nodes. A writer keeps the operands or the decomposition, and the rest is dead code.
COMPOSITE = Primitive("composite", Kind.STRUCTURE, _decomposed, _decomposed, is_listed=False)
