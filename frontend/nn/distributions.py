"""`mindspore.nn.probability.distribution`: the common distributions of one variable."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError
from ...ir.types import FLOATS
from ..cell import Cell
from ..dtype import Type, float32, int32
from ..ops.arithmetic import cast, equal, exp, log, select
from ..ops.math.special import digamma, igamma, igammac, lgamma
from ..ops.random.distributions import rand, randn, random_gamma, random_poisson
from ..origins import blaming
from ..tensor import Tensor
from ..tracing.trace import active_trace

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
        is_known = all(each is not None for each in self.given) and not active_trace()
        if is_known and self.given and not type(self).is_valid(*self.given).all():
            with blaming(type(self).__name__):
                raise ArgumentError(f"got {' and '.join(self.parameter_names)} out of range: {parameters}.")

    def _float(self, value: Any) -> Tensor:
        dtype = self.dtype if self.dtype.numpy in FLOATS else float32
        return value if isinstance(value, Tensor) and value.dtype == dtype else cast(value, dtype)

    def __getattr__(self, name: str) -> Any:
        """A parameter is an attribute, unless a method has its name."""
        given = dict(zip(self.parameter_names, vars(self).get("given", ()), strict=False))
        given["probs"] = given.get("probs", given.get("probs1"))
        return given[name] if given.get(name) is not None else object.__getattribute__(self, name)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._parameters((), {})[0].shape

    def get_dist_args(self, *args: Any, **named: Any) -> tuple[Tensor, ...]:
        return tuple(self._parameters(args, named))

    def get_dist_type(self) -> str:
        return type(self).__name__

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
        if name not in self.formulas:
            with blaming(type(self).__name__):
                raise UnsupportedError(f"has no formula for {name}.")
        return self.formulas[name](*map(self._float, own), *self._parameters(args, named))

    def construct(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    def sample(self, shape: tuple[int, ...] = (), *args: Any, **named: Any) -> Tensor:
        def noise(draw: Callable[..., Tensor], *of: Tensor) -> Tensor:
            if of:  # such an operator appends its parameter's shape
                return draw(tuple(shape), *of, seed=self.seed)
            return draw((*shape, *parameters[0].shape), dtype=parameters[0].dtype, seed=self.seed)

        parameters = self._parameters(args, named)
        drawn = self.formulas["sample"](noise, *parameters)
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


def _waits(noise: Callable[..., Tensor]) -> Tensor:
    """Draws from the standard exponential distribution, and never 0."""
    return (-(-noise(rand)).log1p()).clamp(1e-30)


def _classes(chances: Tensor) -> Tensor:
    return Tensor(np.arange(chances.shape[-1]), chances.dtype)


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
        "sample": lambda noise, rate: _waits(noise) / rate,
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


class Categorical(Distribution):
    """The classes lie along the last axis of `probs`."""

    parameter_names, is_valid = ("probs",), lambda p: (p >= 0) & (abs(p.sum(-1, keepdims=True) - 1) < 1e-3)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, p: log(select(_classes(p) == x[..., None], p, 0).sum(-1)),
        "cdf": lambda x, p: select(_classes(p) <= x[..., None], p, 0).sum(-1),
        "survival_function": lambda x, p: select(_classes(p) > x[..., None], p, 0).sum(-1),
        "mean": lambda p: (_classes(p) * p).sum(-1, keepdims=True),
        "mode": lambda p: cast(p.argmax(-1), int32),
        "var": lambda p: ((_classes(p) - (_classes(p) * p).sum(-1, keepdims=True)) ** 2 * p).sum(-1, keepdims=True),
        "entropy": lambda p: -_times_log(p, p).sum(-1),
        "kl_loss": lambda q, p: (_times_log(p, p) - _times_log(p, q)).sum(-1),
        "sample": lambda noise, p: select(p > 0, p / _waits(noise), -1).argmax(-1),
    }

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return super().batch_shape[:-1]

    def __init__(self, probs: Any = None, seed: Any = None, dtype: Type = int32, name: str = "Categorical") -> None:
        super().__init__((probs,), seed, dtype, name)


class Geometric(Distribution):
    """The number of failures before the first success."""

    parameter_names, is_valid = ("probs1",), lambda p: (p > 0) & (p < 1)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, p: select(x < 0, -math.inf, x.floor() * (-p).log1p() + log(p)),
        "cdf": lambda x, p: 1 - (1 - p) ** (x.floor() + 1).clamp(0),
        "survival_function": lambda x, p: (1 - p) ** (x.floor() + 1).clamp(0),
        "mean": lambda p: (1 - p) / p,
        "mode": lambda p: p * 0,
        "var": lambda p: (1 - p) / p**2,
        "entropy": lambda p: -(1 - p) / p * (-p).log1p() - log(p),
        "kl_loss": lambda q, p: log(p / q) + (1 - p) / p * log((1 - p) / (1 - q)),
        "sample": lambda noise, p: (-_waits(noise) / (-p).log1p()).floor(),
    }

    def __init__(self, probs: Any = None, seed: Any = None, dtype: Type = int32, name: str = "Geometric") -> None:
        super().__init__((probs,), seed, dtype, name)


class Poisson(Distribution):
    parameter_names, is_valid = ("rate",), lambda rate: rate > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, rate: select(x < 0, -math.inf, x * log(rate) - rate - lgamma(x.clamp(0) + 1)),
        "cdf": lambda x, rate: select(x < 0, 0, igammac(x.clamp(0).floor() + 1, rate)),
        "survival_function": lambda x, rate: select(x < 0, 1, igamma(x.clamp(0).floor() + 1, rate)),
        "mean": lambda rate: rate,
        "mode": lambda rate: rate.floor(),
        "var": lambda rate: rate,
        "sample": lambda noise, rate: noise(random_poisson, rate),
    }

    def __init__(self, rate: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Poisson") -> None:
        super().__init__((rate,), seed, dtype, name)


class Gamma(Distribution):
    parameter_names, is_valid = ("concentration", "rate"), lambda a, rate: (a > 0) & (rate > 0)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, a, rate: a * log(rate) + _times_log(a - 1, x) - rate * x - lgamma(a),
        "cdf": lambda x, a, rate: igamma(a, rate * x.clamp(0)),
        "survival_function": lambda x, a, rate: igammac(a, rate * x.clamp(0)),
        "mean": lambda a, rate: a / rate,
        "mode": lambda a, rate: select(a > 1, (a - 1) / rate, math.nan),
        "var": lambda a, rate: a / rate**2,
        "entropy": lambda a, rate: a - log(rate) + lgamma(a) + (1 - a) * digamma(a),
        "kl_loss": lambda b, other, a, rate: (
            (a - b) * digamma(a) + lgamma(b) - lgamma(a) + b * log(rate / other) + a * (other / rate - 1)
        ),
        "sample": lambda noise, a, rate: noise(random_gamma, a) / rate,
    }

    def __init__(
        self, concentration: Any = None, rate: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Gamma"
    ) -> None:
        super().__init__((concentration, rate), seed, dtype, name)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _beta_cross_entropy(c: Tensor, d: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _log_beta(c, d) - (c - 1) * digamma(a) - (d - 1) * digamma(b) + (c + d - 2) * digamma(a + b)


class Beta(Distribution):
    parameter_names, is_valid = ("concentration1", "concentration0"), lambda a, b: (a > 0) & (b > 0)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, a, b: _times_log(a - 1, x) + _times_log(b - 1, 1 - x) - _log_beta(a, b),
        "mean": lambda a, b: a / (a + b),
        "mode": lambda a, b: select((a > 1) & (b > 1), (a - 1) / (a + b - 2), math.nan),
        "var": lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
        "entropy": lambda a, b: _beta_cross_entropy(a, b, a, b),
        "kl_loss": lambda c, d, a, b: _beta_cross_entropy(c, d, a, b) - _beta_cross_entropy(a, b, a, b),
        "sample": lambda noise, a, b: 1 / (1 + noise(random_gamma, b) / noise(random_gamma, a)),
    }

    def __init__(
        self,
        concentration1: Any = None,
        concentration0: Any = None,
        seed: Any = None,
        dtype: Type = float32,
        name: str = "Beta",
    ) -> None:
        super().__init__((concentration1, concentration0), seed, dtype, name)


class LogNormal(Distribution):
    parameter_names, is_valid = ("loc", "scale"), lambda loc, scale: scale > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, loc, scale: Normal.formulas["log_prob"](log(x), loc, scale) - log(x),
        "cdf": lambda x, loc, scale: Normal.formulas["cdf"](log(x.clamp(0)), loc, scale),
        "survival_function": lambda x, loc, scale: Normal.formulas["survival_function"](log(x.clamp(0)), loc, scale),
        "mean": lambda loc, scale: exp(loc + scale**2 / 2),
        "mode": lambda loc, scale: exp(loc - scale**2),
        "var": lambda loc, scale: (scale**2).expm1() * exp(2 * loc + scale**2),
        "entropy": lambda loc, scale: Normal.formulas["entropy"](loc, scale) + loc,
        "kl_loss": Normal.formulas["kl_loss"],
        "sample": lambda noise, loc, scale: exp(noise(randn) * scale + loc),
    }

    def __init__(
        self, loc: Any = None, scale: Any = None, seed: Any = None, dtype: Type = float32, name: str = "LogNormal"
    ) -> None:
        super().__init__((loc, scale), seed, dtype, name)


class Logistic(Distribution):
    parameter_names, is_valid = ("loc", "scale"), lambda loc, scale: scale > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, loc, scale: (z := -abs(x - loc) / scale) - 2 * exp(z).log1p() - log(scale),
        "cdf": lambda x, loc, scale: ((x - loc) / scale).sigmoid(),
        "survival_function": lambda x, loc, scale: ((loc - x) / scale).sigmoid(),
        "mean": lambda loc, scale: loc,
        "mode": lambda loc, scale: loc,
        "var": lambda loc, scale: (math.pi * scale) ** 2 / 3,
        "entropy": lambda loc, scale: log(scale) + 2,
        "sample": lambda noise, loc, scale: loc + scale * log(_waits(noise) / _waits(noise)),
    }

    def __init__(
        self, loc: Any = None, scale: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Logistic"
    ) -> None:
        super().__init__((loc, scale), seed, dtype, name)


class Cauchy(Distribution):
    parameter_names, is_valid = ("loc", "scale"), lambda loc, scale: scale > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, loc, scale: -log(math.pi * scale) - (((x - loc) / scale) ** 2).log1p(),
        "cdf": lambda x, loc, scale: 0.5 + ((x - loc) / scale).atan() / math.pi,
        "survival_function": lambda x, loc, scale: 0.5 - ((x - loc) / scale).atan() / math.pi,
        "mode": lambda loc, scale: loc,
        "entropy": lambda loc, scale: log(4 * math.pi * scale),
        "kl_loss": lambda to, other, loc, scale: log(((scale + other) ** 2 + (loc - to) ** 2) / (4 * scale * other)),
        "sample": lambda noise, loc, scale: loc + scale * (math.pi * (noise(rand) - 0.5)).tan(),
    }

    def __init__(
        self, loc: Any = None, scale: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Cauchy"
    ) -> None:
        super().__init__((loc, scale), seed, dtype, name)


class Gumbel(Distribution):
    parameter_names, is_valid = ("loc", "scale"), lambda loc, scale: scale > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, loc, scale: (z := (loc - x) / scale) - exp(z) - log(scale),
        "cdf": lambda x, loc, scale: exp(-exp((loc - x) / scale)),
        "survival_function": lambda x, loc, scale: -(-exp((loc - x) / scale)).expm1(),
        "mean": lambda loc, scale: loc + scale * np.euler_gamma,
        "mode": lambda loc, scale: loc,
        "var": lambda loc, scale: (math.pi * scale) ** 2 / 6,
        "entropy": lambda loc, scale: log(scale) + 1 + np.euler_gamma,
        "kl_loss": lambda to, other, loc, scale: (
            log(other / scale)
            + (scale / other - 1) * np.euler_gamma
            + ((to - loc) / other + lgamma(scale / other + 1)).expm1()
            + (loc - to) / other
        ),
        "sample": lambda noise, loc, scale: loc - scale * log(_waits(noise)),
    }

    def __init__(
        self, loc: Any = None, scale: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Gumbel"
    ) -> None:
        super().__init__((loc, scale), seed, dtype, name)


class Laplace(Distribution):
    """As in MindSpore, `sd` is the scale."""

    parameter_names, is_valid = ("mean", "sd"), lambda mean, sd: sd > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, mean, sd: -abs(x - mean) / sd - log(2 * sd),
        "cdf": lambda x, mean, sd: 0.5 - (x - mean).sign() * (-abs(x - mean) / sd).expm1() / 2,
        "survival_function": lambda x, mean, sd: 0.5 + (x - mean).sign() * (-abs(x - mean) / sd).expm1() / 2,
        "mean": lambda mean, sd: mean,
        "mode": lambda mean, sd: mean,
        "var": lambda mean, sd: 2 * sd**2,
        "entropy": lambda mean, sd: log(2 * sd) + 1,
        "sample": lambda noise, mean, sd: mean + sd * (_waits(noise) - _waits(noise)),
    }

    def __init__(
        self, mean: Any = None, sd: Any = None, seed: Any = None, dtype: Type = float32, name: str = "Laplace"
    ) -> None:
        super().__init__((mean, sd), seed, dtype, name)


class HalfNormal(Distribution):
    """As in MindSpore, the density is not cut off below `mean`."""

    parameter_names, is_valid = ("mean", "sd"), lambda mean, sd: sd > 0
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, mean, sd: Normal.formulas["log_prob"](x, mean, sd) + math.log(2),
        "sample": lambda noise, mean, sd: mean + sd * abs(noise(randn)),
    }

    def __init__(
        self, mean: Any = None, sd: Any = None, seed: Any = None, dtype: Type = float32, name: str = "HalfNormal"
    ) -> None:
        super().__init__((mean, sd), seed, dtype, name)


class StudentT(Distribution):
    """As in MindSpore, `sd` is the scale."""

    parameter_names, is_valid = ("df", "mean", "sd"), lambda df, mean, sd: (df > 0) & (sd > 0)
    formulas: ClassVar[Formulas] = {
        "log_prob": lambda x, df, mean, sd: (
            lgamma((df + 1) / 2)
            - lgamma(df / 2)
            - log(sd * (math.pi * df).sqrt())
            - (df + 1) / 2 * (((x - mean) / sd) ** 2 / df).log1p()
        ),
        "sample": lambda noise, df, mean, sd: mean + sd * noise(randn) * (df / 2 / noise(random_gamma, df / 2)).sqrt(),
    }

    def __init__(
        self,
        df: Any = None,
        mean: Any = None,
        sd: Any = None,
        seed: Any = None,
        dtype: Type = float32,
        name: str = "StudentT",
    ) -> None:
        super().__init__((df, mean, sd), seed, dtype, name)


CLASSES = {each.__name__: each for each in (Distribution, *Distribution.__subclasses__())}
