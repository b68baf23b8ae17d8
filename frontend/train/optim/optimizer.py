"""The base of the optimizers whose settings are in `param_groups`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ....ir.types import F32, I32
from ...cell import Cell
from ...nn.optimizer import check_gradients, fused_update
from ...ops.arguments import require
from ...ops.state import assign
from ...origins import blaming
from ...parameter import Parameter, ParameterTuple
from ...tensor import Tensor
from ...tracing.trace import active_trace
from ...transforms.vmap import HyperMap, Map

Group = dict[str, Any]


def _is_plain_rate(rate: Any) -> bool:
    return isinstance(rate, int | float | np.floating) or (type(rate) is Tensor and not rate.shape)


class Optimizer(Cell):
    """Each step reads `param_groups` anew. A group's "lr" is a Parameter, which a scheduler sets.

    A subclass defines `construct`, or else `_update` and the state that it needs.
    """

    _states: ClassVar[dict[str, str | float]] = {}  # each one's first value, or the setting that gives it
    _counter: ClassVar[str] = "step_t"

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        super().__init__(auto_prefix=False)
        self.defaults, self.state = defaults, defaultdict[Any, dict[str, Any]](dict)
        self.param_groups: list[Group] = []
        self.lrs: list[Parameter] = []
        self._spare_rates: list[Parameter] = []  # for each group, in case its "lr" is replaced
        self.group_start_id, self.parameters = [0], ParameterTuple(())
        self.map_, self.hyper_map = Map(), HyperMap()
        for name in self._states:
            setattr(self, name, ParameterTuple(()))
        with blaming(type(self).__name__):
            given = list(params)
            require(bool(given), "at least one Parameter")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)
        if self._states and self._counter:
            setattr(self, self._counter, Parameter(np.zeros((), I32), self._counter, False))

    def add_param_group(self, param_group: Group) -> None:
        with blaming(type(self).__name__):
            require(isinstance(param_group, dict) and "params" in param_group, "groups that have 'params'")
            given = param_group["params"]
            added = ParameterTuple([given] if isinstance(given, Parameter) else given)
            require(len({*self.parameters, *added}) == len(self.parameters) + len(added), "each Parameter only once")
            group: Group = self.defaults | param_group | {"params": list(added)}
            for name in ("lr", "weight_decay", "eps", "momentum"):
                require(group.get(name, 0) >= 0, f"{name} to be 0 or more")
            require(all(0 <= beta < 1 for beta in group.get("betas", ())), "betas from 0 to below 1")
        name = f"learning_rate_group_{len(self.param_groups)}"
        group["lr"] = Parameter(np.array(group.get("lr", 0), F32), name, False)
        group.setdefault("weight_decay", 0.0)
        self.param_groups.append(group)
        self.lrs.append(group["lr"])
        self._spare_rates.append(group["lr"].clone())
        self.parameters = ParameterTuple((*self.parameters, *added))
        self.group_start_id.append(len(self.parameters))
        for name, first in self._states.items():
            value: Any = group[first] if isinstance(first, str) else first
            fresh = added.clone(name, {0: "zeros", 1: "ones"}.get(value, value))  # those two take no memory until used
            setattr(self, name, ParameterTuple((*getattr(self, name), *fresh)))

    def construct(self, gradients: Sequence[Tensor]) -> Any:
        """A rate that the user has put in a group is read from a Parameter, so that a new one needs no new trace."""
        groups = [] if active_trace() else zip(self.param_groups, self._spare_rates, strict=False)
        replaced = [(group, group["lr"], spare) for group, spare in groups if _is_plain_rate(group["lr"])]
        try:
            for group, rate, spare in replaced:
                group["lr"] = spare.set_data(Tensor(rate, spare.dtype))
            return self._update_groups(gradients)
        finally:
            for group, rate, _ in replaced:
                group["lr"] = rate

    @fused_update
    def _update_groups(self, gradients: Sequence[Tensor]) -> Any:
        with blaming(type(self).__name__):
            check_gradients(self.parameters, gradients)
        counter = vars(self).get(self._counter)
        step = None if counter is None else assign(counter, counter + 1).float()
        for group, start in zip(self.param_groups, self.group_start_id, strict=False):
            for number, weight in enumerate(group["params"], start):
                gradient = -gradients[number] if group.get("maximize") else gradients[number]
                state = [getattr(self, name)[number] for name in self._states]
                self._update(group, step, weight, self._decayed(group, weight, gradient), *state)
        return True

    def _decayed(self, group: Group, weight: Parameter, gradient: Tensor) -> Tensor:
        return gradient + weight * group["weight_decay"] if group["weight_decay"] else gradient

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        """Moves one Parameter. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct.")
