"""Connectionist temporal classification. The recursion over time is a loop, and differentiated like any graph."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ....ir import primitives as prims
from ....ir.types import F32, FLOATS, I32, I64
from ...tensor import Tensor, apply, as_dtype, constant, without_gradient
from ...tracing.symbolic_sizes import smaller
from ..arguments import as_ints, need_rank, need_shape, one_of, require
from ..arithmetic import equal, exp, log, maximum, not_equal, select
from ..index.gathers import checked, from_rows
from ..index.selecting import true_positions
from ..loops import scan
from ..operator import Random, Sample, operator
from ..pullbacks import pulled_back
from ..reduce.cumulative import shifted
from ..shape.creation import ones_like, positions, zeros
from ..shape.shapes import reshape, stack, swapaxes
from ..shape.slices import padded
from .activations import log_softmax
from .losses import REDUCTIONS, reduced

NEVER = -1e30  # stands for log(0), whose sums would have a gradient of NaN
# float32 keeps finite differences away from the table, which holds -inf.
LABELS = Sample(Random(2, 2, 5, dtype=F32), Random(2, 1, dtype=I32, low=1), (2, 1), (1, 1))


def _log_of_sum(*logs: Tensor) -> Tensor:
    largest = without_gradient(functools.reduce(maximum, logs))
    return largest + log(sum(exp(each - largest) for each in logs))


def _paths(logs: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, blank: int, merges: bool) -> tuple[Any, Any]:
    """The loss of each sequence, and for each time the log chance of being in each state.

    The states are the labels, with a blank around each. With `merges`, a run of one label counts once.
    """
    (times, batch, classes), states = logs.shape, positions(2 * labels.shape[1] + 1, 1, 2)
    is_label, is_used = equal(states & 1, 1), states <= 2 * lengths[:, None]
    listed = apply(prims.GATHER, padded(labels, ((0, 0), (0, 1))), states[0] // 2, axis=1)
    symbols = checked(select(is_label & is_used, as_dtype(listed, I64), blank), classes, from_end=False)
    skips = is_label & (symbols != shifted(symbols, 1, 2, -1)) if merges else is_label
    places = symbols + positions(batch, 0, 2) * classes
    emitted = maximum(apply(prims.GATHER, reshape(logs, (times, batch * classes)), places, axis=1), NEVER)

    def step(alpha: Tensor, rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        emission, is_running = rows
        stays = alpha if merges else select(is_label, NEVER, alpha)
        arrived = _log_of_sum(stays, shifted(alpha, 1, 1, NEVER), select(skips, shifted(alpha, 1, 2, NEVER), NEVER))
        alpha = select(is_running, select(is_used, maximum(arrived + emission, NEVER), NEVER), alpha)
        return alpha, alpha

    start = select(equal(states, 0), zeros(symbols.shape, logs.dtype), NEVER)
    alpha, history = scan(step, start, [emitted, positions(times, 0, 3) < steps[:, None]], times)
    total = _log_of_sum(from_rows(alpha, 2 * lengths), from_rows(shifted(alpha, 1, 1, NEVER), 2 * lengths))
    table = swapaxes(history, 0, 1)
    is_reached = (table > NEVER / 2) & (positions(times, 1, 3) < steps[:, None, None])
    return select(total <= NEVER / 2, math.inf, -total), select(is_reached, table, -math.inf)


def _lengths(given: Any, batch: int, longest: int) -> Tensor:
    lengths = given if isinstance(given, Tensor) else constant(as_ints(given, "lengths"), I64)
    need_shape(lengths, (batch,), "lengths")
    return checked(lengths, longest + 1, from_end=False)


def _in_rows(labels: Tensor, lengths: Tensor, width: int) -> Tensor:
    """From the labels of all sequences, one after another."""
    starts = apply(prims.SCAN, lengths, op="add", axis=0) - lengths
    return apply(prims.GATHER, labels, (starts[:, None] + positions(width, 1, 2)).minimum(labels.size - 1), axis=0)


@operator("CTCLossV2", LABELS, dtypes=FLOATS, wide=True)
def ctc_loss_v2(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    *,
    blank: int = 0,
    reduction: str = "none",
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the loss, and the table of the forward recursion."""
    need_rank(log_probs, 3)
    need_rank(targets, 1, 2)
    times, batch, classes = log_probs.shape
    require(0 <= blank < classes, f"a blank among the {classes} classes, but got {blank}")
    steps, lengths = _lengths(input_lengths, batch, times), _lengths(target_lengths, batch, targets.shape[-1])
    labels = targets if targets.ndim == 2 else _in_rows(targets, lengths, targets.size)
    need_shape(labels, (batch, None), "targets")
    losses, table = _paths(log_probs, labels, steps, lengths, blank, merges=True)
    losses = select(losses.isinf(), 0, losses) if zero_infinity else losses
    is_mean = one_of(reduction, REDUCTIONS, "reduction") == "mean"
    return reduced(losses / maximum(lengths, 1) if is_mean else losses, reduction), table


@operator("ctc_loss", LABELS, dtypes=FLOATS)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    return ctc_loss_v2(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)


@operator(
    "CTCLoss",
    Sample(Random(2, 1, 3), Random(1, 2, dtype=I64, low=0, high=1), Random(1, dtype=I32, low=0, high=2), (2,)),
    dtypes=FLOATS,
    wide=True,
)
def sparse_ctc_loss(
    x: Tensor,
    labels_indices: Tensor,
    labels_values: Tensor,
    sequence_length: Any,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Tensor, Tensor]:
    """The losses for logits whose last class is the blank, and their gradient. The labels come in order."""
    need_rank(x, 3)
    need_shape(labels_indices, (labels_values.size, 2), "labels_indices")
    (times, batch, classes), labels = x.shape, labels_values
    owners, counts = checked(labels_indices[:, 0], batch, from_end=False), as_dtype(ones_like(labels), I64)
    if preprocess_collapse_repeated:
        keys = (owners * classes + labels)[None]
        counts = as_dtype(not_equal(keys, shifted(keys, 1, 1, -1)), I64)[0]
        places = apply(prims.SCAN, counts, op="add", axis=0) - 1
        labels = apply(prims.SCATTER, labels, places, labels, depth=1, op="set")
    lengths = apply(prims.SCATTER, zeros(batch, counts.dtype), owners, counts, depth=1, op="add")
    width, steps = (
        smaller(labels.size, times + 1),
        _lengths(sequence_length, batch, times),
    )  # longer ones are as hopeless
    rows = _in_rows(labels, lengths, width)

    def losses(logits: Tensor) -> Tensor:
        result = _paths(log_softmax(logits), rows, steps, lengths.minimum(width), classes - 1, ctc_merge_repeated)[0]
        return select(lengths > steps, 0, result) if ignore_longer_outputs_than_inputs else result

    return losses(x), pulled_back(losses, 1, x)[0]


@operator("CTCGreedyDecoder ctc_greedy_decoder", Sample(Random(4, 2, 3), (4, 3)), dtypes=FLOATS)
def ctc_greedy_decoder(inputs: Tensor, sequence_length: Any, *, merge_repeated: bool = True) -> tuple[Tensor, ...]:
    """The best class of each step, without the blank, which is the last.

    Returns the indices, the values and the shape of a sparse matrix of those, and minus the sum of the best scores.
    """
    need_rank(inputs, 3)
    (times, batch, classes), scores = inputs.shape, swapaxes(inputs, 0, 1)
    is_running = positions(times, 1, 2) < _lengths(sequence_length, batch, times)[:, None]
    best = scores.argmax(2)
    is_label = is_running & (best < classes - 1)
    is_label = is_label & not_equal(best, shifted(best, 1, 1, -1)) if merge_repeated else is_label
    counts, found = apply(prims.SCAN, as_dtype(is_label, I64), op="add", axis=1), true_positions(is_label)
    places, labels = (apply(prims.GATHER, reshape(each, -1), found, axis=0) for each in (counts - 1, best))
    shape = stack([constant(batch, I64), counts.amax()])
    cost = -select(is_running, scores.amax(2), 0).sum(1, None, True)
    return stack([found // times, places], axis=1), labels, shape, cost
