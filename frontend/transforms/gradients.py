"""`grad` and its relatives."""

from collections.abc import Callable
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...passes.transforms.autodiff import pull_back, zeros_like
from ..jit.graph_breaks import run_once
from ..ops.arguments import as_ints
from ..origins import blaming
from ..tensor import Tensor, wrap
from ..tracing.trace import active_trace
from ..trees import leaves, map_leaves
from .linearizing import Linearized, as_weights, fitted
from .transformed import Transformed


def _main_outputs(linearized: Linearized, has_aux: bool) -> Any:
    if has_aux and not (isinstance(linearized.result, tuple | list) and len(linearized.result) > 1):
        raise ArgumentError("needs a function with two results or more, since has_aux is True.")
    return linearized.outputs[0] if has_aux else linearized.outputs


class _Gradient(Transformed):
    """Returns the function's result, the gradients for the arguments by their places, and those for the weights."""

    def __init__(self, name: str, function: Any, weights: Any, has_sens: bool, has_aux: bool = False) -> None:
        with blaming(name):
            super().__init__(function)
            self.weights = as_weights(weights)
        self.name, self.has_sens, self.has_aux = name, has_sens, has_aux

    def differentiate(self, places: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, dict[int, Any], Any]:
        sens = None
        if self.has_sens:
            args, sens = (args, kwargs.pop("sens")) if "sens" in kwargs else (args[:-1], args[-1])
        with blaming(self.name):
            chosen = places(args)
        linearized = Linearized(self.function, args, kwargs, chosen, () if self.weights is None else self.weights)
        with blaming(self.name):
            return linearized.result, *linearized.pull_back(_main_outputs(linearized, self.has_aux), sens)


class _Grad(_Gradient):
    def __init__(self, name: str, fn: Any, position: Any, weights: Any, has_aux: bool, ids: bool, sens: bool) -> None:
        super().__init__(name, fn, weights, sens, has_aux)
        with blaming(name):
            if position is None and weights is None:
                raise ArgumentError("needs a grad_position, weights or both.")
            self.places, self.ids = () if position is None else as_ints(position, "grad_position"), ids

    def _checked_places(self, args: Any) -> Any:
        if any(not 0 <= place < len(args) for place in self.places):
            raise ArgumentError(f"got the grad_position {self.places}, and {len(args)} arguments.")
        return self.places

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        result, by_place, of_weights = self.differentiate(self._checked_places, args, kwargs)
        of_args = tuple((place, by_place[place]) if self.ids else by_place[place] for place in self.places)
        if self.ids and self.weights is not None:
            names = iter(weight.name for weight in leaves(self.weights))
            of_weights = map_leaves(lambda gradient: (next(names), gradient), of_weights)
        parts = [of_args[0] if len(of_args) == 1 else of_args] if of_args else []
        if self.weights is not None:
            parts.append(of_weights)
        gradients = parts[0] if len(parts) == 1 else tuple(parts)
        if self.name == "value_and_grad":
            return result, gradients
        return (gradients, tuple(result[1:])) if self.has_aux else gradients


def grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """A function for the gradient of the sum of all results; with `has_aux`, of the first, beside the others."""
    return _Grad("grad", fn, grad_position, weights, has_aux, return_ids, sens_param)


def value_and_grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    return _Grad("value_and_grad", fn, grad_position, weights, has_aux, return_ids, sens_param)


class GradOperation:
    """For the first argument, for all that are Tensors, for a list of Parameters, or for both of those."""

    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        if not all(isinstance(each, bool) for each in (get_all, get_by_list, sens_param)):
            with blaming("GradOperation"):
                raise ArgumentTypeError(
                    f"needs True or False for each option, but got {get_all, get_by_list, sens_param}."
                )
        self.get_all, self.get_by_list, self.sens_param = get_all, get_by_list, sens_param

    def __call__(self, fn: Any, weights: Any = None) -> Callable[..., Any]:
        return _Operation(self, fn, (() if weights is None else weights) if self.get_by_list else None)


class _Operation(_Gradient):
    def __init__(self, options: GradOperation, fn: Any, weights: Any) -> None:
        super().__init__("GradOperation", fn, weights, options.sens_param)
        self.get_all = options.get_all

    def _places(self, args: Any) -> list[int]:
        """Without a Tensor among the arguments, containers of Tensors count, as `mutable` ones do in MindSpore."""
        tensors = [place for place, arg in enumerate(args) if isinstance(arg, Tensor)]
        tensors = tensors or [
            place for place, arg in enumerate(args) if any(isinstance(each, Tensor) for each in leaves(arg))
        ]
        return tensors if self.get_all else tensors[:1] if self.weights is None else []

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        _, by_place, of_weights = self.differentiate(self._places, args, kwargs)
        of_args = tuple(by_place.values())
        if self.weights is None:
            return of_args if self.get_all or not of_args else of_args[0]
        return (of_args, of_weights) if self.get_all else of_weights


def vjp(fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False) -> tuple[Any, ...]:
    """The results, and a function from their gradients to the inputs'. With `has_aux`, then the other results."""
    with blaming("vjp"):
        chosen = as_weights(weights)
    held: list[Linearized] = []

    def forward() -> Any:
        held.append(Linearized(fn, inputs, {}, range(len(inputs)), () if chosen is None else chosen))
        held[0].trace.outlives_call = True
        return held[0].result

    def backward(*gradients: Any) -> Any:
        def pull() -> Any:
            with blaming("vjp"):
                by_place, of_weights = held[0].pull_back(outputs, gradients)
            return tuple(by_place.values()) if chosen is None else (tuple(by_place.values()), of_weights)

        return run_once(pull, held[0].trace)

    result = run_once(forward)
    with blaming("vjp"):
        outputs = _main_outputs(held[0], has_aux)
    return (result[0], backward, result[1] if len(result) == 2 else result[1:]) if has_aux else (result, backward)


def jvp(fn: Any, inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The results, and their change along `v`. A gradient is linear in its seed, so this is the gradient of one."""
    args, tangents = (tuple(each) if isinstance(each, tuple | list) else (each,) for each in (inputs, v))

    def push_forward() -> tuple[Any, ...]:
        linearized, trace = Linearized(fn, args, {}, range(len(args)), ()), active_trace()
        assert trace
        with blaming("jvp"):
            outputs, sources = _main_outputs(linearized, has_aux), list(filter(None, leaves(linearized.args)))
            if len(given := leaves(tangents)) != len(sources):
                raise ArgumentError(f"needs a tangent for each of {len(sources)} inputs, but got {len(given)}.")
            seeds = [(value, zeros_like(trace.graph, value)) for value in filter(None, leaves(outputs))]
            pulled = pull_back(trace.graph, seeds, sources, trace.custom_vjps)
            pairs = [(each, fitted(trace, tangent, each)) for each, tangent in zip(pulled, given, strict=True)]
            pushed = map(wrap, pull_back(trace.graph, pairs, [seed for _, seed in seeds], trace.custom_vjps))
        changes, result = map_leaves(lambda value: next(pushed) if value else (), outputs), linearized.result
        return (result[0], changes, result[1] if len(result) == 2 else result[1:]) if has_aux else (result, changes)

    return run_once(push_forward)
