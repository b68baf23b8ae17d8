"""Traces a function so that gradients can be pulled back through it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.conditions import assume
from ...ir.errors import ArgumentTypeError, ShapeError
from ...ir.graph import Value
from ...ir.primitives import BROADCAST, CONST
from ...ir.sizes import symbols_in
from ...passes.transforms.autodiff import zeros_like
from ...passes.transforms.vjp_rules import lengths_of_products
from ..control.calls import callee
from ..parameter import Parameter
from ..tensor import Tensor, apply, as_dtype, constant, layout_of, wrap
from ..tracing.functionalizer import Link
from ..tracing.trace import Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .repeats import rewind


class Linearized:
    """Calls the function, in the active trace. Gradients are for the tensors in `args` and for the `weights`."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, places: Sequence[int], weights: Any
    ) -> None:
        trace = active_trace()
        assert trace
        self.trace, trace.keeps_history = trace, True
        self._leaves: dict[Value, tuple[Tensor, ...]] = {}  # the tensors that each argument or weight stands for
        given = list(args)
        for place in places:
            given[place] = map_leaves(self._own_argument, given[place])
        self.args = {place: map_leaves(self._value, given[place]) for place in places}
        with trace.subtrace(keeps_links=True):
            updated = rewind(function, args)
            # Each weight gets a value of its own too, so that what was computed from it before stays out of this.
            for weight in (own := dict.fromkeys(leaves(weights))):
                if id(weight) in trace.inputs or trace._current(weight) is not weight or trace.has_made(weight):
                    trace.set_value(weight, self._own_value(weight))
                own[weight] = value = trace.value_of(weight)
                self._leaves[value] = (weight,)
            self.weights = map_leaves(own.__getitem__, weights)
            trace.differentiating += 1
            try:
                with trace.subtrace(keeps_links=True) as inner:
                    result = callee(function)(*given, **kwargs)
                    self.result = map_leaves(lambda leaf: leaf.snapshot() if isinstance(leaf, Tensor) else leaf, result)
            finally:
                trace.differentiating -= 1
        for base, holder in inner.all_writes.values():
            if id(base) not in updated:
                trace.set_value(base, holder)
        if trace.differentiating >= 2 and trace.symbols.in_use:
            trace.symbols.fix(symbols_in(lengths_of_products(inner.nodes())))
        self.outputs = map_leaves(self._value, self.result)

    def _own_value(self, tensor: Tensor) -> Tensor:
        return wrap(self.trace.graph.alias(self.trace.value_of(tensor)))

    def _own_argument(self, leaf: Any) -> Any:
        """It is still the caller's tensor to a write."""
        if not isinstance(leaf, Tensor):
            return leaf
        own = self._own_value(leaf)
        self._leaves[self.trace.value_of(own)] = leaf, own
        if not isinstance(leaf, Number):
            own._strides = None if (layout := layout_of(leaf)).is_contiguous else layout.strides
            self.trace.link(own, Link(leaf, True))
        return own

    def _value(self, leaf: Any) -> Value | None:
        return self.trace.value_of(leaf) if isinstance(leaf, Tensor) else None

    def pull_back(self, outputs: Any, gradients: Any = None) -> tuple[dict[int, Any], Any]:
        """For some of `self.outputs`, with ones as their gradients by default. What is no tensor gets ()."""
        values = leaves(outputs)
        given = [None] * len(values) if gradients is None else leaves(gradients)
        if len(given) != len(values):
            raise ArgumentTypeError(f"needs a gradient for each of {len(values)} results, but got {len(given)}.")
        seeds = [
            (value, _ones_like(self.trace, value) if gradients is None else fitted(self.trace, each, value))
            for value, each in zip(values, given, strict=True)
            if value
        ]
        wanted = list(dict.fromkeys(filter(None, leaves([self.args, self.weights]))))
        trace, trained = self.trace, [value for value in wanted if not self._is_frozen(value)]
        pulled = trace.pull_back(seeds, trained)
        found = {value: self._hooked(value, each) for value, each in zip(trained, pulled, strict=True)}
        found |= {value: zeros_like(trace.graph, value) for value in wanted if value not in found}
        return map_leaves(lambda value: wrap(found[value]) if value else (), (self.args, self.weights))

    def _is_frozen(self, value: Value) -> bool:
        tensors = self._leaves.get(value)
        return bool(tensors) and isinstance(tensors[0], Parameter) and not tensors[0].requires_grad

    def _hooked(self, value: Value, gradient: Value) -> Value:
        for tensor in self._leaves.get(value, ()):
            if not isinstance(tensor, Parameter) and not self.trace.has_made(tensor):  # a Parameter is guarded whole
                self.trace.guard_builder.keep_own(tensor, "_hooks")
            for hook in tensor._hooks:
                gradient = hook(gradient)
        return gradient


def _ones_like(trace: Trace, value: Value) -> Value:
    one = trace.graph.add(CONST, like=value.node.origin, value=np.ones((), value.dtype))
    return trace.graph.add(BROADCAST, one, like=value.node.origin, shape=value.shape) if value.shape else one


def fitted(trace: Trace, gradient: Any, value: Value) -> Value:
    if not isinstance(gradient, Tensor | int | float):
        raise ArgumentTypeError(f"needs Tensors as gradients, but got {type(gradient).__name__}.")
    tensor = as_dtype(gradient, value.dtype) if isinstance(gradient, Tensor) else constant(gradient, value.dtype)
    if tensor.ir_type.shape == value.shape:
        return trace.value_of(tensor)
    if tensor.ir_type.size == 1:
        return trace.value_of(tensor.reshape(()).broadcast_to(value.shape))
    pairs = zip(tensor.ir_type.shape, value.shape, strict=False)
    if tensor.ndim != value.type.rank or not all(assume(given, "==", size) for given, size in pairs):
        raise ShapeError(f"got the gradient {tensor.ir_type} for {value.type}.")
    return trace.value_of(apply(BROADCAST, tensor, shape=value.shape))  # which requires run-time sizes to be equal


def as_weights(weights: Any) -> Any:
    """None, one Parameter, or a tuple of them."""
    chosen = weights if weights is None or isinstance(weights, Parameter) else tuple(weights)
    if others := [each for each in leaves(() if chosen is None else chosen) if not isinstance(each, Parameter)]:
        raise ArgumentTypeError(f"needs Parameters as its weights, but got a {type(others[0]).__name__}.")
    return chosen
