"""The random functions of `mint`, and Tensor's random methods. All draw from the shared stream."""

import math
from collections.abc import Callable
from typing import Any

from ml_dtypes import finfo

from ...ir.types import extremes
from ..dialects.dialect import Dialect, ops
from ..dialects.methods import define_in_place
from ..dtype import float64, int64
from ..ops.arguments import only_default
from ..ops.spellings import publish
from ..tensor import Tensor
from .functions import MINT


def _without_generator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def draw(*args: Any, generator: Any = None, device: Any = None, **attrs: Any) -> Tensor:
        """The result lies where `device_target` says."""
        only_default(generator=(generator, None))
        return function(*args, **attrs)

    return draw


def _uniform(x: Tensor) -> Tensor:
    return ops.rand(x.shape, dtype=x.dtype)


def _normal(x: Tensor, mean: Any = 0, std: Any = 1) -> Tensor:
    return ops.randn(x.shape, dtype=x.dtype) * std + mean


def _randint(*args: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The lower bound may be left out."""
    *bounds, size = args if size is None else (*args, size)
    return ops.randint(*(0, *bounds)[-2:], size, dtype=dtype or int64)


def _normal_around(mean: Any = 0.0, std: Any = 1.0, size: Any = None) -> Tensor:
    return _normal(Tensor(mean + std * 0.0) if size is None else ops.zeros(size), mean, std)


def _random_integers(x: Tensor, from_: int = 0, to: Any = None) -> Tensor:
    """By default, as far as the dtype, and float64, hold every whole number."""
    dtype = x.dtype.numpy
    limit = 2 ** (finfo(dtype).nmant + 1) if x.is_floating_point() else min(int(extremes(dtype)[1]) + 1, 2**53)
    return ops.randint(from_, limit if to is None else to, x.shape, dtype=int64).to(x.dtype)


for _name, _function in {
    "bernoulli": lambda input: (_uniform(input) < input).to(input.dtype),
    "multinomial": lambda input, num_samples, replacement=False: ops.multinomial(
        input, num_samples, replacement
    ).long(),
    "normal": _normal_around,
    "rand": ops.rand,
    "rand_like": lambda input, *, dtype=None: ops.rand(input.shape, dtype=dtype or input.dtype),
    "randint": _randint,
    "randint_like": lambda input, *bounds, dtype=None: _randint(*bounds, input.shape, dtype=dtype or input.dtype),
    "randn": ops.randn,
    "randn_like": lambda input, *, dtype=None: ops.randn(input.shape, dtype=dtype or input.dtype),
    "randperm": lambda n, *, dtype=int64: ops.randperm(n, dtype=dtype),
}.items():
    MINT[_name] = _without_generator(_function)

_LIKE = {
    "bernoulli": lambda x, p=0.5: (ops.rand(x.shape, dtype=float64) < p).to(x.dtype),
    "exponential": lambda x, lambd=1: -ops.log1p(-_uniform(x)) / lambd,
    "normal": _normal,
    "random": _random_integers,
    "uniform": lambda x, from_=0.0, to=1.0: _uniform(x) * (to - from_) + from_,
}
for _name, _function in _LIKE.items():
    define_in_place(_name, _without_generator(_function))

_METHODS = Dialect()
_METHODS.add(
    cauchy=lambda x, median=0.0, sigma=1.0: ops.tan((_uniform(x) - 0.5) * math.pi) * sigma + median,
    log_normal=lambda x, mean=1.0, std=2.0: ops.exp(_normal(x, mean, std)),
    uniform=_LIKE["uniform"],
)
for _name, _record in _METHODS.items():
    publish(f".{_name}", _record)
