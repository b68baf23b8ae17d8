"""Traces a function so that gradients can be pulled back through it."""

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.conditions import assume
from ...ir.errors import ArgumentTypeError, ShapeError
from ...ir.graph import Value
from ...ir.primitives import BROADCAST, WITH_GRADIENT
from ...passes.transforms.autodiff import pull_back
from ..control.calls import callee
from ..parameter import Parameter
from ..tensor import Tensor, apply, as_dtype, constant, layout_of, wrap
from ..tracing.functionalizer import Link
from ..tracing.trace import Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves


class Linearized:
    """Calls the function, in the active trace. Gradients are for the tensors in `args` and for the `weights`."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, places: Sequence[int], weights: Any
    ) -> None:
        trace = active_trace()
        assert trace
        self.trace, trace.keeps_history = trace, True
        given = list(args)
        for place in places:
            given[place] = map_leaves(self._own_argument, given[place])
        self.args = {place: map_leaves(self._value, given[place]) for place in places}
        with trace.subtrace(keeps_links=True):
            # Each weight gets a value of its own too, so that what was computed from it before stays out of this.
            for weight in dict.fromkeys(leaves(weights)):
                trace.set_value(weight, self._own_value(weight))
            self.weights = map_leaves(self._value, weights)
            trace.differentiating += 1
            try:
                with trace.subtrace(keeps_links=True) as inner:
                    result = callee(function)(*given, **kwargs)
                    self.result = map_leaves(lambda leaf: leaf.snapshot() if isinstance(leaf, Tensor) else leaf, result)
            finally:
                trace.differentiating -= 1
        for base, holder in inner.all_writes.values():
            trace.set_value(base, holder)
        self.outputs = map_leaves(self._value, self.result)

    def _own_value(self, tensor: Tensor) -> Tensor:
        return wrap(self.trace.graph.alias(self.trace.value_of(tensor)))

    def _own_argument(self, leaf: Any) -> Any:
        """It is still the caller's tensor to a write."""
        if not isinstance(leaf, Tensor):
            return leaf
        own = self._own_value(leaf)
        if not isinstance(leaf, Number):
            own._strides = None if (layout := layout_of(leaf)).is_contiguous else layout.strides
            self.trace.link(own, Link(leaf, True))
        return own

    def _value(self, leaf: Any) -> Value | None:
        return self.trace.value_of(leaf) if isinstance(leaf, Tensor) else None

    def pull_back(self, outputs: Any, gradients: Any = None) -> tuple[dict[int, Any], Any]:
        """For some of `self.outputs`, with ones as their gradients by default. What is no tensor gets ()."""
        values = leaves(outputs)
        given = [1] * len(values) if gradients is None else leaves(gradients)
        if len(given) != len(values):
            raise ArgumentTypeError(f"needs a gradient for each of {len(values)} results, but got {len(given)}.")
        seeds = [(value, fitted(self.trace, each, value)) for value, each in zip(values, given, strict=True) if value]
        wanted = list(dict.fromkeys(filter(None, leaves([self.args, self.weights]))))
        found = dict(zip(wanted, pull_back(self.trace.graph, seeds, wanted, self.trace.custom_vjps), strict=True))
        return map_leaves(lambda value: wrap(found[value]) if value else (), (self.args, self.weights))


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


def with_bprop(trace: Trace, bprop: Callable[..., Any], args: Sequence[Any], result: Any) -> Any:
    """A Cell's result, whose gradient is `bprop(*args, result, its gradient)`. That of Parameters inside is lost."""

    def with_values(tree: Any, values: Sequence[Value]) -> Any:
        given = map(wrap, values)
        return map_leaves(lambda leaf: next(given) if leaf is Tensor else leaf, tree)

    def rule(sources: Sequence[Value], results: Sequence[Value], gradients: Sequence[Value]) -> list[Value | None]:
        found = callee(bprop)(
            *with_values(inputs, sources), with_values(outputs, results), with_values(outputs, gradients)
        )
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) != len(inputs):
            name = getattr(bprop, "__qualname__", "bprop")
            raise ArgumentTypeError(
                f"needs a gradient from {name} for each of {len(inputs)} arguments, but got {len(found)}."
            )
        pairs = [
            (leaf, each)
            for arg, tree in zip(inputs, found, strict=True)
            for leaf, each in zip(leaves(arg), leaves(tree), strict=False)
        ]
        given = [each for leaf, each in pairs if leaf is Tensor]
        return [
            None if each is None else fitted(trace, each, value) for each, value in zip(given, sources, strict=True)
        ]

    inputs, outputs = map_leaves(lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf, (tuple(args), result))
    results, sources = (
        [trace.value_of(leaf) for leaf in leaves(tree) if isinstance(leaf, Tensor)] for tree in (result, tuple(args))
    )
    trace.custom_vjps[number := len(trace.custom_vjps) + 1] = rule
    return with_values(outputs, trace.record_all(WITH_GRADIENT, (*results, *sources), count=len(results), rule=number))


class InsertGradientOf:
    """Passes a value on. Its gradient goes through `f`, which may return None to leave it as it is."""

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self.f = f

    def __call__(self, x: Any) -> Any:
        if not (trace := active_trace()) or not trace.differentiating:
            return x
        return with_bprop(trace, lambda x, result, gradient: (self._changed(gradient),), [x], x)

    def _changed(self, gradient: Any) -> Any:
        return gradient if (new := callee(self.f)(gradient)) is None else new


class HookBackward(InsertGradientOf):
    """The same, with the gradient in a tuple. `cell_id` has no effect."""

    def __init__(self, hook_fn: Callable[[Any], Any], cell_id: str = "") -> None:
        super().__init__(hook_fn)

    def _changed(self, gradient: Any) -> Any:
        return leaves(super()._changed((gradient,)))[0]


def as_weights(weights: Any) -> Any:
    """None, one Parameter, or a tuple of them."""
    chosen = weights if weights is None or isinstance(weights, Parameter) else tuple(weights)
    if others := [each for each in leaves(() if chosen is None else chosen) if not isinstance(each, Parameter)]:
        raise ArgumentTypeError(f"needs Parameters as its weights, but got a {type(others[0]).__name__}.")
    return chosen
