"""Which rows of a sparse embedding table a step has used. MindSpore's optimizers learn that from a sparse gradient.

Gradients are dense here, so a table that an optimizer updates carries a mark for each row, which lookups set.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ...parameter import Parameter
from ...tensor import Tensor, as_dtype
from ...tracing.trace import active_trace
from ..arithmetic import not_equal, select
from ..index.scatters import index_fill
from ..shape.creation import zeros_like
from ..state import assign


def declare_sparse(table: Parameter) -> None:
    vars(table)["_marks"] = None


def start_noting(parameters: Iterable[Parameter]) -> None:
    for table in parameters:
        if "_marks" in vars(table):
            # The last mark is for indices that are out of range.
            setattr(table, "_marks", Tensor(np.zeros(len(table) + 1, np.int32)))  # noqa: B010


def _marks(table: Tensor) -> Tensor | None:
    return vars(table).get("_marks")


def note(table: Tensor, indices: Tensor) -> None:
    """Marks the rows, if a gradient is being taken."""
    if (marks := _marks(table)) is not None and (trace := active_trace()) and trace.differentiating:
        rows = select((indices >= 0) & (indices < len(table)), indices, len(table))
        assign(marks, index_fill(marks, 0, rows.reshape(-1), 1))


def forget(parameters: Iterable[Parameter]) -> None:
    for marks in map(_marks, parameters):
        if marks is not None:
            assign(marks, zeros_like(marks))


def _used_rows(table: Parameter, gradient: Tensor) -> Tensor | None:
    """A row with a gradient counts too, since the table may have other readers."""
    if (marks := _marks(table)) is None:
        return None
    return (marks[:-1, None] > 0) | not_equal(gradient, 0).any(1, True)


def looked_up_part(values: Tensor, table: Parameter, gradient: Tensor) -> Tensor:
    """Returns the values in the gradient's dtype, with zeros in the rows of a sparse table that were not used."""
    rows, values = _used_rows(table, gradient), as_dtype(values, gradient.dtype.numpy)
    return values if rows is None else select(rows, values, 0)


@contextmanager
def only_looked_up(gradient: Tensor, table: Parameter, *state: Parameter) -> Iterator[None]:
    """An update in this block leaves the unused rows of a sparse table, and of its state, as they were."""
    rows = _used_rows(table, gradient)
    before = [] if rows is None else [(each, each.snapshot()) for each in (table, *state)]
    yield
    for parameter, old in before:
        assign(parameter, select(rows, parameter, old))
