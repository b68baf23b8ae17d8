"""RNN, GRU and LSTM. With the usual activations they are cellc's own, with the gates put in its order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .....ir.errors import UnsupportedError
from ....ops.arguments import need_rank, need_shape, require
from ....ops.arithmetic import clamp, select, tanh
from ....ops.index.gathers import checked
from ....ops.linalg.products import dense
from ....ops.nn import activations
from ....ops.nn.recurrent import Weights, one_pass, through_time
from ....ops.shape.creation import zeros
from ....ops.shape.shapes import concat, stack, swapaxes, transpose
from ....ops.shape.slices import split_evenly
from ....tensor import Tensor
from ..table import choice, entry, with_attributes_of
from . import elementwise

Activation = Callable[[Tensor], Tensor]
State = Sequence[Tensor]

# Each with the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: tanh(x * beta) * alpha, ("alpha", "beta")),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "thresholdedrelu": (elementwise.thresholded_relu, ("alpha",)),
    "elu": (elementwise.elu, ("alpha",)),
}
_USUAL = {"tanh": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
_GATES = {"tanh": [0], "gru": [1, 0, 2], "lstm": [0, 2, 3, 1]}  # for each of cellc's, its place in ONNX


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    left, found = {"alpha": list(alphas), "beta": list(betas)}, []
    for name in names:
        function, takes = choice("activations", name, _ACTIVATIONS)
        found.append(partial(function, **{each: left[each].pop(0) for each in takes if left[each]}))
    if left["alpha"] or left["beta"]:
        raise UnsupportedError(f"has more in activation_alpha or activation_beta than {', '.join(names)} take.")
    return found


def _parts(x: Tensor, count: int, axis: int = 1) -> tuple[Tensor, ...]:
    return split_evenly(x, axis=axis, output_num=count)


def _general_step(
    kind: str, weights: Weights, peepholes: Any, functions: list[Activation], clip: Any, variant: int
) -> Callable[[Tensor, State], State]:
    """`variant` is a GRU's linear_before_reset, or an LSTM's input_forget. A step gets its input's projection."""

    def activated(number: int, x: Tensor) -> Tensor:
        return functions[number](x if clip is None else clamp(x, -clip, clip))

    def gru(x: Tensor, state: State) -> State:
        (h,), inputs, matrices = state, _parts(x, 3), _parts(weights.hidden, 3, 0)
        biases = [None] * 3 if weights.hidden_bias is None else _parts(weights.hidden_bias, 3, 0)
        reset, update = (activated(0, inputs[n] + dense(h, matrices[n], biases[n])) for n in (0, 1))
        own = reset * dense(h, matrices[2], biases[2]) if variant else dense(reset * h, matrices[2], biases[2])
        return ((1 - update) * activated(1, inputs[2] + own) + update * h,)

    def lstm(x: Tensor, state: State) -> State:
        input, forget, new, output = _parts(x + dense(state[0], weights.hidden, weights.hidden_bias), 4)
        to_input, to_output, to_forget = (None,) * 3 if peepholes is None else _parts(peepholes, 3, 0)

        def gate(x: Tensor, peephole: Tensor | None, cell: Tensor) -> Tensor:
            return activated(0, x if peephole is None else x + peephole * cell)

        input = gate(input, to_input, state[1])
        cell = (1 - input if variant else gate(forget, to_forget, state[1])) * state[1] + input * activated(1, new)
        return gate(output, to_output, cell) * functions[2](cell), cell

    def simple(x: Tensor, state: State) -> State:
        return (activated(0, x + dense(state[0], weights.hidden, weights.hidden_bias)),)

    return {"gru": gru, "lstm": lstm}.get(kind, simple)


def _recurrence(
    kind: str,
    inputs: Sequence[Any],
    starts: Sequence[Any],
    peepholes: Any,
    variant: int,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    layout: int = 0,
) -> list[Tensor]:
    x, w, r, bias, lengths = inputs
    ways = choice("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    need_rank(x, 3)
    if choice("layout", layout, (0, 1)):
        x, starts = swapaxes(x, 0, 1), [each if each is None else swapaxes(each, 0, 1) for each in starts]
    hidden, gates, usual = hidden_size or r.shape[-1], _GATES[kind], _USUAL[kind]
    state_shape, rows = (len(ways), x.shape[1], hidden), len(gates) * hidden
    shapes = [(w, (len(ways), rows, x.shape[2])), (r, (len(ways), rows, hidden)), (bias, (len(ways), 2 * rows))]
    shapes += [(lengths, x.shape[1:2]), (peepholes, (len(ways), 3 * hidden)), *((each, state_shape) for each in starts)]
    for tensor, shape in shapes:
        if tensor is not None:
            need_shape(tensor, shape, "an input")
    starts = [zeros(state_shape, x.dtype) if each is None else each for each in starts]
    lengths = None if lengths is None else checked(lengths, x.shape[0] + 1, from_end=False)
    names = [each.lower() for each in activations] or usual * len(ways)
    require(len(names) >= len(usual) * len(ways), f"{len(usual)} activations for each direction, but got {names}")
    functions = _activations(names, activation_alpha, activation_beta)

    def reordered(x: Tensor) -> Tensor:
        parts = _parts(x, len(gates), 0)
        return concat([parts[place] for place in gates])

    outputs, ends = [], []
    for way, reverse in enumerate(ways):
        biases = [None, None] if bias is None else map(reordered, _parts(bias[way], 2, 0))
        weights, start = Weights(reordered(w[way]), reordered(r[way]), *biases), tuple(each[way] for each in starts)
        own = slice(way * len(usual), (way + 1) * len(usual))
        if names[own] == usual and clip is None and peepholes is None and bool(variant) == (kind == "gru"):
            y, end = one_pass(x, start, tuple(weights), lengths, kind=kind, reverse=reverse)
        else:
            step = _general_step(
                kind, weights, None if peepholes is None else peepholes[way], functions[own], clip, variant
            )
            y, end = through_time(step, dense(x, weights.input, weights.input_bias), start, lengths, reverse)
        outputs.append(y)
        ends.append(end if lengths is None else [select(lengths[:, None] > 0, each, 0) for each in end])
    y, states = stack(outputs, axis=1), [stack(each) for each in zip(*ends, strict=True)]
    return [transpose(y, (2, 0, 1, 3)), *(swapaxes(each, 0, 1) for each in states)] if layout else [y, *states]


@entry("RNN", wide=True)
@with_attributes_of(_recurrence)
def rnn(x: Tensor, w: Tensor, r: Tensor, bias: Any = None, lengths: Any = None, h: Any = None, **shared: Any) -> Any:
    return _recurrence("tanh", (x, w, r, bias, lengths), [h], None, 0, **shared)


@entry("GRU", wide=True)
@with_attributes_of(_recurrence)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> Any:
    return _recurrence("gru", (x, w, r, bias, lengths), [h], None, linear_before_reset, **shared)


@entry("LSTM", wide=True)
@with_attributes_of(_recurrence)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> Any:
    return _recurrence("lstm", (x, w, r, bias, lengths), [h, c], peepholes, input_forget, **shared)
