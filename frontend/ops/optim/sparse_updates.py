"""Update rules that drive weights to zero, and those whose gradient has only some rows."""

from collections.abc import Callable, Sequence
from typing import Any

from ....ir import primitives as prims
from ...tensor import Tensor, apply
from ..arguments import need_shape, require
from ..arithmetic import clamp, select, sqrt, square
from ..index.gathers import checked
from ..shape.creation import zeros_like
from . import updates
from .updates import Setting, State, States, over_root, update


def _shrunk(x: Tensor, by: Any) -> Tensor:
    """Toward zero, and no further."""
    return x - clamp(x, -by, by)


@update("ApplyProximalGradientDescent", returns=0)
def proximal_gradient_descent(var: State, alpha: Setting, l1: Setting, l2: Setting, delta: Tensor) -> States:
    return (_shrunk(var - alpha * delta, alpha * l1) / (1 + alpha * l2),)


@update("ApplyProximalAdagrad")
def proximal_adagrad(
    var: State, accum: State, lr: Setting, l1: Setting, l2: Setting, grad: Tensor, *, use_locking: bool = False
) -> States:
    accum = accum + square(grad)
    rate = over_root(lr, accum)
    return _shrunk(var - rate * grad, rate * l1) / (1 + rate * l2), accum


@update("ApplyAdagradDA", returns=0)
def adagrad_dual_averaging(
    var: State,
    gradient_accumulator: State,
    gradient_squared_accumulator: State,
    grad: Tensor,
    lr: Setting,
    l1: Setting,
    l2: Setting,
    global_step: Setting,
    *,
    use_locking: bool = False,
) -> States:
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + square(grad)
    return -lr * _shrunk(total, l1 * global_step) / (l2 * global_step * lr + sqrt(squares)), total, squares


def _ftrl(var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, *settings: Any, shrinkage: float = 0) -> States:
    (lr, l1, l2, power), total = settings, accum + square(grad)
    grad = grad + 2 * shrinkage * var if shrinkage else grad
    linear = linear + (grad - (total**-power - accum**-power) / lr * var)
    return select(abs(linear) <= l1, 0, -_shrunk(linear, l1) / (total**-power / lr + 2 * l2)), total, linear


@update("ApplyFtrl", returns=0)
def ftrl(
    var: State,
    accum: State,
    linear: State,
    grad: Tensor,
    lr: Setting,
    l1: Setting,
    l2: Setting,
    lr_power: Setting,
    *,
    use_locking: bool = False,
) -> States:
    return _ftrl(var, accum, linear, grad, lr, l1, l2, lr_power)


def _whole_gradient(var: Tensor, rows: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """With the rows of a repeated index added up. Also the checked indices."""
    require(var.ndim > 0 and indices.ndim == 1, f"a list of rows of {var.ir_type}, but got {indices.ir_type}")
    need_shape(rows, indices.shape + var.shape[1:], "a gradient")
    places = checked(indices, var.shape[0], from_end=False)
    return apply(prims.SCATTER, zeros_like(var), places, rows, depth=1, op="add"), places


def _in_rows(rule: Callable[..., States], states: Sequence[Tensor], rows: Tensor, indices: Tensor) -> States:
    """The rule takes the listed rows of the states and of the gradient. All other rows stay as they are."""
    gradient, places = _whole_gradient(states[0], rows, indices)
    new = rule(*(apply(prims.GATHER, each, places, axis=0) for each in (*states, gradient)))
    pairs = zip(states, new, strict=True)
    return tuple(apply(prims.SCATTER, old, places, each, depth=1, op="set") for old, each in pairs)


FTRL: dict[str, Any] = {"lr": 0.1, "l1": 0.1, "l2": 0.1, "lr_power": -0.5}


@update("SparseApplyFtrlV2", **FTRL, l2_shrinkage=0.1)
def sparse_ftrl_v2(
    var: State,
    accum: State,
    linear: State,
    rows: Tensor,
    indices: Tensor,
    *,
    lr: float,
    l1: float,
    l2: float,
    l2_shrinkage: float,
    lr_power: float,
    use_locking: bool = False,
) -> States:
    require(lr > 0 and min(l1, l2, -lr_power) >= 0, "a positive lr, l1 and l2 of 0 or more, and lr_power of 0 or less")
    settings = lr, l1, l2, lr_power
    return _in_rows(lambda *own: _ftrl(*own, *settings, shrinkage=l2_shrinkage), (var, accum, linear), rows, indices)


@update("SparseApplyFtrl FusedSparseFtrl", **FTRL)
def sparse_ftrl(
    var: State,
    accum: State,
    linear: State,
    rows: Tensor,
    indices: Tensor,
    *,
    lr: float,
    l1: float,
    l2: float,
    lr_power: float,
    use_locking: bool = False,
) -> States:
    return sparse_ftrl_v2(var, accum, linear, rows, indices, lr, l1, l2, 0, lr_power)


@update("SparseApplyProximalAdagrad FusedSparseProximalAdagrad")
def sparse_proximal_adagrad(
    var: State,
    accum: State,
    lr: Setting,
    l1: Setting,
    l2: Setting,
    rows: Tensor,
    indices: Tensor,
    *,
    use_locking: bool = False,
) -> States:
    return _in_rows(lambda w, a, g: proximal_adagrad(w, a, lr, l1, l2, g), (var, accum), rows, indices)


@update("SparseApplyAdagradV2", lr=0.1, epsilon=1e-3)
def sparse_adagrad_v2(
    var: State,
    accum: State,
    rows: Tensor,
    indices: Tensor,
    *,
    lr: float,
    epsilon: float,
    use_locking: bool = False,
    update_slots: bool = True,
) -> States:
    return _in_rows(lambda w, a, g: updates.adagrad_v2(w, a, lr, g, epsilon, update_slots), (var, accum), rows, indices)


@update("SparseApplyAdagrad", lr=0.1)
def sparse_adagrad(
    var: State,
    accum: State,
    rows: Tensor,
    indices: Tensor,
    *,
    lr: float,
    update_slots: bool = True,
    use_locking: bool = False,
) -> States:
    return sparse_adagrad_v2(var, accum, rows, indices, lr, 0, use_locking, update_slots)


def _define_adam(name: str, is_lazy: bool) -> None:
    @update(name)
    def rule(
        var: State,
        m: State,
        v: State,
        beta1_power: Setting,
        beta2_power: Setting,
        lr: Setting,
        beta1: Setting,
        beta2: Setting,
        epsilon: Setting,
        rows: Tensor,
        indices: Tensor,
        *,
        use_locking: bool = False,
        use_nesterov: bool = False,
    ) -> States:
        """The lazy one leaves other rows alone. In the other, their moments decay and go on moving them."""

        def adam(*own: Tensor) -> States:
            settings = beta1_power, beta2_power, lr, beta1, beta2, epsilon
            return updates.adam(*own[:3], *settings, own[3], use_nesterov=use_nesterov)

        if is_lazy:
            return _in_rows(adam, (var, m, v), rows, indices)
        return adam(var, m, v, _whole_gradient(var, rows, indices)[0])


_define_adam("FusedSparseAdam", is_lazy=False)
_define_adam("FusedSparseLazyAdam", is_lazy=True)
