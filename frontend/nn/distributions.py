"""`mindspore.nn.probability.distribution`: the common distributions of one variable."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from ...ir.errors import ArgumentError
from ...ir.types import FLOATS
from ..cell import Cell
from ..dtype import Type, float32, int32
from ..ops.arithmetic import cast, equal, exp, log, select
from ..ops.random.distributions import rand, randn
from ..origins import blaming
from ..tensor import Tensor

Formulas = dict[str, Callable[..., Any]]


class Distribution(Cell):
    """A method takes its own arguments, and then parameters that replace the distribution's for that call.

    `formulas` take those same arguments. `sample` gets a function that draws noise, and `kl_loss` another's parameters.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    formulas: ClassVar[Formulas]
    is_valid: ClassVar[Callable[..., Tensor]]

    def __init__(self, parameters: tuple[Any, ...], seed: int | None, dtype: Type, name: str) -> None:
        super().__init__()
        self.seed, self.dtype, self.name = seed, dtype, name
        self.given = tuple(each if each is None else self._float(each) for each in parameters)
        if all(each is not None for each in self.given) and not type(self).is_valid(*self.given).all():
            with blaming(type(self).__name__):
                raise ArgumentError(f"got {' and '.join(self.parameter_names)} out of range: {parameters}.")

    def _float(self, value: Any) -> Tensor:
        dtype = self.dtype if self.dtype.numpy in FLOATS else float32
        return value if isinstance(value, Tensor) and value.dtype == dtype else cast(value, dtype)

    def _parameters(self, args: tuple[Any, ...], named: dict[str, Any]) -> list[Tensor]:
        passed = dict(zip(self.parameter_names, args, strict=False)) | named
        found = [
            own if passed.get(name) is None else passed[name]
            for name, own in zip(self.parameter_names, self.given, strict=True)
        ]
        if len(passed) < len(args) or passed.keys() - set(self.parameter_names) or any(each is None for each in found):
            with blaming(type(self).__name__):
                raise ArgumentError(f"needs {' and '.join(self.parameter_names)}, in its constructor or in this call.")
        shape = sum(map(self._float, found), self._float(0)).shape
        return [self._float(each).broadcast_to(shape) for each in found]

    def _formula(self, name: str, own: list[Any], args: tuple[Any, ...], named: dict[str, Any]) -> Tensor:
        return self.formulas[name](*map(self._float, own), *self._parameters(args, named))

    def construct(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    def sample(self, shape: tuple[int, ...] = (), *args: Any, **named: Any) -> Tensor:
        parameters = self._parameters(args, named)
        whole, dtype = (*shape, *parameters[0].shape), parameters[0].dtype
        drawn = self.formulas["sample"](lambda draw: draw(whole, dtype=dtype, seed=self.seed), *parameters)
        return cast(drawn, self.dtype)

    def kl_loss(self, dist: str, *args: Any, **named: Any) -> Tensor:
        """From this distribution to another of its kind, whose parameters come first."""
        with blaming(type(self).__name__):
            if dist != type(self).__name__ or len(args) < (count := len(self.parameter_names)):
                raise ArgumentError(
                    f"needs the name {type(self).__name__!r} and that one's parameters, but got {dist!r}."
                )
        return self._formula("kl_loss", [*args[:count]], args[count:], named)

    def cross_entropy(self, dist: str, *args: Any, **named: Any) -> Tensor:
        divergence = self.kl_loss(dist, *args, **named)
        return divergence + self._formula("entropy", [], args[len(self.parameter_names) :], named)


def _define(name: str, formula: str, own: int, finish: Callable[[Tensor], Tensor] = lambda x: x) -> None:
    def method(self: Distribution, *args: Any, **named: Any) -> Tensor:
        return finish(self._formula(formula, [*args[:own]], args[own:], named))

    setattr(Distribution, name, method)


for _name, _own in {
    "log_prob": 1,
    "cdf": 1,
    "survival_function": 1,
    "mean": 0,
    "var": 0,
    "mode": 0,
    "entropy": 0,
}.items():
    _define(_name, _name, _own)
_define("prob", "log_prob", 1, exp)
_define("log_cdf", "cdf", 1, log)
_define("log_survival", "survival_function", 1, log)
_define("sd", "var", 0, lambda x: x.sqrt())


def _times_log(x: Tensor, y: Tensor) -> Tensor:
    return x * log(select(equal(x, 0), 1, y))


class Normal(Distribution):
    parameter_names, is_valid = ("mean", "sd"), lambda mean, sd: sd > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, mean, sd: -(((x - mean) / sd) ** 2) / 2 - log(sd) - math.log(2 * math.pi) / 2,
        "cdf": lambda x, mean, sd: ((mean - x) / sd / math.sqrt(2)).erfc() / 2,
        "survival_function": lambda x, mean, sd: ((x - mean) / sd / math.sqrt(2)).erfc() / 2,
        "mean": lambda mean, sd: mean,
        "mode": lambda mean, sd: mean,
        "var": lambda mean, sd: sd * sd,
        "entropy": lambda mean, sd: log(sd) + math.log(2 * math.pi * math.e) / 2,
        "kl_loss": lambda to, spread, mean, sd: log(spread / sd) + (sd**2 + (mean - to) ** 2) / (2 * spread**2) - 0.5,
        "sample": lambda noise, mean, sd: noise(randn) * sd + mean,
    }

    def __init__(
        self, mean: Any = None, sd: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Normal"
    ) -> None:
        super().__init__((mean, sd), seed, dtype, name)


class Uniform(Distribution):
    parameter_names, is_valid = ("low", "high"), lambda low, high: low < high
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, low, high: select((x < low) | (x > high), -math.inf, -log(high - low)),
        "cdf": lambda x, low, high: ((x - low) / (high - low)).clamp(0, 1),
        "survival_function": lambda x, low, high: ((high - x) / (high - low)).clamp(0, 1),
        "mean": lambda low, high: (low + high) / 2,
        "mode": lambda low, high: (low + high) / 2,
        "var": lambda low, high: (high - low) ** 2 / 12,
        "entropy": lambda low, high: log(high - low),
        "kl_loss": lambda a, b, low, high: select((a <= low) & (high <= b), log((b - a) / (high - low)), math.inf),
        "sample": lambda noise, low, high: noise(rand) * (high - low) + low,
    }

    def __init__(
        self, low: Any = None, high: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Uniform"
    ) -> None:
        super().__init__((low, high), seed, dtype, name)


class Exponential(Distribution):
    parameter_names, is_valid = ("rate",), lambda rate: rate > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, rate: select(x < 0, -math.inf, log(rate) - rate * x),
        "cdf": lambda x, rate: -(-rate * x.clamp(0)).expm1(),
        "survival_function": lambda x, rate: exp(-rate * x.clamp(0)),
        "mean": lambda rate: 1 / rate,
        "mode": lambda rate: rate * 0,
        "var": lambda rate: rate**-2,
        "entropy": lambda rate: 1 - log(rate),
        "kl_loss": lambda other, rate: log(rate / other) + other / rate - 1,
        "sample": lambda noise, rate: -(-noise(rand)).log1p() / rate,
    }

    def __init__(self, rate: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Exponential") -> None:
        super().__init__((rate,), seed, dtype, name)


class Bernoulli(Distribution):
    parameter_names, is_valid = ("probs1",), lambda p: (p > 0) & (p < 1)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, p: _times_log(x, p) + _times_log(1 - x, 1 - p),
        "cdf": lambda x, p: select(x < 0, 0, select(x < 1, 1 - p, 1)),
        "survival_function": lambda x, p: select(x < 0, 1, select(x < 1, p, 0)),
        "mean": lambda p: p,
        "mode": lambda p: cast(p > 0.5, p.dtype),
        "var": lambda p: p * (1 - p),
        "entropy": lambda p: -_times_log(p, p) - _times_log(1 - p, 1 - p),
        "kl_loss": lambda q, p: _times_log(p, p / q) + _times_log(1 - p, (1 - p) / (1 - q)),
        "sample": lambda noise, p: noise(rand) < p,
    }

    def __init__(self, probs: Any = None, seed: Any = None, dtype: Type = int32, name: str = "Bernoulli") -> None:
        super().__init__((probs,), seed, dtype, name)


CLASSES = {each.__name__: each for each in (Distribution, *Distribution.__subclasses__())}
