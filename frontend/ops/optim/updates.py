"""The update rules of optimizers, as operators. The optimizers of `nn` call these."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from ....ir.errors import ArgumentTypeError
from ....ir.types import FLOATS, I32, computed_as
from ...tensor import Tensor, as_dtype, check_writable, constant
from ..arguments import need_shape, require
from ..arithmetic import exp, maximum, select, sign, sqrt, square
from ..operator import Operator, Random, Sample, operator
from ..shape.shapes import reshape
from ..state import assign

State: TypeAlias = Annotated[Tensor, "what a rule updates"]
Setting: TypeAlias = Annotated[Tensor, "one number, or a Tensor of one"]
States: TypeAlias = tuple[Tensor, ...]


def update(name: str, returns: int | None = None, **attrs: Any) -> Callable[[Callable[..., States]], Operator]:
    """An operator from a rule that gives the new value of each `State`. The states take them on.

    The rule gets every operand in the dtype of the computation. The operator returns the new states, or just the one
    numbered `returns`. `attrs` are for its sample. A sparse gradient is two operands, named `rows` and `indices`.
    """

    def define(rule: Callable[..., States]) -> Operator:
        operands = [each for each in inspect.signature(rule).parameters.values() if each.kind is not each.KEYWORD_ONLY]

        @functools.wraps(rule)
        def body(*args: Any, **options: Any) -> Any:
            states = [arg for arg, each in zip(args, operands, strict=True) if each.annotation is State]
            given = [_prepared(arg, each, states[0]) for arg, each in zip(args, operands, strict=True)]
            for state in states:
                check_writable(state)
            for state, new in zip(states, rule(*given, **options), strict=True):
                assign(state, new)
            return tuple(states) if returns is None else states[returns]

        def example(operand: inspect.Parameter) -> Any:
            if operand.name == "indices":
                return Random(3, dtype=I32, low=0, high=3)
            return Random(low=0.1, high=0.4) if operand.annotation is Setting else Random(3, 7, low=1, high=1.4)

        return operator(name, Sample(*map(example, operands), **attrs), dtypes=FLOATS, in_place=True)(body)

    return define


def _prepared(arg: Any, operand: inspect.Parameter, first: Tensor) -> Any:
    is_setting, dtype = operand.annotation is Setting, computed_as(first.dtype.numpy)
    if is_setting and isinstance(arg, int | float):
        return constant(arg, dtype)
    if not isinstance(arg, Tensor):
        raise ArgumentTypeError(
            f"needs a Tensor{' or a number' if is_setting else ''} as {operand.name!r}, but got {arg!r:.60}."
        )
    if operand.name == "indices":
        return arg
    if is_setting:
        require(arg.size == 1, f"one number as {operand.name!r}, but got {arg.ir_type}")
        return reshape(as_dtype(arg, dtype), ())
    if operand.name != "rows":
        need_shape(arg, first.shape, repr(operand.name))
    # A copy of a state, so that one rule can call another's operator without assigning to it.
    return as_dtype(arg.snapshot() if operand.annotation is State else arg, dtype)


def _average(old: Tensor, new: Tensor, decay: Any) -> Tensor:
    return old * decay + new * (1 - decay)


@update("ApplyGradientDescent", returns=0)
def gradient_descent(var: State, alpha: Setting, delta: Tensor) -> States:
    return (var - alpha * delta,)


@update("ApplyMomentum", returns=0)
def momentum(
    variable: State,
    accumulation: State,
    learning_rate: Setting,
    gradient: Tensor,
    momentum: Setting,
    *,
    use_nesterov: bool = False,
    use_locking: bool = False,
    gradient_scale: float = 1.0,
) -> States:
    """`use_locking` has no effect, here or in any rule: an update is never seen half done."""
    gradient = gradient if gradient_scale == 1 else gradient * gradient_scale
    moment = accumulation * momentum + gradient
    return variable - learning_rate * (gradient + moment * momentum if use_nesterov else moment), moment


@update("ApplyKerasMomentum")
def keras_momentum(
    var: State,
    accum: State,
    lr: Setting,
    grad: Tensor,
    momentum: Setting,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> States:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@update("SGD", returns=0)
def sgd(
    parameters: State,
    gradient: Tensor,
    learning_rate: Setting,
    accum: State,
    momentum: Setting,
    stat: State,
    *,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> States:
    """`stat` is 1 until the first step with a momentum, which is not dampened."""
    gradient = gradient + parameters * weight_decay if weight_decay else gradient
    moment = select(stat > 0, gradient, accum * momentum + gradient * (1 - dampening))
    step = select(momentum > 0, gradient + moment * momentum if nesterov else moment, gradient)
    return parameters - learning_rate * step, select(momentum > 0, moment, accum), select(momentum > 0, 0, stat)


def moments(m: Tensor, v: Tensor, gradient: Tensor, beta1: Any, beta2: Any) -> tuple[Tensor, Tensor]:
    return _average(m, gradient, beta1), _average(v, square(gradient), beta2)


def _unbiased(lr: Tensor, beta1_power: Tensor, beta2_power: Tensor) -> Tensor:
    return lr * sqrt(1 - beta2_power) / (1 - beta1_power)


@update("Adam")
def adam(
    var: State,
    m: State,
    v: State,
    beta1_power: Setting,
    beta2_power: Setting,
    lr: Setting,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    gradient: Tensor,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> States:
    m, v = moments(m, v, gradient, beta1, beta2)
    direction = _average(m, gradient, beta1) if use_nesterov else m
    return var - _unbiased(lr, beta1_power, beta2_power) * direction / (sqrt(v) + epsilon), m, v


@update("ApplyAdamWithAmsgradV2")
def amsgrad(
    var: State,
    m: State,
    v: State,
    vhat: State,
    beta1_power: Setting,
    beta2_power: Setting,
    lr: Setting,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    grad: Tensor,
    *,
    use_locking: bool = False,
) -> States:
    m, v = moments(m, v, grad, beta1, beta2)
    vhat = maximum(vhat, v)
    return var - _unbiased(lr, beta1_power, beta2_power) * m / (sqrt(vhat) + epsilon), m, v, vhat


@update("ApplyAdamWithAmsgrad")
def amsgrad_with_attributes(
    var: State,
    m: State,
    v: State,
    vhat: State,
    beta1_power: Setting,
    beta2_power: Setting,
    lr: Setting,
    grad: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    use_locking: bool = False,
) -> States:
    return amsgrad(var, m, v, vhat, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad)


@update("AdamWeightDecay")
def adam_weight_decay(
    var: State,
    m: State,
    v: State,
    lr: Setting,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    decay: Setting,
    gradient: Tensor,
    *,
    use_locking: bool = False,
) -> States:
    m, v = moments(m, v, gradient, beta1, beta2)
    return var - lr * (m / (sqrt(v) + epsilon) + var * decay), m, v


@update("ApplyAdaMax")
def adamax(
    var: State,
    m: State,
    v: State,
    beta1_power: Setting,
    lr: Setting,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    grad: Tensor,
) -> States:
    m, v = _average(m, grad, beta1), maximum(v * beta2, abs(grad))
    return var - lr / (1 - beta1_power) * m / (v + epsilon), m, v


@update("ApplyAdadelta")
def adadelta(
    var: State, accum: State, accum_update: State, lr: Setting, rho: Setting, epsilon: Setting, grad: Tensor
) -> States:
    accum = _average(accum, square(grad), rho)
    step = sqrt(accum_update + epsilon) * grad / sqrt(accum + epsilon)
    return var - lr * step, accum, _average(accum_update, square(step), rho)


def over_root(gradient: Tensor, total: Tensor, epsilon: float = 0) -> Tensor:
    """An element that has had no gradient yet stays where it is."""
    return select(total == 0, 0, gradient / (sqrt(total) + epsilon))


@update("ApplyAdagradV2", epsilon=1e-3)
def adagrad_v2(
    var: State, accum: State, lr: Setting, grad: Tensor, *, epsilon: float, update_slots: bool = True
) -> States:
    accum = accum + square(grad) if update_slots else accum
    return var - lr * over_root(grad, accum, epsilon), accum


@update("ApplyAdagrad")
def adagrad(var: State, accum: State, lr: Setting, grad: Tensor, *, update_slots: bool = True) -> States:
    return adagrad_v2(var, accum, lr, grad, 0, update_slots)


@update("ApplyRMSProp", returns=0)
def rms_prop(
    var: State,
    mean_square: State,
    moment: State,
    learning_rate: Setting,
    grad: Tensor,
    decay: Setting,
    momentum: Setting,
    epsilon: Setting,
    *,
    use_locking: bool = False,
) -> States:
    mean_square = _average(mean_square, square(grad), decay)
    moment = moment * momentum + learning_rate * grad / sqrt(mean_square + epsilon)
    return var - moment, mean_square, moment


@update("ApplyCenteredRMSProp", returns=0)
def centered_rms_prop(
    var: State,
    mean_gradient: State,
    mean_square: State,
    moment: State,
    grad: Tensor,
    learning_rate: Setting,
    decay: Setting,
    momentum: Setting,
    epsilon: Setting,
    *,
    use_locking: bool = False,
) -> States:
    mean_gradient, mean_square = moments(mean_gradient, mean_square, grad, decay, decay)
    moment = moment * momentum + learning_rate * grad / sqrt(maximum(mean_square - square(mean_gradient), 0) + epsilon)
    return var - moment, mean_gradient, mean_square, moment


@update("ApplyAddSign")
def add_sign(
    var: State, m: State, lr: Setting, alpha: Setting, sign_decay: Setting, beta: Setting, grad: Tensor
) -> States:
    m = _average(m, grad, beta)
    return var - lr * (alpha + sign_decay * sign(grad) * sign(m)) * grad, m


@update("ApplyPowerSign")
def power_sign(
    var: State, m: State, lr: Setting, logbase: Setting, sign_decay: Setting, beta: Setting, grad: Tensor
) -> States:
    m = _average(m, grad, beta)
    return var - lr * exp(logbase * sign_decay * sign(grad) * sign(m)) * grad, m
