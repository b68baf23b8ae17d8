"""`mindspore.nn.probability.bijector`: invertible functions, and the distributions that they make of others."""

from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cell import Cell
from ..dtype import Type, float32
from ..ops.arithmetic import cast, exp, log, select
from ..ops.nn.activations import softplus
from ..origins import blaming
from ..tensor import Tensor
from ..tracing.trace import active_trace
from .distributions import Distribution

__all__ = ["TransformedDistribution"]  # which MindSpore has among the distributions


def _float(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(value, float32)


class Bijector(Cell):
    """A subclass defines `_forward`, `_inverse` and `_forward_log_jacobian`: the log of the derivative's magnitude."""

    _forward: Any
    _inverse: Any
    _forward_log_jacobian: Any

    def __init__(
        self,
        is_constant_jacobian: bool = False,
        is_injective: bool = True,
        name: str | None = None,
        dtype: Type | None = None,
        param: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.is_constant_jacobian, self.is_injective = is_constant_jacobian, is_injective
        self.name, self.dtype = name, dtype
        self.parameters = {key: each for key, each in (param or {}).items() if key != "self" and key[0] != "_"}

    def _checked(self, is_valid: Tensor, wanted: str) -> None:
        if not active_trace() and not is_valid.all():
            with blaming(type(self).__name__):
                raise ArgumentError(f"needs {wanted}.")

    def cast_param_by_value(self, value: Tensor, para: Any) -> Tensor:
        return cast(para, value.dtype)

    def forward(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._forward(_float(value), *args, **kwargs)

    def inverse(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._inverse(_float(value), *args, **kwargs)

    def forward_log_jacobian(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._forward_log_jacobian(_float(value), *args, **kwargs)

    def inverse_log_jacobian(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._inverse_log_jacobian(_float(value), *args, **kwargs)

    def _inverse_log_jacobian(self, y: Tensor) -> Tensor:
        return -self._forward_log_jacobian(self._inverse(y))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Of a distribution, the transformed one."""
        if args and isinstance(args[0], Distribution):
            return TransformedDistribution(self, args[0])
        return super().__call__(*args, **kwargs)

    def construct(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)


class PowerTransform(Bijector):
    """`(1 + power * x) ** (1 / power)`, which is `exp(x)` for a power of 0."""

    def __init__(self, power: Any = 0.0, name: str = "PowerTransform") -> None:
        super().__init__(name=name, param={"power": power})
        self.power = _float(power)
        self._checked(self.power >= 0, "a power that is not negative")

    def _log_forward(self, x: Tensor) -> Tensor:
        return select(self.power == 0, x, (self.power * x).log1p() / self._divisor())

    def _divisor(self) -> Tensor:
        return select(self.power == 0, 1, self.power)

    def _forward(self, x: Tensor) -> Tensor:
        return exp(self._log_forward(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return select(self.power == 0, log(y), (self.power * log(y)).expm1() / self._divisor())

    def _forward_log_jacobian(self, x: Tensor) -> Tensor:
        return (1 - self.power) * self._log_forward(x)


class Exp(PowerTransform):
    def __init__(self, name: str = "Exp") -> None:
        super().__init__(0.0, name)


class ScalarAffine(Bijector):
    def __init__(self, scale: Any = 1.0, shift: Any = 0.0, name: str = "ScalarAffine") -> None:
        super().__init__(is_constant_jacobian=True, name=name, param={"scale": scale, "shift": shift})
        self.scale, self.shift = _float(scale), _float(shift)

    def _forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.shift

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.shift) / self.scale

    def _forward_log_jacobian(self, x: Tensor) -> Tensor:
        return log(abs(self.scale))


class Softplus(Bijector):
    """`log(1 + exp(sharpness * x)) / sharpness`."""

    def __init__(self, sharpness: Any = 1.0, name: str = "Softplus") -> None:
        super().__init__(name=name, param={"sharpness": sharpness})
        self.sharpness = _float(sharpness)

    def _forward(self, x: Tensor) -> Tensor:
        return softplus(self.sharpness * x) / self.sharpness

    def _inverse(self, y: Tensor) -> Tensor:
        return y + log(-(-self.sharpness * y).expm1()) / self.sharpness

    def _forward_log_jacobian(self, x: Tensor) -> Tensor:
        return -softplus(-self.sharpness * x)


class GumbelCDF(Bijector):
    """`exp(-exp((loc - x) / scale))`."""

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, name: str = "GumbelCDF") -> None:
        super().__init__(name=name, param={"loc": loc, "scale": scale})
        self.loc, self.scale = _float(loc), _float(scale)
        self._checked(self.scale > 0, "a positive scale")

    def _forward(self, x: Tensor) -> Tensor:
        return exp(-exp((self.loc - x) / self.scale))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.loc - self.scale * log(-log(y))

    def _forward_log_jacobian(self, x: Tensor) -> Tensor:
        return (z := (self.loc - x) / self.scale) - exp(z) - log(self.scale)


class Invert(Bijector):
    def __init__(self, bijector: Bijector, name: str = "") -> None:
        name = name or f"Invert{bijector.name}"
        super().__init__(bijector.is_constant_jacobian, bijector.is_injective, name, bijector.dtype)
        self.bijector = bijector

    def _forward(self, x: Tensor) -> Tensor:
        return self.bijector.inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.bijector.forward(y)

    def _forward_log_jacobian(self, x: Tensor) -> Tensor:
        return self.bijector.inverse_log_jacobian(x)

    def _inverse_log_jacobian(self, y: Tensor) -> Tensor:
        return self.bijector.forward_log_jacobian(y)


class TransformedDistribution(Distribution):
    """That of `bijector(x)`, where x has `distribution`. Its methods take the parameters of that one.

    As in MindSpore, `cdf` and `survival_function` take the bijector to be increasing.
    """

    parameter_names, formulas = (), {}

    def __init__(
        self, bijector: Bijector, distribution: Distribution, seed: Any = None, name: str = "transformed_distribution"
    ) -> None:
        with blaming("TransformedDistribution"):
            if not isinstance(bijector, Bijector) or not isinstance(distribution, Distribution):
                raise ArgumentTypeError(f"needs a bijector and a distribution, but got {bijector} and {distribution}.")
        super().__init__((), seed, distribution.dtype, name)
        self.bijector, self.distribution = bijector, distribution
        self.is_linear_transformation = bijector.is_constant_jacobian

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.bijector.forward(self._float(0).broadcast_to(self.distribution.batch_shape)).shape

    def sample(self, shape: tuple[int, ...] = (), *args: Any, **named: Any) -> Tensor:
        return self.bijector.forward(self.distribution.sample(shape, *args, **named))

    def _formula(self, name: str, own: list[Any], args: tuple[Any, ...], named: dict[str, Any]) -> Tensor:
        if name == "mean" and self.is_linear_transformation:
            return self.bijector.forward(self.distribution.mean(*args, **named))
        if name not in ("log_prob", "cdf", "survival_function"):
            return super()._formula(name, own, args, named)
        y = self._float(own[0])
        found = getattr(self.distribution, name)(self.bijector.inverse(y), *args, **named)
        return found + self.bijector.inverse_log_jacobian(y) if name == "log_prob" else found


CLASSES = {each.__name__: each for each in (Bijector, Exp, GumbelCDF, Invert, PowerTransform, ScalarAffine, Softplus)}
