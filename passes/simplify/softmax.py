"""Recognizes a softmax by which elements it combines, so that views, casts and the choice of axes do not matter."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ...ir import primitives as prims
from ...ir.graph import Node, Value
from ...ir.index import At, Var, free_vars, index_of
from ...ir.primitive import Primitive
from ...ir.types import FLOATS, computed_as
from ..planning.fusion import operand_reads
from .constant_folding import constant

_KEEP_THE_NUMBER = (prims.RESHAPE, prims.TRANSPOSE, prims.BROADCAST, prims.WITH_GRADIENT)


class PathStep(NamedTuple):
    """A node on the way to an element, and the position of that element in the node's result."""

    node: Node
    at: At


@dataclass(frozen=True)
class Element:
    """The element of a value at a position. `path` has the nodes through which it was reached, the readers first."""

    value: Value
    at: At
    path: tuple[PathStep, ...] = field(default=(), compare=False)

    @property
    def prim(self) -> Primitive:
        return self.value.node.prim

    def operands(self) -> list[Self]:
        """The elements that it is computed from."""
        node = self.value.node
        is_mark = node.prim is prims.WITH_GRADIENT
        reads = [(node.operands[self.value.position], self.at)] if is_mark else operand_reads(node, self.at)
        return [replace(self, value=value, at=at, path=(*self.path, PathStep(node, self.at))) for value, at in reads]

    def source(self) -> Self:
        """The same number, before it was moved or cast."""
        found = self
        while found.prim in _KEEP_THE_NUMBER or (
            found.prim is prims.CAST and found.value.node.operands[0].dtype in FLOATS and found.value.dtype in FLOATS
        ):
            (found,) = found.operands()
        return found

    def made_by(self, prim: Primitive) -> list[Self]:
        """The operands of its source, if that primitive computes it."""
        source = self.source()
        return source.operands() if source.prim is prim else []

    def number(self) -> float:
        """NaN, unless it is a constant."""
        array = constant(self.source().value)
        return float(array.item()) if array is not None and array.size == 1 else math.nan


def softmax_input(weight: Element, along: Var) -> Element | None:
    """The score that a weight comes from, if the weights are a softmax along that variable.

    It must subtract the largest score: without that, it overflows where a softmax does not.
    """
    exponent = _exponent(weight, along)
    score = exponent and _unshifted(_unflushed(exponent), along)
    return score and (_unshifted(score, along) or score)  # some models shift the scores before the library does


def _unshifted(x: Element, along: Var) -> Element | None:
    """The y of `y - max(y)`."""
    match x.made_by(prims.SUB):
        case [score, peak] if is_reduction(peak, "maximum", score, along):
            return score
    return None


def _exponent(weight: Element, along: Var) -> Element | None:
    """The x of a weight that is `exp(x) / sum(exp(x))`, or `exp(x - log(sum(exp(x))))`."""
    for power, total in quotients(weight):
        if is_reduction(total, "add", power, along):
            return next(iter(power.made_by(prims.EXP)), None)
    match [side for logarithm in weight.made_by(prims.EXP) for side in logarithm.made_by(prims.SUB)]:
        case [x, other] if any(is_reduction(sum, "add", x, along, prims.EXP) for sum in other.made_by(prims.LOG)):
            return x
    return None


def quotients(x: Element) -> list[tuple[Element, Element]]:
    """The ways to read it as a dividend and a divisor."""
    match x.made_by(prims.DIV), x.made_by(prims.MUL):
        case [dividend, divisor], _:
            return [(dividend, divisor)]
        case _, [a, b]:
            pairs = [(a, b.made_by(prims.DIV)), (b, a.made_by(prims.DIV))]
            return [(factor, inverse[1]) for factor, inverse in pairs if inverse and inverse[0].number() == 1]
    return []


def is_reduction(x: Element, op: str, term: Element, along: Var, of: Primitive | None = None) -> bool:
    """Whether `x` combines `term`, or that function `of` it, over all steps of the variable."""
    if not (terms := x.made_by(prims.REDUCE)) or x.source().value.node.attrs["op"] != op:
        return False
    if of and not (terms := terms[0].made_by(of)):
        return False
    found, term = terms[0].source(), term.source()
    match [var for var in free_vars(terms[0].at) if var.depth]:
        case [inner] if inner.extent == along.extent:
            return found == Element(term.value, tuple(index.substitute({along: index_of(inner)}) for index in term.at))
    return False


def _unflushed(exponent: Element) -> Element:
    """Without a step that makes it -inf where its power would be subnormal."""
    match exponent.made_by(prims.SELECT):
        case [test, fill, kept] if fill.number() == -math.inf and (sides := test.made_by(prims.LESS)):
            limit = math.log(np.finfo(computed_as(kept.value.dtype)).smallest_normal)
            if sides[0].source() == kept.source() and sides[1].number() < limit + 1:
                return kept
    return exponent
