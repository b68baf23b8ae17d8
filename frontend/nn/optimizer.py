"""The base of the optimizers: groups, learning rates and weight decay, under the names that subclasses read."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.types import F32, I32
from ..cell import Cell
from ..jit.compiled import Compiled
from ..ops.arguments import one_of, require
from ..ops.optim import lookups
from ..ops.spellings import CLASSES
from ..ops.state import assign
from ..origins import blaming
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor
from ..tracing.trace import active_trace
from ..transforms.vmap import HyperMap, Map
from .containers import CellList
from .schedules import LearningRateSchedule

_GROUP_KEYS = ("params", "lr", "weight_decay", "grad_centralization", "order_params")


class _RateList(LearningRateSchedule):
    """A rate for each step. The last goes on."""

    def __init__(self, rates: Parameter) -> None:
        super().__init__()
        self.learning_rate = rates

    def construct(self, global_step: Any) -> Tensor:
        return self.learning_rate[Tensor(global_step).minimum(len(self.learning_rate) - 1)]


class _FixedRate(_RateList):
    """The rate of a group that has no schedule, beside groups that have one."""

    def construct(self, global_step: Any) -> Tensor:
        return self.learning_rate


class _ScaledDecay(Cell):
    def __init__(self, schedule: Cell, loss_scale: float) -> None:
        super().__init__(auto_prefix=False)
        self.schedule, self.loss_scale = schedule, loss_scale

    def construct(self, global_step: Tensor) -> Tensor:
        return self.schedule(global_step) * self.loss_scale


def _rate(given: Any, name: str) -> Parameter | Cell:
    if isinstance(given, Cell):
        return given
    if given is None or isinstance(given, str):
        raise ArgumentTypeError(f"needs a number, a list or a schedule as its learning rate, but got {given!r}.")
    rates = np.array(given if isinstance(given, Tensor | int | float | np.ndarray | np.generic) else list(given), F32)
    if rates.ndim > 1 or not rates.size or (rates < 0).any():
        raise ArgumentError(f"needs a learning rate of 0 or more, or one for each step, but got {given}.")
    parameter = Parameter(rates, name, requires_grad=False)
    return _RateList(parameter) if rates.ndim else parameter


class _Group(NamedTuple):
    rate: Parameter | Cell
    decay: Tensor | Cell
    decays: bool
    is_centralized: bool


def _group(given: dict[str, Any], rate: Parameter | Cell, default_decay: Any, loss_scale: float) -> _Group:
    decay, is_centralized = given.get("weight_decay", default_decay), bool(given.get("grad_centralization"))
    if isinstance(decay, Cell):
        return _Group(rate, _ScaledDecay(decay, loss_scale), True, is_centralized)
    require(decay >= 0, "a weight_decay of 0 or more")
    return _Group(rate, Tensor(np.array(float(decay) * loss_scale, F32)), bool(decay > 0), is_centralized)


def _by_parameter(groups: list[Any], rate: Parameter | Cell, decay: Any, loss_scale: float) -> dict[Parameter, _Group]:
    found: dict[Parameter, _Group] = {}
    for number, given in enumerate(groups):
        if not isinstance(given, dict) or given.keys() - _GROUP_KEYS:
            raise ArgumentTypeError(f"needs groups with keys among {_GROUP_KEYS}, but got {given!r:.80}.")
        own_rate = _rate(given["lr"], f"learning_rate_group_{number}") if "lr" in given else rate
        group = _group(given, own_rate, decay, loss_scale)
        for parameter in ParameterTuple(given.get("params", ())):
            require(parameter not in found, f"{parameter.name} only once")
            found[parameter] = group
    for given in groups:
        order = list(given.get("order_params", found))
        require(sorted(map(id, order)) == sorted(map(id, found)), "order_params to list the Parameters of all groups")
        found = {parameter: found[parameter] for parameter in order}
    return found


def fused_update(construct: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Makes an optimizer's `construct` one graph in PYNATIVE_MODE too, which serves for as long as its guards hold."""

    def update(self: Any, *gradients: Tensor) -> Any:
        return construct(self, gradients)

    compiled = Compiled(update, is_eager=True)

    @functools.wraps(construct)
    def call(self: Any, gradients: Any) -> Any:
        if active_trace() or not isinstance(gradients, tuple | list):
            return construct(self, gradients)
        return compiled.__get__(self).run(tuple(gradients), {})

    return call


class Optimizer(Cell):
    """`parameters` are Parameters, or groups: dicts of "params", and perhaps an "lr" and a "weight_decay".

    With groups, `weight_decay` has an item for each Parameter, and so has `learning_rate` if any group gives an "lr".
    Each step reads both anew. A subclass defines `construct`, or else `_update`.
    """

    def __init__(self, learning_rate: Any, parameters: Any, weight_decay: Any = 0.0, loss_scale: float = 1.0) -> None:
        super().__init__(auto_prefix=False)
        with blaming(type(self).__name__):
            given = list(parameters)
            require(bool(given) and loss_scale > 0, "at least one Parameter, and a positive loss_scale")
            self.is_group = isinstance(given[0], dict)
            groups = given if self.is_group else [{"params": given}]
            settings = _by_parameter(groups, _rate(learning_rate, "learning_rate"), weight_decay, loss_scale)
            require(bool(settings), "at least one Parameter")
        self.global_step = Parameter(np.zeros(1, I32), "global_step", requires_grad=False)
        self.global_step_increase_tensor = Tensor(np.ones(1, I32))
        self.loss_scale, self.need_scale = float(loss_scale), loss_scale != 1
        self.reciprocal_scale = Tensor(np.array(1 / loss_scale, F32))
        self.is_group_lr = any("lr" in group for group in groups)
        self.is_group_params_ordered = any("order_params" in group for group in groups)
        self._set_rates([group.rate for group in settings.values()])
        self.parameters = self._parameters = ParameterTuple(settings)
        self._set_decays(list(settings.values()))
        self.grad_centralization_flags = tuple(group.is_centralized for group in settings.values())
        self.param_length, self.optim_filter = len(settings), (True,) * len(settings)
        self.use_parallel, self._target, self._unique = False, "CPU", True
        self.map_, self.map_reverse = Map(), Map(None, True)
        self.hyper_map, self.hyper_map_reverse = HyperMap(), HyperMap(None, True)
        self.assignadd = CLASSES["AssignAdd"]()
        lookups.start_noting(self.parameters)

    def _set_rates(self, rates: list[Any]) -> None:
        self.dynamic_lr = any(isinstance(rate, Cell) for rate in rates)
        if self.dynamic_lr:
            cells = {rate: rate if isinstance(rate, Cell) else _FixedRate(rate) for rate in dict.fromkeys(rates)}
            rates = [cells[rate] for rate in rates]
        self.learning_rate: Any
        if not self.is_group_lr:
            self.learning_rate = rates[0]
        elif self.dynamic_lr:
            self.learning_rate = CellList(rates, auto_prefix=False)
        else:
            self.learning_rate = ParameterTuple(rates)

    def _set_decays(self, groups: list[_Group]) -> None:
        """As in MindSpore, the decay of an optimizer without groups spares the normalizations' gamma and beta."""
        are_dynamic = tuple(isinstance(group.decay, Cell) for group in groups)
        self.exec_weight_decay, self.dynamic_weight_decay = any(group.decays for group in groups), any(are_dynamic)
        self.weight_decay: Any
        if self.is_group:
            self.weight_decay, self.dynamic_decay_flags = tuple(group.decay for group in groups), are_dynamic
            self.decay_flags = tuple(group.decays for group in groups)
        else:
            self.weight_decay, self.dynamic_decay_flags = groups[0].decay, are_dynamic[0]
            self.decay_flags = tuple("beta" not in p.name and "gamma" not in p.name for p in self.parameters)

    @property
    def group_params(self) -> list[Parameter]:
        return list(self.parameters)

    @property
    def group_lr(self) -> list[Any]:
        return list(self._for_each(self.learning_rate))

    @property
    def unique(self) -> bool:
        """It concerns the indices of sparse tensors, and has no effect."""
        return self._unique

    @unique.setter
    def unique(self, value: bool) -> None:
        self._unique = value

    @property
    def target(self) -> str:
        """It has no effect: the update runs where the Parameters are."""
        return self._target

    @target.setter
    def target(self, value: str) -> None:
        self._set_base_target(value)

    def _set_base_target(self, value: str) -> None:
        with blaming(type(self).__name__):
            one_of(value, ("cpu", "gpu", "ascend"), "target")
        self._target = value

    def _for_each(self, setting: Any) -> tuple[Any, ...]:
        return tuple(setting) if isinstance(setting, tuple | list | CellList) else (setting,) * len(self.parameters)

    def _now(self, setting: Any) -> Any:
        """Returns the present value of a setting, or of each in a sequence. A schedule runs once."""
        if not isinstance(setting, tuple | list | CellList):
            return setting(self.global_step).reshape(()) if isinstance(setting, Cell) else setting
        distinct = {id(each): each for each in setting}
        values = {key: self._now(each) for key, each in distinct.items()}
        return tuple(values[id(each)] for each in setting)

    def _is_dynamic_lr_or_weight_decay(self) -> bool:
        return self.dynamic_lr or self.dynamic_weight_decay

    def get_lr(self) -> Any:
        return self._now(self.learning_rate)

    def get_weight_decay(self) -> Any:
        """It includes the loss scale."""
        return self._now(self.weight_decay)

    def get_lr_parameter(self, param: Parameter | list[Parameter]) -> Any:
        """Returns the Parameter or the schedule that holds this one's rate, or a list of them."""
        rates = dict(zip(self.parameters, self.group_lr, strict=True))
        chosen = param if isinstance(param, list) else [param]
        self._require(all(each in rates for each in chosen), "Parameters that it updates")
        return [rates[each] for each in param] if isinstance(param, list) else rates[param]

    def _decays(self) -> list[Tensor | None]:
        """Returns each Parameter's present weight decay, or None where it has none."""
        if not self.exec_weight_decay:
            return [None] * len(self.parameters)
        pairs = zip(self._for_each(self.get_weight_decay()), self.decay_flags, strict=True)
        return [decay if decays else None for decay, decays in pairs]

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Adds the decay to gradients that `scale_grad` has yet to divide."""
        return tuple(
            gradient if decay is None else gradient + lookups.looked_up_part(weight * decay, weight, gradient)
            for gradient, weight, decay in zip(gradients, self.parameters, self._decays(), strict=True)
        )

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not self.need_scale:
            return tuple(gradients)
        return tuple((each * self.reciprocal_scale).astype(each.dtype) for each in gradients)

    def gradients_centralization(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Subtracts each filter's mean. As in MindSpore, that takes a multiple of 16 input channels."""
        return tuple(
            each - each.mean(tuple(range(1, each.ndim)), True)
            if is_centralized and each.ndim > 1 and each.shape[1] % 16 == 0
            else each
            for each, is_centralized in zip(gradients, self.grad_centralization_flags, strict=True)
        )

    def flatten_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """Parameters are never packed into one array, so gradients stay as they are."""
        return gradients

    def _grad_sparse_indices_deduplicate(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """Gradients are dense, so no row comes twice."""
        return gradients

    def broadcast_params(self, optim_result: Any) -> Any:
        """One process holds every Parameter."""
        return optim_result

    @fused_update
    def construct(self, gradients: Sequence[Tensor]) -> Any:
        with blaming(type(self).__name__):
            check_gradients(self.parameters, gradients)
        self._update_all(self._prepared(gradients), self.get_lr())
        lookups.forget(self.parameters)
        assign(self.global_step, self.global_step + 1)
        return True

    def _prepared(self, gradients: Sequence[Tensor]) -> Sequence[Any]:
        """Begins a step, and returns what `_update` gets for each Parameter."""
        return self.scale_grad(self.gradients_centralization(self.decay_weight(gradients)))

    def _update_all(self, gradients: Sequence[Any], rates: Any) -> None:
        for number, (gradient, rate) in enumerate(zip(gradients, self._for_each(rates), strict=True)):
            self._update(number, self.parameters[number], gradient, rate)

    def _update(self, number: int, weight: Parameter, gradient: Any, rate: Tensor) -> None:
        """Moves one of the Parameters, and the state that goes with it."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct.")

    def _require(self, condition: bool, wanted: str) -> None:
        with blaming(type(self).__name__):
            require(condition, wanted)

    def _set_betas(self, beta1: float, beta2: float, eps: float) -> None:
        self._require(0 <= beta1 < 1 and 0 <= beta2 < 1 and eps > 0, "betas from 0 to below 1, and a positive eps")
        self.beta1, self.beta2, self.eps = beta1, beta2, eps


def check_gradients(parameters: Sequence[Parameter], gradients: Any) -> None:
    count = len(parameters)
    require(isinstance(gradients, tuple | list) and len(gradients) == count, f"a tuple of {count} gradients")
    for parameter, gradient in zip(parameters, gradients, strict=True):
        require(gradient.shape == parameter.shape, f"a gradient of shape {parameter.shape} for {parameter.name}")


def opt_init_args_register(fn: Callable[..., None]) -> Callable[..., None]:
    """Makes a constructor keep its arguments, as `init_params`, `init_learning_rate` and `init_args`."""

    @functools.wraps(fn)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        fn(self, *args, **kwargs)
        bound = inspect.signature(fn).bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments = dict(list(bound.arguments.items())[1:])
        params, rate = arguments.pop("params", None), arguments.pop("learning_rate", None)
        vars(self).update(init_params={"params": params}, init_learning_rate=rate, init_args=arguments)

    return construct
