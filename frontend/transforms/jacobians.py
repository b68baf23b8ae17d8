"""What follows from `vjp`, `jvp` and `vmap` together."""

from collections.abc import Callable
from typing import Any

from ...ir.errors import ArgumentError, UnsupportedError
from ..control.calls import callee
from ..ops.arguments import as_ints
from ..ops.shape.diagonals import eye
from ..origins import blaming
from ..tensor import Tensor
from .gradients import jvp, vjp
from .vmap import vmap


def _basis(x: Tensor) -> Tensor:
    return eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)


def _by_rows(function: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return vmap(lambda seed: vjp(function, x)[1](seed)[0])(_basis(y))


def _by_columns(function: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return vmap(lambda tangent: jvp(function, x, tangent)[1], out_axes=-1)(_basis(x))


def _jacobian(name: str, build: Callable[..., Tensor], fn: Any, grad_position: Any, has_aux: bool) -> Any:
    def jacobian(*args: Any) -> Any:
        def of_argument(place: int) -> Tensor:
            def function(x: Tensor) -> Tensor:
                changed = callee(fn)(*args[:place], x, *args[place + 1 :])
                return changed[0] if has_aux else changed

            return build(function, args[place], y).reshape(y.shape + args[place].shape)

        result = callee(fn)(*args)
        with blaming(name):
            if not isinstance(y := result[0] if has_aux else result, Tensor):
                raise UnsupportedError("supports only a function that gives one Tensor.")
            if not all(0 <= place < len(args) for place in as_ints(grad_position, "grad_position")):
                raise ArgumentError(f"got the grad_position {grad_position}, and {len(args)} arguments.")
        first, *others = map(of_argument, as_ints(grad_position, "grad_position"))
        matrices = (first, *others) if others else first
        return (matrices, result[1] if len(result) == 2 else result[1:]) if has_aux else matrices

    return jacobian


def jacrev(fn: Any, grad_position: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A Jacobian has the result's axes and then the argument's. This takes one gradient for each of the results."""
    return _jacobian("jacrev", _by_rows, fn, grad_position, has_aux)


def jacfwd(fn: Any, grad_position: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `jacrev`, with one `jvp` for each of the argument's elements."""
    return _jacobian("jacfwd", _by_columns, fn, grad_position, has_aux)


def linearize(fn: Any, inputs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The results, and a function from the inputs' tangents to theirs."""
    result = callee(fn)(*inputs) if isinstance(inputs, tuple | list) else callee(fn)(inputs)
    return result, lambda tangents: jvp(fn, inputs, tangents)[1]


def get_grad(gradients: Any, identifier: Any) -> Any:
    """From what `grad` gives with `return_ids`, by an argument's position or by a Parameter."""
    wanted, pending = getattr(identifier, "name", identifier), [gradients]
    for each in pending:
        if isinstance(each, tuple) and each and isinstance(each[0], int | str):
            if each[0] == wanted:
                return each[1]
        elif isinstance(each, tuple):
            pending.extend(each)
    with blaming("get_grad"):
        raise ArgumentError(f"found no gradient for {wanted!r}.", "Take the gradients with return_ids=True.")
