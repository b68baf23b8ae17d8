"""Sorts rows of any length on a GPU: blocks sort runs in their shared memory, and a few kernels merge those.

The steps follow from the type of a row alone, so the host never waits for a result to decide on the next.
"""

from ...ir.builder import Term
from ...ir.primitives import ARGSORT, COPY
from ...ir.primitives.reduction import LONGEST_SORT
from ...ir.sizes import Size, at_most
from ...ir.types import extremes
from .sort_keys import taken

RUN = 4096  # keys of 64 bits and their positions, which fill the 48 KB that a block has
MOST_SELECTED = RUN // 4
MOST_WAYS = 16  # runs in one merge. Each key searches all of the others


def first_by_blocks(keys: Term, count: int) -> Term:
    """A GPU's `First`. Of a long row, a few are selected from each run, and then from those."""
    rows, length = keys.shape
    if isinstance(count, Size) or count > MOST_SELECTED or count == length:
        return _order(keys).along(1, 0, count)
    if at_most(length, RUN):
        return keys.apply(ARGSORT, axis=1, count=count)
    runs = -(-length // RUN)
    # The sort is stable, so padding stays behind every key, in this round and in the next.
    padded = keys.pad_along(1, (0, -length % RUN), extremes(keys.dtype)[1]).reshape((rows, runs, RUN))
    chosen = padded.apply(ARGSORT, axis=2, count=count)
    chosen = (chosen + chosen.positions(1) * RUN).reshape((rows, runs * count))
    candidates = taken(padded.reshape((rows, runs * RUN)), chosen)
    return taken(
        chosen,
        _order(candidates).along(1, 0, count) if isinstance(length, Size) else first_by_blocks(candidates, count),
    )


def _order(keys: Term) -> Term:
    length = keys.shape[1]
    if at_most(length, RUN):
        return keys.apply(ARGSORT, axis=1)
    runs = -(-(LONGEST_SORT if isinstance(length, Size) else length) // RUN)
    levels = next(n for n in range(1, 32) if MOST_WAYS**n >= runs)
    ways = next(n for n in range(2, MOST_WAYS + 1) if n**levels >= runs)
    order = keys.apply(ARGSORT, axis=1, segment=RUN)
    for level in range(levels):
        run, in_runs = RUN * ways**level, taken(keys, order).apply(COPY)
        order = taken(order, in_runs.apply(ARGSORT, axis=1, segment=run * ways, merges=run))
    return order
