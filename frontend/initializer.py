"""The first values of Parameters. They draw from NumPy's global generator, which `set_seed` seeds."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..ir.types import DType, Shape
from .dtype import Type, float32
from .origins import blaming
from .tensor import Tensor

__all__ = [
    "Constant", "Dirac", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One", "Orthogonal", "Sparse",
    "TruncatedNormal", "Uniform", "VarianceScaling", "XavierNormal", "XavierUniform", "Zero", "initializer",
]  # fmt: skip

_BLOCK = 1 << 20  # elements


class Initializer:
    """A subclass defines `generate`, or MindSpore's `_initialize`, which fills an array."""

    def __init__(self, **kwargs: Any) -> None:
        pass

    def values(self, shape: Shape, dtype: DType) -> np.ndarray:
        """`generate` gives float64. Where elements are independent it goes in blocks, which draws the same numbers."""
        own = self.for_shape(shape)
        if type(own) not in (Constant, Zero, One, Uniform, Normal):
            return np.array(own.generate(shape), dtype, order="C")
        flat = np.empty(math.prod(shape), dtype)
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            block[...] = own.generate(block.shape)
        return flat.reshape(shape)

    def for_shape(self, shape: Shape) -> "Initializer":
        """One that scales with the shape gives the plain distribution that it then is."""
        return self

    def generate(self, shape: Shape) -> np.ndarray:
        self._initialize(array := np.zeros(shape))
        return array

    def _initialize(self, arr: np.ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define _initialize.")


@dataclass
class Constant(Initializer):
    value: float

    def generate(self, shape: Shape) -> np.ndarray:
        return np.full(shape, self.value)


class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


@dataclass
class Uniform(Initializer):
    scale: float = 0.07

    def generate(self, shape: Shape) -> np.ndarray:
        return np.random.uniform(-self.scale, self.scale, shape)


@dataclass
class Normal(Initializer):
    sigma: float = 0.01
    mean: float = 0.0

    def generate(self, shape: Shape) -> np.ndarray:
        return np.random.normal(self.mean, self.sigma, shape)


@dataclass
class TruncatedNormal(Normal):
    """`a` and `b` bound the values themselves; they are not multiples of sigma."""

    a: float = -2.0
    b: float = 2.0

    def generate(self, shape: Shape) -> np.ndarray:
        values = super().generate(shape)
        normal = NormalDist(self.mean, self.sigma)
        outside = (values < self.a) | (values > self.b)
        quantiles = np.random.uniform(normal.cdf(self.a), normal.cdf(self.b), np.count_nonzero(outside))
        values[outside] = [normal.inv_cdf(quantile) for quantile in quantiles]
        return values


def _fans(shape: Shape) -> dict[str, int]:
    if len(shape) < 2:
        raise ShapeError(f"needs two axes or more to count a weight's inputs and outputs, but got {shape}.")
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


@dataclass
class XavierNormal(Initializer):
    gain: float = 1

    def sigma(self, shape: Shape) -> float:
        return self.gain * math.sqrt(2 / sum(_fans(shape).values()))

    def for_shape(self, shape: Shape) -> Initializer:
        return Normal(self.sigma(shape))


class XavierUniform(XavierNormal):
    def for_shape(self, shape: Shape) -> Initializer:
        return Uniform(math.sqrt(3) * self.sigma(shape))


@dataclass
class HeNormal(Initializer):
    negative_slope: float = 0
    mode: str = "fan_in"
    nonlinearity: str = "leaky_relu"

    def sigma(self, shape: Shape) -> float:
        gains = dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0)
        gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + self.negative_slope**2))}
        fans = _fans(shape)
        if self.mode not in fans or self.nonlinearity not in gains:
            raise ArgumentError(f"needs a mode of {list(fans)} and a nonlinearity of {list(gains)}, but got {self}.")
        return gains[self.nonlinearity] / math.sqrt(fans[self.mode])

    def for_shape(self, shape: Shape) -> Initializer:
        return Normal(self.sigma(shape))


class HeUniform(HeNormal):
    def for_shape(self, shape: Shape) -> Initializer:
        return Uniform(math.sqrt(3) * self.sigma(shape))


@dataclass
class VarianceScaling(Initializer):
    """The variance is `scale` over the fan, whatever the distribution."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def generate(self, shape: Shape) -> np.ndarray:
        fans = _fans(shape) | {"fan_avg": sum(_fans(shape).values()) / 2}
        of_variance_one = {
            "truncated_normal": TruncatedNormal(wider := 1 / _SIGMA_WITHIN_TWO, 0, -2 * wider, 2 * wider),
            "untruncated_normal": Normal(1),
            "uniform": Uniform(math.sqrt(3)),
        }
        if self.scale <= 0 or self.mode not in fans or self.distribution not in of_variance_one:
            choices = f"a mode of {list(fans)} and a distribution of {list(of_variance_one)}"
            raise ArgumentError(f"needs a positive scale, {choices}, but got {self}.")
        return of_variance_one[self.distribution].generate(shape) * math.sqrt(self.scale / fans[self.mode])


_SIGMA_WITHIN_TWO = math.sqrt(1 - 4 * NormalDist().pdf(2) / math.erf(math.sqrt(2)))  # of a standard normal, cut at ±2


def _need_axes(shape: Shape, *ranks: int) -> None:
    if len(shape) not in ranks:
        raise ShapeError(f"needs a shape of {' or '.join(map(str, ranks))} axes, but got {shape}.")


class Identity(Initializer):
    def generate(self, shape: Shape) -> np.ndarray:
        _need_axes(shape, 2)
        return np.eye(shape[0], shape[1])


@dataclass
class Dirac(Initializer):
    """Weights with which a convolution passes its channels through."""

    groups: int = 1

    def generate(self, shape: Shape) -> np.ndarray:
        _need_axes(shape, 3, 4, 5)
        if shape[0] % self.groups:
            raise ShapeError(f"cannot divide {shape[0]} channels into {self.groups} groups.")
        values, one_group = np.zeros(shape), np.eye(shape[0] // self.groups, shape[1])
        values[..., *(size // 2 for size in shape[2:])] = np.tile(one_group, (self.groups, 1))
        return values


@dataclass
class Orthogonal(Initializer):
    gain: float = 1.0

    def generate(self, shape: Shape) -> np.ndarray:
        left, _, right = np.linalg.svd(Normal(1).generate((shape[0], _fans(shape)["fan_in"])), full_matrices=False)
        return (self.gain * left @ right).reshape(shape)


@dataclass
class Sparse(Initializer):
    """`sparsity` is the share of zeros in each column."""

    sparsity: float
    sigma: float = 0.01

    def generate(self, shape: Shape) -> np.ndarray:
        _need_axes(shape, 2)
        is_kept = np.random.random(shape).argsort(0) >= math.ceil(self.sparsity * shape[0])
        return np.where(is_kept, Normal(self.sigma).generate(shape), 0)


NAMED = (
    *(Zero, One, Uniform, Normal, TruncatedNormal, XavierNormal, XavierUniform, HeNormal, HeUniform),
    *(VarianceScaling, Identity, Dirac, Orthogonal, Sparse),
)
_BY_NAME: dict[str, Any] = {kind.__name__.lower(): kind for kind in NAMED if kind is not Sparse} | {
    "zeros": Zero,
    "ones": One,
}


def initializer(init: Any, shape: Any = None, dtype: Type = float32) -> Tensor:
    """A Tensor from an Initializer, its name, a number, or a Tensor that already has this shape."""
    with blaming("initializer"):
        sizes = (shape,) if isinstance(shape, int) else tuple(shape or ())
        if isinstance(init, Tensor):
            if shape is not None and sizes != init.shape:
                raise ShapeError(f"needs a Tensor of shape {sizes}, but got {init.ir_type}.")
            return init
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
            raise ShapeError(f"needs a shape of whole numbers, but got {shape}.")
        if isinstance(init, str):
            if (kind := _BY_NAME.get(init.lower().replace("_", ""))) is None:
                raise ArgumentError(f"has no initializer named {init!r}.", f"It knows {', '.join(_BY_NAME)}.")
            init = kind()
        elif isinstance(init, int | float | np.number):
            init = Constant(init)  # pyright: ignore[reportArgumentType]
        if not isinstance(init, Initializer):
            raise ArgumentTypeError(
                f"needs an Initializer, a name, a number or a Tensor, but got {type(init).__name__}."
            )
        return Tensor(shape=sizes, dtype=dtype, init=init)
