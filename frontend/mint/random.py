"""The random functions of `mint`, and Tensor's random methods."""

import math
from collections.abc import Callable
from typing import Any

from ml_dtypes import finfo

from ...backends.runtime.random import drawing
from ...ir.errors import ArgumentTypeError
from ...ir.types import extremes
from ..dialects.dialect import Dialect, ops
from ..dialects.methods import define_in_place
from ..dtype import float64, int64
from ..ops.arguments import as_int
from ..ops.operator import Operator
from ..ops.random.generator import Generator
from ..ops.random.sampling import permutation
from ..ops.spellings import publish
from ..origins import user_origin
from ..tensor import Tensor
from .functions import MINT


def _with_generator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function gets a `seed` for its operators before its other arguments."""

    def draw(*args: Any, generator: Any = None, device: Any = None, **attrs: Any) -> Tensor:
        """The result lies where `device_target` says."""
        if not isinstance(generator, Generator | None):
            raise ArgumentTypeError(f"A generator must be a mindspore.Generator, not {generator!r}.").at(user_origin())
        with drawing():
            return function(generator and generator.counter, *args, **attrs)

    return draw


def _uniform(seed: Any, x: Tensor, from_: Any = 0.0, to: Any = 1.0) -> Tensor:
    return ops.rand(x.shape, dtype=x.dtype, seed=seed) * (to - from_) + from_


def _normal(seed: Any, x: Tensor, mean: Any = 0, std: Any = 1) -> Tensor:
    return ops.randn(x.shape, dtype=x.dtype, seed=seed) * std + mean


def _randint(seed: Any, *args: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The lower bound may be left out."""
    *bounds, size = args if size is None else (*args, size)
    return ops.randint(*(0, *bounds)[-2:], size, seed, dtype=dtype or int64)


def _normal_around(seed: Any, mean: Any = 0.0, std: Any = 1.0, size: Any = None) -> Tensor:
    return _normal(seed, Tensor(mean + std * 0.0) if size is None else ops.zeros(size), mean, std)


def _random_integers(seed: Any, x: Tensor, from_: int = 0, to: Any = None) -> Tensor:
    """By default, as far as the dtype, and float64, hold every whole number."""
    dtype = x.dtype.numpy
    limit = 2 ** (finfo(dtype).nmant + 1) if x.is_floating_point() else min(int(extremes(dtype)[1]) + 1, 2**53)
    return ops.randint(from_, limit if to is None else to, x.shape, seed, dtype=int64).to(x.dtype)


_permutation = Operator("randperm", lambda n, seed=None: permutation(as_int(n, "n"), seed))

for _name, _function in {
    "bernoulli": lambda seed, input: (_uniform(seed, input) < input).to(input.dtype),
    "multinomial": lambda seed, input, num_samples, replacement=False: ops.multinomial(
        input, num_samples, replacement, seed
    ).long(),
    "normal": _normal_around,
    "rand": lambda seed, *size, dtype=None: ops.rand(*size, dtype=dtype, seed=seed),
    "rand_like": lambda seed, input, *, dtype=None: ops.rand_like(input, seed, dtype=dtype),
    "randint": _randint,
    "randint_like": lambda seed, input, *bounds, dtype=None: _randint(
        seed, *bounds, input.shape, dtype=dtype or input.dtype
    ),
    "randn": lambda seed, *size, dtype=None: ops.randn(*size, dtype=dtype, seed=seed),
    "randn_like": lambda seed, input, *, dtype=None: ops.randn_like(input, seed, dtype=dtype or input.dtype),
    "randperm": lambda seed, n, *, dtype=int64: _permutation(n, seed).to(dtype),
}.items():
    MINT[_name] = _with_generator(_function)

_LIKE = {
    "bernoulli": lambda seed, x, p=0.5: (ops.rand(x.shape, dtype=float64, seed=seed) < p).to(x.dtype),
    "exponential": lambda seed, x, lambd=1: -ops.log1p(-_uniform(seed, x)) / lambd,
    "normal": _normal,
    "random": _random_integers,
    "uniform": _uniform,
}
for _name, _function in _LIKE.items():
    define_in_place(_name, _with_generator(_function))
Tensor.uniform = _with_generator(_uniform)  # pyright: ignore[reportAttributeAccessIssue]

_METHODS = Dialect()
_METHODS.add(
    cauchy=lambda x, median=0.0, sigma=1.0: ops.tan((_uniform(None, x) - 0.5) * math.pi) * sigma + median,
    log_normal=lambda x, mean=1.0, std=2.0: ops.exp(_normal(None, x, mean, std)),
)
for _name, _record in _METHODS.items():
    publish(f".{_name}", _record)
