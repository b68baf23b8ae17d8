"""Graphs far deeper than Python's stack, and tensors beyond 32-bit indices. `benchmarks/scale.py` has the figures."""

import inspect
import sys

import huge
import pytest
import scale

import cellc
from cellc.frontend.tracing import recorder
from cellc.ir.errors import TraceError
from mindspore import Parameter, Tensor, jit, ops


@pytest.mark.parametrize("name", scale.SHAPES)
def test_no_stage_recurses_along_the_graph(name):
    x, limit = scale.argument(), sys.getrecursionlimit()
    cellc.compile(scale.SHAPES[name](40), x)  # imports and Numba go deep, whatever the graph
    sys.setrecursionlimit(len(inspect.stack(0)) + 130)
    try:
        results = cellc.compile(scale.SHAPES[name](500), x)(x)
    finally:
        sys.setrecursionlimit(limit)
    scale.check(results, scale.SHAPES[name](500), x)


def test_an_endless_python_loop_ends_at_the_limit_of_nodes(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_NODES", 500)
    count = Parameter(Tensor(0.0), "count")

    @jit
    def endless(x):
        ops.assign_add(count, 1)
        while True:
            x = x + 1

    with pytest.raises(TraceError, match=r"(?s)more than 500 nodes.*test_scale.py.*x = x \+ 1"):
        endless(Tensor([1.0]))
    assert count.item() == 0


@pytest.mark.parametrize("name", huge.GLANCES)
def test_reading_beyond_four_billion_elements(name):
    assert huge.agrees(huge.GLANCES[name], huge.huge())
