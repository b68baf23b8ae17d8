"""The ways in which a program changes a gradient: a Cell's `bprop`, hooks on Tensors, and `_no_grad`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ContextDecorator, ExitStack
from dataclasses import dataclass
from typing import Any, Self
from weakref import ref

from ...ir.errors import ArgumentTypeError
from ...ir.graph import Value
from ...ir.primitives import WITH_GRADIENT
from ...passes.transforms.autodiff import CustomVjp
from ..control.calls import callee
from ..origins import blaming, user_origin
from ..parameter import Parameter
from ..tensor import Tensor, view_of, with_gradient_of, without_gradient, wrap
from ..tracing.functionalizer import Subtrace
from ..tracing.trace import CannotStage, Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from ..views import Detach, View
from .linearizing import fitted

Rule = Callable[[Any, Any, Any], Sequence[Any]]
"""Takes the sources, the result and its gradient. Gives a gradient, or None, for each tensor among the sources."""


def with_rule(trace: Trace, rule: Rule, sources: Any, result: Any) -> Any:
    """Returns the result, whose gradient now goes to the sources, by the rule. Both may be trees."""

    def with_values(tree: Any, values: Sequence[Value]) -> Any:
        given = map(wrap, values)
        return map_leaves(lambda leaf: next(given) if leaf is Tensor else leaf, tree)

    def vjp(operands: Sequence[Value], results: Sequence[Value], gradients: Sequence[Value]) -> list[Value | None]:
        found = rule(with_values(inputs, operands), with_values(outputs, results), with_values(outputs, gradients))
        if len(found) != len(operands):
            raise ArgumentTypeError(f"needs {len(operands)} gradients from a hook or a bprop, but got {len(found)}.")
        pairs = zip(found, operands, strict=True)
        return [None if each is None else fitted(trace, each, value) for each, value in pairs]

    inputs, outputs = map_leaves(lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf, (sources, result))
    values = [trace.value_of(leaf) for leaf in _tensors(result)]
    trace.custom_vjps[number := len(trace.custom_vjps) + 1] = _staged(trace, vjp) if trace.speculating else vjp
    operands = (*values, *map(trace.value_of, _tensors(sources)))
    return with_values(outputs, trace.record_all(WITH_GRADIENT, operands, count=len(values), rule=number))


def _staged(trace: Trace, vjp: CustomVjp) -> CustomVjp:
    """In a branch or a loop, a rule is traced once however often it runs, so it must do nothing but compute."""

    def speculative(*args: Any) -> Sequence[Value | None]:
        trace.speculating.append(object())
        try:
            with trace.subtrace() as inner:
                gradients = vjp(*args)
                if inner.writes():
                    raise CannotStage("it writes to a tensor")
                return gradients
        except CannotStage as obstacle:
            reason = f"a hook or a bprop is in a branch or loop, and {obstacle}"
        finally:
            trace.speculating.pop()
        trace.restart(reason)

    return speculative


def _tensors(tree: Any) -> tuple[Tensor, ...]:
    return tuple(leaf for leaf in leaves(tree) if isinstance(leaf, Tensor))


def through(trace: Trace, change: Callable[[tuple[Tensor, ...]], Sequence[Any]], tree: Any) -> Any:
    """Returns the same values. The gradients of the tree's tensors go through `change`, together."""
    if not _tensors(tree):
        return tree
    return with_rule(trace, lambda _, __, gradients: change(_tensors(gradients)), tree, tree)


def with_bprop_of(trace: Trace, cell: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
    """Returns a Cell's result, whose gradient is `bprop(*args, result, its gradient)`.

    Of its Parameters, only the `internal_params` get one: `bprop` then returns the arguments' and a dict of theirs.
    """
    weights = list(getattr(cell, "internal_params", ()))

    def rule(sources: Any, result: Any, gradient: Any) -> list[Any]:
        given, found, by_weight = sources[0], callee(cell.bprop)(*sources[0], result, gradient), {}
        if isinstance(found, tuple | list) and len(found) == 2 and isinstance(found[1], Mapping) and weights:
            found, by_weight = found[0], {id(weight): each for weight, each in found[1].items()}
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) != len(given):
            name = f"{type(cell).__name__}.bprop"
            raise ArgumentTypeError(
                f"needs a gradient from {name} for each of {len(given)} arguments, but got {len(found)}."
            )
        if by_weight.keys() - set(map(id, weights)):
            raise ArgumentTypeError("got a gradient from bprop for something that is not in internal_params.")
        of_args = [
            each
            for arg, tree in zip(given, found, strict=True)
            for leaf, each in zip(leaves(arg), leaves(tree), strict=False)
            if isinstance(leaf, Tensor)
        ]
        return [*of_args, *(by_weight.get(id(weight)) for weight in weights)]

    return with_rule(trace, rule, (_by_position(cell, args, kwargs), weights), result)


def _by_position(cell: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """`bprop` takes all of `construct`'s arguments, defaults too, unless it has no room for those."""
    bound = inspect.signature(type(cell).construct).bind(cell, *args, **kwargs)
    given = len(bound.arguments)
    bound.apply_defaults()
    complete = (*bound.args[1:], *bound.kwargs.values())
    if given == len(bound.arguments) or kwargs:
        return complete
    try:
        inspect.signature(cell.bprop).bind(*complete, None, None)
    except TypeError:
        return tuple(args)
    return complete


class InsertGradientOf:
    """Passes a value on. Its gradient goes through `f`, which may return None to leave it as it is."""

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self.f = f

    def __call__(self, x: Any) -> Any:
        if not (trace := active_trace()) or not trace.differentiating:
            return x
        return with_rule(trace, lambda _, __, gradient: _tensors(self._changed(gradient)), x, x)

    def _changed(self, gradient: Any) -> Any:
        return gradient if (new := callee(self.f)(gradient)) is None else new


class HookBackward(InsertGradientOf):
    """The same, with the gradient in a tuple. `cell_id` has no effect."""

    def __init__(self, hook_fn: Callable[[Any], Any], cell_id: str = "") -> None:
        super().__init__(hook_fn)

    def _changed(self, gradient: Any) -> Any:
        return leaves(super()._changed((gradient,)))[0]


@dataclass(eq=False)
class TensorHook:
    """A function of a tensor's whole gradient, which may return another. It is also the handle that removes it."""

    function: Callable[[Tensor], Any] | None
    owner: Callable[[], Tensor | None]

    def __call__(self, gradient: Value) -> Value:
        trace = active_trace()
        assert trace
        if self.function is None or (new := callee(self.function)(wrap(gradient))) is None:
            return gradient
        with blaming("register_hook"):
            return fitted(trace, new, gradient)

    def remove(self) -> None:
        self.function = None
        if (tensor := self.owner()) is not None and self in tensor._hooks:
            tensor._hooks = tuple(each for each in tensor._hooks if each is not self)
            if not tensor._hooks:
                del tensor._hooks


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Any]) -> TensorHook:
    if not callable(hook):
        raise ArgumentTypeError(f"A hook must be a function, but got {hook!r}.").at(user_origin())
    handle = TensorHook(hook, ref(tensor))
    if trace := active_trace():
        trace.leave_speculation("it registers a hook")
        if not trace.has_made(tensor):
            trace.needs_python("it registers a hook on a tensor that outlives the call")
        trace.gradient_hooks.setdefault(trace.value_of(tensor), []).append(handle)
    tensor._hooks = (*tensor._hooks, handle)
    return handle


Tensor.register_hook = register_hook  # pyright: ignore[reportAttributeAccessIssue]
Tensor.hooks = lambda tensor: [each.function for each in tensor._hooks]  # pyright: ignore[reportAttributeAccessIssue]


class _no_grad(ContextDecorator):
    """What is computed in this block is a constant to gradients, and a write in it leaves a gradient as it is."""

    def __init__(self) -> None:
        self._open: list[ExitStack] = []

    def _recreate_cm(self) -> Self:
        return type(self)()

    def __enter__(self) -> None:
        self._open.append(stack := ExitStack())
        if (trace := active_trace()) and trace.differentiating:
            inner: list[Subtrace] = []
            stack.callback(lambda: _detach(trace, inner[0]))
            inner.append(stack.enter_context(trace.subtrace(keeps_links=True)))

    def __exit__(self, *_: object) -> None:
        self._open.pop().close()


def _detach(trace: Trace, block: Subtrace) -> None:
    made = [each for each in trace.live.values() if not block.is_outer(each) and not isinstance(each, Number)]
    for base, holder in block.all_writes.values():
        is_old = block.is_outer(base) or isinstance(base, Parameter)
        trace.set_value(base, with_gradient_of(holder, lambda base=base: base) if is_old else without_gradient(holder))
    for tensor in made:
        if type(tensor._data) is View:
            tensor._data = view_of(tensor, Detach())._data
        elif isinstance(tensor._data, Value) and tensor._data.node in trace.graph and id(tensor) not in trace.writes:
            tensor._data = without_gradient(tensor)._data
