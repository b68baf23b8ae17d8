"""The LSTM operator, whose weights are one flat tensor. Its steps are unrolled."""

import itertools

from ....ir.errors import ShapeError
from ....ir.types import FLOATS
from ...tensor import Tensor
from ..arguments import need_shape, only_default
from ..arithmetic import tanh
from ..calling import Matching, Positive
from ..linalg.products import dense
from ..operator import Random, Sample, operator
from ..random.distributions import dropout as dropped
from ..shape.creation import zeros
from ..shape.shapes import concat, reshape, stack
from ..shape.slices import split, split_evenly, unstack
from .activations import sigmoid
from .unrolling import in_turn, stored

Weights = tuple[Tensor, Tensor, Tensor | None]  # for the input, for the state, and the bias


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
    return [(found[*cell, "input"], found[*cell, "state"], bias) for cell, bias in zip(cells, sums, strict=True)]


def _run(x: Tensor, h: Tensor, c: Tensor, weights: Weights, way: int) -> tuple[Tensor, Tensor, Tensor]:
    outputs = []
    for _, from_input in in_turn(dense(x, weights[0], weights[2]), way):
        admit, forget, new, emit = split_evenly(from_input + dense(h, weights[1]), axis=1, output_num=4)
        c = stored(sigmoid(forget) * c + sigmoid(admit) * tanh(new))
        outputs.append(h := stored(sigmoid(emit) * tanh(c)))
    return stack(outputs[::way]), h, c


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
    ways = (1, -1) if bidirectional else (1,)
    need_shape(input, (None, None, input_size), "an input")
    for state in (h, c):
        need_shape(state, (num_layers * len(ways), input.shape[1], hidden_size), "states")
    widths = [input_size] + [len(ways) * hidden_size] * (num_layers - 1)
    cells, runs = zip(unstack(h), unstack(c), _unpacked(w, widths, hidden_size, len(ways), has_bias), strict=True), []
    for layer in range(num_layers):
        input = dropped(input, dropout, training=layer > 0)
        runs += [_run(input, *next(cells), way) for way in ways]
        input = concat([run[0] for run in runs[-len(ways) :]], axis=2)
    last_h, last_c = (stack([run[part] for run in runs]) for part in (1, 2))
    return input, last_h, last_c, zeros((1, 1), input.dtype), zeros((1, 1), input.dtype)
