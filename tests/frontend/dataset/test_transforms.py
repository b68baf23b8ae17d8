import numpy as np
import pytest

import mindspore
from mindspore.dataset import transforms
from mindspore.dataset.transforms import Relational, py_transforms

NUMBERS = np.array([3, 1, 3, 2], np.int32)


@pytest.mark.parametrize(
    ("transform", "value", "expected"),
    [
        (transforms.TypeCast(mindspore.int32), 3.7, np.int32(3)),
        (transforms.TypeCast("float16"), mindspore.Tensor(NUMBERS), NUMBERS.astype(np.float16)),
        (transforms.OneHot(3), np.uint8([1]), np.uint8([0, 1, 0])),
        (transforms.OneHot(2), np.int32([[1], [0]]), np.int32([[0, 1], [1, 0]])),
        (transforms.OneHot(2, 0.5), 1, [0.25, 0.75]),
        (py_transforms.OneHotOp(2), [1], [[0.0, 1.0]]),
        (transforms.PadEnd([6], 9), NUMBERS, np.int32([3, 1, 3, 2, 9, 9])),
        (transforms.PadEnd([2, 1]), [[5, 6]], [[5], [0]]),
        (transforms.PadEnd([None, 2], "<pad>"), [["a"]], [["a", "<pad>"]]),
        (transforms.Fill(2.5), NUMBERS, np.int32([2, 2, 2, 2])),
        (transforms.Fill("long"), ["a"], ["long"]),
        (transforms.Slice(-1), NUMBERS, np.int32([2])),
        (transforms.Slice([1, 0], [0, 2]), [[1, 2, 3], [4, 5, 6]], [[4, 6], [1, 3]]),
        (transforms.Slice(..., slice(1, None)), [[1, 2, 3]], [[2, 3]]),
        (transforms.Mask(Relational.GE, 2), NUMBERS, [True, False, True, True]),
        (transforms.Mask(Relational.NE, "ab", mindspore.int8), ["a", "b"], np.int8([1, 1])),
        (transforms.Concatenate(0, np.array(["<s>"]), np.array(["."])), ["a"], ["<s>", "a", "."]),
        (transforms.Compose([transforms.Duplicate(), transforms.Concatenate(), np.cumsum]), [1, 2], [1, 3, 4, 6]),
    ],
)
def test_values_and_types(transform, value, expected):
    result = transform(value)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_unique_keeps_the_order_of_appearance():
    assert [column.tolist() for column in transforms.Unique()(NUMBERS)] == [[3, 1, 2], [0, 1, 0, 2], [2, 1, 1]]


def test_random_combinations():
    steps = [lambda x: x + 1, lambda x: x * 10]

    def results(transform):
        return {int(transform(2)) for _ in range(60)}

    assert results(transforms.RandomApply(steps)) == {2, 30}
    assert results(transforms.RandomApply(steps, 1)) == {30}
    assert results(transforms.RandomChoice(steps)) == {3, 20}
    assert results(transforms.RandomOrder(steps)) == {21, 30}


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: transforms.OneHot(3)(3), RuntimeError, "OneHot got the label 3"),
        (lambda: transforms.OneHot(3)(-1), RuntimeError, "OneHot got the label -1"),
        (lambda: transforms.OneHot(3)(1.0), RuntimeError, "integer labels"),
        (lambda: transforms.TypeCast("image"), TypeError, "numeric dtype"),
        (lambda: transforms.PadEnd([3], "a")([1]), RuntimeError, "only one of them is text"),
        (lambda: transforms.PadEnd([3])([[1]]), RuntimeError, "ranks differ"),
        (lambda: transforms.Slice(4)(NUMBERS), RuntimeError, "out of bounds"),
        (lambda: transforms.Concatenate()(NUMBERS, [0.5]), RuntimeError, "float64 and int32"),
        (lambda: transforms.Compose([transforms.Unique]), TypeError, r"Write Unique\(\)"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()
