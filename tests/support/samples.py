"""Runs a test on each operator's samples."""

import pytest

from cellc.cli.conform import samples
from cellc.frontend.api.compile import trace_whole
from cellc.frontend.ops.operator import OPERATORS
from cellc.ir.primitives import MEASURE

each_operator = pytest.mark.parametrize("operator", [each for each in OPERATORS if each.samples], ids=lambda o: o.name)


def calls(operator, request, dtypes=None):
    return samples.calls(operator, dtypes or samples.chosen_dtypes(operator, request.config.getoption("--all-dtypes")))


def is_checked_fully(operator, request):
    """The others are compositions of these. For time, they get the costliest checks only with `--all-dtypes`."""
    return operator.basic or request.config.getoption("--all-dtypes")


def depends_on_data(function, inputs):
    """Whether the size of some value does. Neither vmap nor MINDIR can have that."""
    return bool(trace_whole(lambda *args: (function(*args), ())[1], inputs)[0].graph.ordered(MEASURE))
