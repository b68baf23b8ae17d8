"""Transforms that are made of others."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..randomness import generator
from . import arguments
from .base import Transform, is_pil, packed

Step = Callable[..., Any]


class Compound(Transform):
    """Applies in turn those of its transforms that `choose` picks."""

    columns = None

    def __init__(self, transforms: Sequence[Step]) -> None:
        self.transforms = arguments.functions("transforms", transforms)
        self.needs_pil = any(not isinstance(step, Transform) or step.needs_pil for step in self.transforms)
        self.in_python |= any(isinstance(step, Transform) and step.in_python for step in self.transforms)

    def parts(self) -> Sequence[Step]:
        return self.transforms

    def choose(self) -> Iterable[Step]:
        return self.transforms

    def convert(self, value: Any) -> Any:
        return value

    def apply(self, *values: Any) -> Any:
        on_pil = self.in_python or is_pil(values[0])
        for step in self.choose():
            result = step(*values)
            values = result if isinstance(result, tuple) else (result,)
            if not on_pil:
                values = tuple(value if isinstance(value, dict) else np.asarray(value) for value in values)
        return packed(values)


class Compose(Compound):
    """Applies transforms in turn. Called directly for work on PIL images, it returns a tuple, as MindSpore's does."""

    def steps(self) -> Sequence[Step]:
        return self.transforms

    def apply(self, *values: Any) -> Any:
        result = super().apply(*values)
        if (self.in_python or is_pil(values[0])) and not isinstance(result, tuple):
            return (result,)
        return result


class RandomApply(Compound):
    """Applies all of the transforms with the probability `prob`, or else none."""

    def __init__(self, transforms: Sequence[Step], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = arguments.probability(prob)

    def choose(self) -> Iterable[Step]:
        return self.transforms if generator().random() < self.prob else ()


class RandomChoice(Compound):
    """Applies one of the transforms."""

    def choose(self) -> Iterable[Step]:
        return [self.transforms[generator().integers(len(self.transforms))]]


class RandomOrder(Compound):
    """Applies all of the transforms, in a random order."""

    in_python = True

    def choose(self) -> Iterable[Step]:
        return [self.transforms[index] for index in generator().permutation(len(self.transforms))]
