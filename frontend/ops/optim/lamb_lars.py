"""Update rules that scale each layer's step by the ratio of two norms: LAMB and LARS."""

from typing import Any

from ....ir.types import FLOATS
from ...tensor import Tensor
from ..arithmetic import minimum, select, sqrt, square
from ..operator import Random, Sample, operator
from ..state import assign
from .updates import Setting, State, States, update

X, NORM = Random(3, 7, low=1, high=2), Random(low=0.1, high=0.9)


@operator("LambApplyOptimizerAssign", Sample(*[X] * 4, *[NORM] * 5, 3, 1, 0.1), dtypes=FLOATS, in_place=True)
def lamb_direction(
    grad: Tensor,
    v: Tensor,
    m: Tensor,
    var: Tensor,
    beta1: Any,
    sub1: Any,
    beta2: Any,
    sub2: Any,
    eps: Any,
    steps: Any,
    use_weight: Any,
    weight_decay: Any,
) -> States:
    """Updates the moments, and returns Adam's direction before them. `sub1` and `sub2` are 1 minus the betas."""
    v, m = assign(v, v * beta2 + square(grad) * sub2), assign(m, m * beta1 + grad * sub1)
    direction = m / (1 - beta1**steps) / (sqrt(v / (1 - beta2**steps)) + eps)
    return direction + var * (use_weight * weight_decay), v, m


@update("LambApplyWeightAssign", returns=0)
def lamb_step(w_norm: Setting, g_norm: Setting, lr: Setting, update: Tensor, var: State) -> States:
    return (var - select((w_norm > 0) & (g_norm > 0), w_norm / g_norm, 1) * lr * update,)


@operator("LARSUpdate", Sample(X, X, NORM, NORM, 0.1, 0.1, hyperpara=0.5), dtypes=FLOATS, wide=True)
def lars_gradient(
    weight: Tensor,
    gradient: Tensor,
    norm_weight: Tensor,
    norm_gradient: Tensor,
    weight_decay: Any,
    learning_rate: Any,
    *,
    epsilon: float = 1e-5,
    hyperpara: float = 0.001,
    use_clip: bool = False,
) -> Tensor:
    """The two norms are given as sums of squares."""
    size, slope = sqrt(norm_weight), sqrt(norm_gradient)
    trust = select((size > 0) & (slope > 0), hyperpara * size / (slope + weight_decay * size + epsilon), 1)
    return (gradient + weight * weight_decay) * (minimum(trust / learning_rate, 1) if use_clip else trust)
