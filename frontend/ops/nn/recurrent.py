"""Recurrent networks: their steps, the loop over a sequence, and the LSTM operator, whose weights are one tensor."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir.errors import ShapeError
from ....ir.primitives import COPY
from ....ir.types import FLOATS
from ...tensor import Tensor, apply, composite, constant
from ..arguments import need_shape, only_default, require
from ..arithmetic import select, tanh
from ..calling import Matching, Positive
from ..linalg.products import dense
from ..loops import scan
from ..operator import Operator, Random, Sample, operator
from ..random.distributions import dropout as dropped
from ..shape.creation import positions, zeros
from ..shape.shapes import concat, reshape, stack
from ..shape.slices import split, split_evenly, unstack
from .activations import relu

State = Sequence[Tensor]  # the hidden values, and for an LSTM the cell's too


class Weights(NamedTuple):
    """Of one layer in one direction."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None


def _gate(half_tanh: Tensor) -> Tensor:
    """`sigmoid(x)`, given `tanh(x / 2)`, from which its gradient follows too."""
    return half_tanh * 0.5 + 0.5


def _gru_step(x: Tensor, h: Tensor, state: State) -> State:
    """Each step gets the projections of its input and of the hidden values."""
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (split_evenly(y, axis=1, output_num=3) for y in (x, h))
    reset, update = _gate(tanh((x_reset + h_reset) * 0.5)), _gate(tanh((x_update + h_update) * 0.5))
    new = tanh(x_new + reset * h_new)
    return (new + update * (state[0] - new),)


def _lstm_step(x: Tensor, h: Tensor, state: State) -> State:
    """One `tanh` serves all four gates, so that a gradient needs only its result."""
    h = apply(COPY, h)  # as the product's epilogue, the rest would go down the columns of rows that no cache holds
    scales = constant(np.repeat([0.5, 0.5, 1, 0.5], state[0].shape[1]), x.ir_type.dtype)
    input, forget, new, output = split_evenly(tanh((x + h) * scales), axis=1, output_num=4)
    cell = _gate(forget) * state[1] + _gate(input) * new
    return _gate(output) * tanh(cell), cell


_STEPS: dict[str, Callable[[Tensor, Tensor, State], State]] = {
    "tanh": lambda x, h, state: (tanh(x + h),),
    "relu": lambda x, h, state: (relu(x + h),),
    "gru": _gru_step,
    "lstm": _lstm_step,
}


def _one_step(x: Tensor, state: Any, weights: Any, *, kind: str) -> State:
    w_ih, w_hh, b_ih, b_hh = weights
    return _STEPS[kind](dense(x, w_ih, b_ih), dense(state[0], w_hh, b_hh), state)


def through_time(
    advance: Callable[[Tensor, State], State], x: Tensor, state: Any, lengths: Any, reverse: bool
) -> tuple[Tensor, State]:
    """Beyond a sequence's length, its state stands still and its outputs are 0."""
    masks = [] if lengths is None else [lengths[:, None] > positions(x.shape[0], 0, 3)]

    def step(state: State, rows: Sequence[Tensor]) -> tuple[State, Tensor]:
        new = advance(rows[0], state)
        if masks:
            new = tuple(select(rows[1], *pair) for pair in zip(new, state, strict=True))
        return new, new[0]

    state, y = scan(step, tuple(state), [x, *masks], x.shape[0], reverse)
    return select(masks[0], y, 0) if masks else y, state


def one_pass(x: Tensor, state: Any, weights: Any, lengths: Any, *, kind: str, reverse: bool) -> tuple[Tensor, State]:
    """One layer in one direction."""
    w_ih, w_hh, b_ih, b_hh = weights
    if kind != "gru" and b_hh is not None:  # a GRU's reset gate comes between the two
        b_ih, b_hh = b_ih + b_hh, None

    def advance(row: Tensor, state: State) -> State:
        return _STEPS[kind](row, dense(state[0], w_hh, b_hh), state)

    y, ends = through_time(advance, dense(x, w_ih, b_ih), state, lengths, reverse)
    y, *ends = composite("recurrent", (y, *ends), x, *weights, lengths, *state, kind=kind, reverse=reverse)
    return y, tuple(ends)


one_step = Operator("RNNCell", _one_step, dtypes=FLOATS, wide=True)
_PASSES = {name: Operator(name, one_pass, dtypes=FLOATS, wide=True) for name in ("RNN", "GRU", "LSTM")}


def through_layers(
    kind: str, x: Tensor, starts: State, weights: Sequence[Weights], ways: int, dropout: float, lengths: Tensor | None
) -> tuple[Tensor, State]:
    """The last layer's outputs and every last state. `starts` and `weights` go by layers, and in each by directions."""
    run, ends = _PASSES[{"gru": "GRU", "lstm": "LSTM"}.get(kind, "RNN")], list[State]()
    for first in range(0, len(weights), ways):
        x, outputs = dropped(x, dropout) if first and dropout else x, []
        for number in range(first, first + ways):
            start = tuple(each[number] for each in starts)
            y, end = run(x, start, tuple(weights[number]), lengths, kind=kind, reverse=number > first)
            outputs.append(y)
            ends.append(end)
        x = concat(outputs, axis=2) if ways > 1 else outputs[0]
    return x, tuple(stack(each) for each in zip(*ends, strict=True))


def _unpacked(w: Tensor, widths: list[int], hidden: int, directions: int, has_bias: bool) -> list[Weights]:
    """For each direction of each layer. All matrices come first, and the size tells which of two layouts they have.

    With two biases, each direction has its matrix for the input and then that for the state. With one or none,
    a layer has the input's matrices of both directions, and then the state's.
    """
    gates, count = 4 * hidden, len(widths) * directions
    matrices = sum(directions * gates * (width + hidden) for width in widths)
    allowed = [matrices + n * count * gates for n in ((1, 2) if has_bias else (0,))]
    if w.size not in allowed:
        raise ShapeError(f"needs {' or '.join(map(str, allowed))} weights, but got {w.ir_type}.")
    biases = (w.size - matrices) // (count * gates)
    order = list(itertools.product(range(len(widths)), range(directions), ("input", "state")))
    order = sorted(order, key=lambda key: (key[0], key[2])) if biases < 2 else order
    sizes = [gates * (widths[layer] if role == "input" else hidden) for layer, _, role in order]
    *parts, rest = split(reshape(w, -1), [*sizes, w.size - matrices])
    found = {key: reshape(part, (gates, -1)) for key, part in zip(order, parts, strict=True)}
    sums = unstack(reshape(rest, (count, biases, gates)).sum(1)) if has_bias else [None] * count
    cells = itertools.product(range(len(widths)), range(directions))
    return [
        Weights(found[*cell, "input"], found[*cell, "state"], bias, None)
        for cell, bias in zip(cells, sums, strict=True)
    ]


STATE, SIZES = Random(1, 2, 3, low=-1, high=1), {"input_size": 2, "hidden_size": 3, "num_layers": 1}


@operator(
    "LSTM",
    Sample(Random(2, 2, 2), STATE, STATE, Random(84, low=-1, high=1), **SIZES, has_bias=True, bidirectional=False),
    dtypes=FLOATS,
    wide=True,
)
def lstm(
    input: Tensor,
    h: Matching,
    c: Matching,
    w: Matching,
    *,
    input_size: Positive,
    hidden_size: Positive,
    num_layers: Positive,
    has_bias: bool,
    bidirectional: bool,
    dropout: float = 0.0,
    proj_size: int = 0,
) -> tuple[Tensor, ...]:
    """Returns the outputs, the last h and c, and two zeros where other implementations keep their scratch space."""
    only_default(proj_size=(proj_size, 0))
    ways = 2 if bidirectional else 1
    need_shape(input, (None, None, input_size), "an input")
    for state in (h, c):
        need_shape(state, (num_layers * ways, input.shape[1], hidden_size), "states")
    weights = _unpacked(w, [input_size] + [ways * hidden_size] * (num_layers - 1), hidden_size, ways, has_bias)
    require(0 <= dropout <= 1, f"a dropout from 0 to 1, but got {dropout}")
    y, (last_h, last_c) = through_layers("lstm", input, (h, c), weights, ways, dropout, None)
    return y, last_h, last_c, zeros((1, 1), input.dtype), zeros((1, 1), input.dtype)
