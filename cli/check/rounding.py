"""Tells a wrong result from one that is only rounded differently.

No fixed tolerance does: a sum may cancel, a rounded number may be near a tie, and a deep model magnifies both. So
beyond a tight one, the graph is interpreted again with a small error added at each step that rounds, as in stochastic
arithmetic. A result may be off by a few times as much as that moves it.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

from ...ir import primitives as prims
from ...ir.errors import CellcError
from ...ir.graph import Graph, Node
from ...ir.primitive import Kind
from ...ir.sizes import Values
from ...ir.types import BITS, F32, computed_as
from .walk import Item, Walk

TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-11}  # by a float's bytes
JITTER = {2: 1, 4: 16, 8: 16}  # units in the last place. They stand for a whole sum, which is never added in 16 bits
MARGIN = 4
SAMPLED = 4096  # elements

_EXACT = {
    *(prims.SELECT, prims.MAXIMUM, prims.MINIMUM, prims.NEG, prims.ABS, prims.CONCAT, prims.GATHER),
    *(prims.FLOOR, prims.CEIL, prims.TRUNC, prims.RINT, prims.UPDATE_SLICE, prims.UPDATE_STRIDED),
}


class Mismatch(NamedTuple):
    """The element that is furthest off, in the result of this number."""

    result: int
    position: tuple[int, ...]
    got: np.generic
    wanted: np.generic


class Reference:
    """What the interpreter gives for a graph. With `may_lose_nan`, any number may stand in the place of its NaN."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[np.ndarray],
        sizes: Values | None = None,
        results: Sequence[np.ndarray] | None = None,
        may_lose_nan: bool = False,
    ) -> None:
        self.graph, self.inputs, self.sizes, self.may_lose_nan = graph, inputs, sizes, may_lose_nan
        self.results = Walk(sizes).results(graph, inputs) if results is None else results

    def mismatch(self, actual: Sequence[np.ndarray]) -> Mismatch | None:
        for number, (got, wanted) in enumerate(zip(actual, self.results, strict=True)):
            if got.shape != wanted.shape:  # a size that depends on data
                if all(each[number].shape == wanted.shape for each in self._jittered):
                    return Mismatch(number, (), np.int64(got.size), np.int64(wanted.size))
                continue
            off = errors(got, wanted, self.may_lose_nan)
            if off.max(initial=0) > tolerance(wanted) and (position := self._beyond_noise(number, off)) is not None:
                return Mismatch(number, position, got[position], wanted[position])
        return None

    def _beyond_noise(self, number: int, off: np.ndarray) -> tuple[int, ...] | None:
        """The largest error finds one wrong element, and the norm finds many that are a little wrong."""
        wanted, noise = self.results[number], np.zeros_like(off)
        for each in self._jittered:
            noise = np.maximum(noise, errors(each[number], wanted) if each[number].shape == wanted.shape else np.inf)
        off, noise = (np.where(np.isinf(noise), 0, each) for each in (off - tolerance(wanted), noise))
        off = np.maximum(off, 0)
        if off.max() <= MARGIN * noise.max() and np.linalg.norm(off) <= MARGIN * np.linalg.norm(noise):
            return None
        return tuple(map(int, np.unravel_index(off.argmax(), off.shape)))

    @cached_property
    def _jittered(self) -> list[list[np.ndarray]]:
        """Each draw is used with both signs, so that one of the two tips a number that is near a tie."""
        (plain := _Jitter(self.sizes, 0, 0, np.inf)).results(self.graph, self.inputs)
        found = []
        for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
            with suppress(CellcError):  # an index that is computed from floats may now be out of range
                found.append(_Jitter(self.sizes, seed, sign, 2 * plain.steps + 8).results(self.graph, self.inputs))
        return found


def tolerance(array: np.ndarray) -> float:
    return 0 if array.dtype in BITS else TOLERANCES[np.real(array).dtype.itemsize]


def errors(got: np.ndarray, wanted: np.ndarray, may_lose_nan: bool = False) -> np.ndarray:
    """Each is relative to its element plus the median one, which a mask of -1e9 does not sway as it would the largest.

    An integer that differs counts as 1. NaN and an infinity count as the same: a sum in another order may give either.
    """
    if wanted.dtype in BITS:
        return np.asarray(got != wanted, F32)
    got, wanted = (each.astype(computed_as(each.dtype), copy=False) for each in (got, wanted))
    with np.errstate(all="ignore"):
        magnitudes = np.abs(sample(wanted))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = max(np.median(magnitudes) if magnitudes.size else 1, finfo(wanted.dtype).smallest_normal ** 0.75)
        off = np.asarray(np.abs(got - wanted) / (np.abs(wanted) + typical))
    if np.isfinite(off).all():
        return off
    agree = (got == wanted) | (np.isnan(got) & ~np.isfinite(wanted)) | (np.isnan(wanted) & ~np.isfinite(got))
    if may_lose_nan:
        agree |= np.isnan(wanted)
    return np.where(agree, 0, np.where(np.isnan(off), np.inf, off))


def sample(array: np.ndarray) -> np.ndarray:
    """Returns the same elements of any array of that size."""
    if array.size <= SAMPLED:
        return array.flatten()
    return array.flat[np.random.default_rng(0).integers(array.size, size=SAMPLED)]


class _Jitter(Walk):
    """Its loops end after `most_steps`, since one that waits for an exact number would not."""

    def __init__(self, sizes: Values | None, seed: int, sign: int, most_steps: float) -> None:
        super().__init__(sizes)
        self.rng, self.sign, self.steps, self.most_steps = np.random.default_rng(seed), sign, 0, most_steps

    def goes_on(self, test: Item) -> bool:
        self.steps += 1
        return bool(test.array) and self.steps < self.most_steps

    def apply(self, node: Node, operands: Sequence[Item]) -> list[Item]:
        if self.sign and _rounds(node):
            operands = [each if each.array.dtype in BITS else Item(self._moved(each.array)) for each in operands]
        return super().apply(node, operands)

    def _moved(self, array: np.ndarray) -> np.ndarray:
        step = self.sign * JITTER[np.real(array).dtype.itemsize] * float(finfo(array.dtype).eps)
        wide = array.astype(computed_as(array.dtype), copy=False)
        return np.asarray(wide + wide * ((self.rng.random(array.shape, F32) - 0.5) * (2 * step))).astype(array.dtype)


def _rounds(node: Node) -> bool:
    if node.prim.kind in (Kind.VIEW, Kind.BARRIER, Kind.STRUCTURE) or node.prim in _EXACT:
        return False
    return node.results[0].dtype not in BITS and node.attrs.get("op", "add") in ("add", "mul")
