"""The first values of Parameters. They draw from NumPy's global generator, which `set_seed` seeds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..ir.types import F32, F64, DType, Shape
from .dtype import Type, float32
from .origins import blaming
from .tensor import Tensor

__all__ = [
    "_INITIALIZER_ALIAS", "Constant", "Dirac", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One",
    "Orthogonal", "Sparse", "TruncatedNormal", "Uniform", "VarianceScaling", "XavierNormal", "XavierUniform", "Zero",
    "_assignment", "_calculate_correct_fan", "_calculate_fan_in_and_fan_out", "_calculate_gain",
    "_calculate_in_and_out", "_init_random_normal", "_init_random_uniform", "_init_truncated_normal", "_register",
    "initializer",
]  # fmt: skip

Kind = TypeVar("Kind", bound=type)

_BLOCK = 1 << 20  # elements
_INITIALIZER_ALIAS: dict[str, Any] = {}


class Initializer:
    """A subclass defines `_initialize`, which fills an array of zeros."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, arr: np.ndarray) -> None:
        return self._initialize(arr)

    def values(self, shape: Shape, dtype: DType) -> np.ndarray:
        self._initialize(array := np.zeros(shape, dtype))
        return array

    def _initialize(self, arr: np.ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define _initialize.")


def _register(*aliases: str) -> Callable[[Kind], Kind]:
    """Makes a class known by its own name and by these, wherever a string may name an initializer.

    A name keeps its first meaning, so a library's own `Uniform` does not change what "uniform" gives.
    """

    def register(kind: Kind) -> Kind:
        for name in (kind.__name__, *aliases):
            _INITIALIZER_ALIAS.setdefault(name.lower(), kind)
        return kind

    return register


def _assignment(arr: np.ndarray, num: Any) -> np.ndarray:
    arr[...] = num
    return arr


def _draw_into(arr: np.ndarray, draw: Callable[[Shape], np.ndarray]) -> None:
    """NumPy draws float64, so this goes in blocks, which gives the same numbers."""
    flat = arr.reshape(-1) if arr.flags.c_contiguous else arr.flat
    for start in range(0, arr.size, _BLOCK):
        flat[start : start + _BLOCK] = draw((min(_BLOCK, arr.size - start),))


@dataclass(eq=False)
class Constant(Initializer):
    value: Any

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = np.asarray(self.value)


@_register("zeros")
class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


@_register("ones")
class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


@_register()
@dataclass(eq=False)
class Uniform(Initializer):
    scale: float = 0.07

    def _initialize(self, arr: np.ndarray) -> None:
        _draw_into(arr, lambda shape: np.random.uniform(-self.scale, self.scale, shape))


@_register()
@dataclass(eq=False)
class Normal(Initializer):
    sigma: float = 0.01
    mean: float = 0.0

    def _initialize(self, arr: np.ndarray) -> None:
        _draw_into(arr, lambda shape: np.random.normal(self.mean, self.sigma, shape))


@_register("truncated_normal")
@dataclass(eq=False)
class TruncatedNormal(Normal):
    """`a` and `b` bound the values themselves; they are not multiples of sigma."""

    a: float = -2.0
    b: float = 2.0

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = _init_truncated_normal(self.a, self.b, self.mean, self.sigma, arr.shape)


def _init_random_uniform(a: float, b: float, shape: Shape) -> np.ndarray:
    return np.random.uniform(a, b, shape).astype(F32)


def _init_random_normal(mean: float, sigma: float, shape: Shape) -> np.ndarray:
    return np.random.normal(mean, sigma, shape).astype(F32)


def _init_truncated_normal(a: float, b: float, mean: float, sigma: float, shape: Shape) -> np.ndarray:
    values, normal = np.random.normal(mean, sigma, shape), NormalDist(mean, sigma)
    outside = (values < a) | (values > b)
    quantiles = np.random.uniform(normal.cdf(a), normal.cdf(b), np.count_nonzero(outside))
    values[outside] = [normal.inv_cdf(quantile) for quantile in quantiles]
    return values.astype(F32)


def _fans(shape: Shape) -> dict[str, int]:
    if len(shape) < 2:
        raise ShapeError(f"needs two axes or more to count a weight's inputs and outputs, but got {shape}.")
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _calculate_fan_in_and_fan_out(shape: Shape) -> tuple[int, ...]:
    return tuple(_fans(shape).values())


def _calculate_in_and_out(arr: np.ndarray) -> tuple[int, ...]:
    return _calculate_fan_in_and_fan_out(arr.shape)


def _calculate_correct_fan(shape: Shape, mode: str) -> int:
    if mode.lower() not in (fans := _fans(shape)):
        raise ArgumentError(f"needs a mode of {list(fans)}, but got {mode!r}.")
    return fans[mode.lower()]


def _calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """`param` is the slope of a leaky ReLU."""
    convolutions = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
    gains = dict.fromkeys(("linear", *convolutions, "sigmoid"), 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in gains:
        raise ArgumentError(f"needs a nonlinearity of {list(gains)}, but got {nonlinearity!r}.")
    return gains[nonlinearity]


@_register("xavier_normal")
@dataclass(eq=False)
class XavierNormal(Initializer):
    gain: float = 1

    def _sigma(self, shape: Shape) -> float:
        return self.gain * math.sqrt(2 / sum(_fans(shape).values()))

    def _initialize(self, arr: np.ndarray) -> None:
        Normal(self._sigma(arr.shape))(arr)


@_register("xavier_uniform")
class XavierUniform(XavierNormal):
    def _initialize(self, arr: np.ndarray) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr.shape))(arr)


@_register("he_normal")
@dataclass(eq=False)
class HeNormal(Initializer):
    negative_slope: float = 0
    mode: str = "fan_in"
    nonlinearity: str = "leaky_relu"

    def _sigma(self, shape: Shape) -> float:
        gain = _calculate_gain(self.nonlinearity, self.negative_slope)
        return gain / math.sqrt(_calculate_correct_fan(shape, self.mode))

    def _initialize(self, arr: np.ndarray) -> None:
        Normal(self._sigma(arr.shape))(arr)


@_register("he_uniform")
class HeUniform(HeNormal):
    def _initialize(self, arr: np.ndarray) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr.shape))(arr)


@_register("variance_scaling")
@dataclass(eq=False)
class VarianceScaling(Initializer):
    """The variance is `scale` over the fan, whatever the distribution."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def _initialize(self, arr: np.ndarray) -> None:
        shape = arr.shape
        fans = _fans(shape) | {"fan_avg": sum(_fans(shape).values()) / 2}
        of_variance_one = {
            "truncated_normal": TruncatedNormal(wider := 1 / _SIGMA_WITHIN_TWO, 0, -2 * wider, 2 * wider),
            "untruncated_normal": Normal(1),
            "uniform": Uniform(math.sqrt(3)),
        }
        if self.scale <= 0 or self.mode not in fans or self.distribution not in of_variance_one:
            choices = f"a mode of {list(fans)} and a distribution of {list(of_variance_one)}"
            raise ArgumentError(f"needs a positive scale, {choices}, but got {self}.")
        arr[...] = of_variance_one[self.distribution].values(shape, F64) * math.sqrt(self.scale / fans[self.mode])


_SIGMA_WITHIN_TWO = math.sqrt(1 - 4 * NormalDist().pdf(2) / math.erf(math.sqrt(2)))  # of a standard normal, cut at ±2


def _need_axes(shape: Shape, *ranks: int) -> None:
    if len(shape) not in ranks:
        raise ShapeError(f"needs a shape of {' or '.join(map(str, ranks))} axes, but got {shape}.")


@_register()
class Identity(Initializer):
    def _initialize(self, arr: np.ndarray) -> None:
        shape = arr.shape
        _need_axes(shape, 2)
        arr[...] = np.eye(shape[0], shape[1])


@_register()
@dataclass(eq=False)
class Dirac(Initializer):
    """Weights with which a convolution passes its channels through."""

    groups: int = 1

    def _initialize(self, arr: np.ndarray) -> None:
        shape = arr.shape
        _need_axes(shape, 3, 4, 5)
        if shape[0] % self.groups:
            raise ShapeError(f"cannot divide {shape[0]} channels into {self.groups} groups.")
        values, one_group = np.zeros(shape), np.eye(shape[0] // self.groups, shape[1])
        values[..., *(size // 2 for size in shape[2:])] = np.tile(one_group, (self.groups, 1))
        arr[...] = values


@_register()
@dataclass(eq=False)
class Orthogonal(Initializer):
    gain: float = 1.0

    def _initialize(self, arr: np.ndarray) -> None:
        shape = arr.shape
        left, _, right = np.linalg.svd(np.random.normal(0, 1, (shape[0], _fans(shape)["fan_in"])), full_matrices=False)
        arr[...] = (self.gain * left @ right).reshape(shape)


@dataclass(eq=False)
class Sparse(Initializer):
    """`sparsity` is the share of zeros in each column."""

    sparsity: float
    sigma: float = 0.01

    def _initialize(self, arr: np.ndarray) -> None:
        shape = arr.shape
        _need_axes(shape, 2)
        is_kept = np.random.random(shape).argsort(0) >= math.ceil(self.sparsity * shape[0])
        arr[...] = np.where(is_kept, np.random.normal(0, self.sigma, shape), 0)


def initializer(init: Any, shape: Any = None, dtype: Type = float32) -> Tensor:
    """A Tensor from an Initializer, its name, a number, or a Tensor that already has this shape."""
    with blaming("initializer"):
        sizes = () if shape is None else (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        if isinstance(init, Tensor):
            if shape is not None and sizes != init.shape:
                raise ShapeError(f"needs a Tensor of shape {sizes}, but got {init.ir_type}.")
            return init
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
            raise ShapeError(f"needs a shape of whole numbers, but got {shape}.")
        if isinstance(init, str):
            if (kind := _INITIALIZER_ALIAS.get(init.lower())) is None:
                known = ", ".join(_INITIALIZER_ALIAS)
                raise ArgumentError(f"has no initializer named {init!r}.", f"It knows {known}.")
            init = kind()
        elif isinstance(init, int | float | np.number):
            init = Constant(init)
        if not isinstance(init, Initializer):
            raise ArgumentTypeError(
                f"needs an Initializer, a name, a number or a Tensor, but got {type(init).__name__}."
            )
        return Tensor(shape=sizes, dtype=dtype, init=init)
