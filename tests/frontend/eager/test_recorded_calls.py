"""Eager calls that have come often enough to skip their checks."""

import numpy as np
import pytest
from support import assert_same, numbers

import mindspore as ms
from cellc.frontend.eager.calls import CALLS_BEFORE
from mindspore import Parameter, Tensor, ops

OFTEN = range(CALLS_BEFORE + 3)


def test_a_frequent_call_skips_the_operators_body(monkeypatch):
    x, entered, body = Tensor(numbers(3, 41)), [], ops.softmax.body
    assert ops.softmax.convention  # which is made from the real body
    monkeypatch.setattr(ops.softmax, "body", lambda *args, **attrs: entered.append(1) or body(*args, **attrs))
    results = [ops.softmax(x).asnumpy().tobytes() for _ in range(100)]
    assert len(entered) == CALLS_BEFORE + 1
    assert len(set(results)) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.T.reshape(-1),
        lambda x: x[[1, 2]],
        lambda x: x.astype(ms.float32),
        ops.ones_like,
        lambda x: ops.flip(x, 0),
    ],
)
def test_every_result_has_memory_of_its_own(call):
    x = Tensor(numbers(4, 43))
    expected = call(x).asnumpy().copy()
    for _ in OFTEN:
        result = call(x).asnumpy()
        assert_same(result, expected)
        result[...] = 99
    assert_same(x, numbers(4, 43))


@pytest.mark.parametrize("call", [lambda x: x.reshape(-1)[43:], lambda x: x[1:], lambda x: ops.split(x, [1, 3])[1]])
def test_a_view_stays_a_view(call):
    for _ in OFTEN:
        call(x := ops.zeros((4, 43))).fill_(1)
        assert x.sum(1).tolist() == [0, 43, 43, 43]


def test_a_bad_index_still_names_the_users_line():
    x = Tensor(numbers(5, 47))
    for _ in OFTEN:
        ops.gather(x, Tensor([1, 4]), 0)
    with pytest.raises(IndexError, match=r"Tensor\(\[1, 5\]\)"):
        ops.gather(x, Tensor([1, 5]), 0)


def test_numbers_that_are_equal_in_python_are_told_apart():
    x = Tensor(np.ones(53, np.int32))
    for _ in OFTEN:
        assert [(x * number).dtype for number in (1, 1.0, True)] == [ms.int32, ms.float32, ms.int32]
        assert [np.signbit((x * zero).asnumpy()[0]) for zero in (0.0, -0.0)] == [False, True]


def test_state_and_values_are_not_frozen():
    total, x = Parameter(Tensor(np.zeros(59, np.float32))), Tensor(np.ones(59, np.float32))
    masks = {ops.dropout(x, 0.5).asnumpy().tobytes() for _ in OFTEN}
    assert len(masks) == len(OFTEN)
    for step in OFTEN:
        ops.assign_add(total, x)
        x[step] = 1
        assert (total * 2).asnumpy()[0] == 2 * (step + 1)
        assert ops.nonzero(Tensor(np.arange(59) < step)).shape == (step, 1)
        assert ops.tile(x, (int(Tensor(step)),)).shape == (59 * step,)
