"""One graph for several that differ in sizes and constants."""

import numpy as np
import pytest
from support import assert_same, normal

from cellc.frontend.tracing.trace import Trace
from cellc.ir.errors import CellcError
from cellc.ir.interpreter import interpret
from cellc.passes.transforms.generalizing import describe, generalize
from mindspore import Tensor, ops


def traced(function, arrays):
    trace = Trace(None)
    arguments = [trace.add_argument(Tensor(each), "x") for each in arrays]
    with trace.active():
        return trace.finish([function(*arguments)]).graph


def generalized(function, inputs, examples):
    graphs = [traced(function, inputs(*each)) for each in examples]
    structures, instances = zip(*map(describe, graphs), strict=True)
    assert len(set(structures)) == 1
    return generalize(graphs[-1], instances, len(graphs[-1].inputs))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.reshape(-1, 4).mean(0), lambda a, b: [normal(a, b, 8)]),
        (lambda x, y: x[:, 1:] * y.reshape(len(x), -1)[:, :-1], lambda a, b: [normal(a, b), normal(a * b)]),
        (lambda x, y: ops.cat([x, x[:1]]) + y + ops.arange(x.shape[1]), lambda a, b: [normal(a, b), normal(a + 1, b)]),
        (lambda x, w: ops.conv2d(x, w, stride=2).flatten(), lambda a, b: [normal(2, 3, a, b), normal(4, 3, 3, 3)]),
        (lambda x: x[: len(x) // 2], lambda a, b: [normal(a, b)]),
    ],
)
def test_a_size_that_no_example_had_is_served(function, inputs):
    graph, pattern = generalized(function, inputs, [(5, 9), (8, 6), (7, 12), (10, 7)])
    arrays = inputs(13, 17)
    _, constants = pattern.match(describe(traced(function, arrays))[1])
    assert_same(interpret(graph, [*arrays, *constants])[0], function(*map(Tensor, arrays)).asnumpy(), 1e-5, 1e-5)


def test_a_wrong_guess_serves_nothing():
    def function(x):
        return x[: min(len(x) - 1, 20)] * (2 if len(x) < 15 else 3)

    _, pattern = generalized(function, lambda size: [normal(size)], [(4,), (6,), (9,)])
    matches = [pattern.match(describe(traced(function, [normal(size)]))[1]) is not None for size in (12, 16, 30)]
    assert matches == [True, False, False]


def test_a_size_that_follows_from_none_is_refused():
    with pytest.raises(CellcError, match="follows from no other"):
        generalized(lambda x: x.tile(int(np.log2(len(x)))), lambda size: [normal(size)], [(8,), (16,), (64,), (512,)])
