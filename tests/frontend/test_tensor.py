"""Tensors, dtypes and the edges of arithmetic, in both modes."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_same, run

import mindspore as ms
from mindspore import Parameter, Tensor, ops
from mindspore.ops import operations as P

NAN, INF = float("nan"), float("inf")
LOWEST, HIGHEST = -(2**31), 2**31 - 1


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        (True, None, np.True_),
        (3, None, np.int64(3)),
        ([], None, np.float32([])),
        ([1, 2.5], None, np.float32([1, 2.5])),
        ([np.ones(2)], None, np.float32([[1, 1]])),
        ([np.int32(1)], None, np.int64([1])),
        (np.arange(6.0)[::-2], None, np.float64([5, 3, 1])),
        (np.float16(2), None, np.float16(2)),
        ([1.7, -1.7], ms.int32, np.int32([1, -1])),
        (300, ms.uint8, np.uint8(44)),
        (0.1, ms.float64, np.float64(0.1)),
    ],
)
def test_construction(data, dtype, expected):
    assert_same(Tensor(data, dtype), expected)


@pytest.mark.parametrize(
    "args", [([[1], [2, 3]],), (None,), ("a",), ({},), (np.ones(2, ">f4"),), (1, np.float32), (1, "f4")]
)
def test_bad_data(args):
    with pytest.raises(TypeError, match=r"(?s)Tensor needs.*test_tensor\.py"):
        Tensor(*args)


def test_what_shares_memory():
    array = np.zeros((2, 2), np.float32)
    shared = Tensor.from_numpy(array)
    views = [shared, shared.reshape(2, 2), shared[:]]
    copies = [
        Tensor(array),
        Parameter(shared),
        np.array(shared),
        Tensor.from_numpy(array.T),
        Tensor(shared),
    ]
    shared.asnumpy()[0, 0] = 1
    assert [np.asarray(each)[0, 0] for each in [array, *views, *copies]] == [1] * 4 + [0] * 5


def test_text():
    assert str(Tensor([1, 2.5])) == "[1.  2.5]"
    assert repr(Tensor([1, 2.5])) == "Tensor(shape=[2], dtype=Float32, value= [ 1.00000000e+00,  2.50000000e+00])"
    assert repr(Tensor(1.0)) == "Tensor(shape=[], dtype=Float32, value= 1)"
    assert repr(Tensor([[1], [2]], ms.uint8)) == "Tensor(shape=[2, 1], dtype=UInt8, value=\n[[1],\n [2]])"
    assert str(Parameter(Tensor([1.0]), "w")) == "Parameter (name=w, shape=(1,), dtype=Float32, requires_grad=True)"
    assert (str(ms.float32), repr(ms.float32), f"{Tensor(0.5):.2f}") == ("Float32", "mindspore.float32", "0.50")


def test_copies_and_pickles():
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        tensor, dtype, operator = clone((Tensor([1, 2]), ms.int64, P.Concat(axis=-1)))
        assert tensor.dtype is dtype is ms.int64
        assert_same(operator([tensor, tensor]), np.int64([1, 2, 1, 2]))


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("uint8", np.int8(1), "int16"), ("float16", np.int64(1), "float16"), ("float32", np.float64(1), "float64"),
        ("uint32", np.True_, "uint32"), ("int8", 1, "int8"), ("int8", 1.0, "float32"), ("float16", 1.0, "float16"),
        ("bool", 1, "int64"), ("bool", True, "bool"),
    ],
)  # fmt: skip
def test_promotion(a, b, result, mode):
    other = Tensor(b) if isinstance(b, np.generic) else b
    assert run(lambda x, y: x * y + y, np.ones(2, a), other).asnumpy().dtype == result


I32, F32, U8 = np.int32, np.float32, np.uint8
SEVENS = I32([7, -7]), I32(2)
BY_ZERO = I32([5, -5, 0]), I32(0)


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (lambda x: x + 300, [U8([1])], U8([45])),
        (lambda x: x + -1, [U8([0])], U8([255])),
        (lambda x: (x > -1) & (x < 300) & (x != 356), [U8([100])], [True]),
        (lambda x: x / 256 + 512 / x + x.div(-1), [U8([128])], F32([-123.5])),
        (lambda x: ops.logical_and(x, 256) & ~ops.isclose(x, 356), [U8([100])], [True]),
        (lambda x: ops.searchsorted(x, 256), [U8([1, 2])], np.int64(2)),
        (lambda x: ops.vecdot(x, x) + x.sum_to_size(1) + ops.vander(x, 3)[0, 0], [U8([200, 0])], np.int64([40264])),
        (lambda x: x.sum_to_size(1) + ops.nansum(x), [np.array([True, True])], np.int64([4])),
        (ops.bincount, [I32([0, 0]), U8([200, 200])], np.int64([400])),
        (lambda x, i: x.take(i) + x.take(i, None, "wrap"), [np.arange(300), U8([200])], np.int64([400])),
        (lambda x, i: P.EmbeddingLookup()(x, i, -90), [np.arange(300)[:, None], U8([200])], np.int64([[290]])),
        (lambda x, n: ops.matrix_band_part(x, n, n).sum(), [np.ones((3, 3), F32), np.array(1, U8)], F32(7)),
        (lambda y, x: ops.trapz(y, x), [F32([1, 1]), U8([5, 3])], F32(-2)),
        (lambda x: x * 0.1, [np.float64([1])], np.float64([0.1])),
        (lambda: P.Add()(1, 2), [], np.int64(3)),
        (P.Div(), SEVENS, F32([3.5, -3.5])),
        (P.RealDiv(), SEVENS, I32([3, -3])),
        (P.TruncateDiv(), [F32([7, -7]), F32(2)], F32([3, -3])),
        (P.DivNoNan(), [U8([7, 7]), U8([2, 0])], U8([3, 0])),
        (lambda x: x.prod(), [np.int8([100, 100])], np.int64(10_000)),
        (lambda x: x.transpose(-2, -1).transpose(0, 1).transpose(1, 0), [I32([[1, 2]])], I32([[1], [2]])),
        (lambda x: x.sum(dim=1, keepdim=True).unsqueeze(dim=0), [F32([[1, 2]])], F32([[[3]]])),
        (lambda x: ops.clip_by_value(x, Tensor(0.0), clip_value_max=1), [np.float16([2])], np.float16([1])),
        (P.FloorDiv(), SEVENS, I32([3, -4])),
        (P.Mod(), SEVENS, I32([1, -1])),
        (P.FloorMod(), SEVENS, I32([1, 1])),
        (lambda x: x // -1, [I32([LOWEST])], I32([LOWEST])),
        (P.Div(), BY_ZERO, F32([INF, -INF, NAN])),
        (P.RealDiv(), BY_ZERO, I32([HIGHEST, LOWEST, 0])),
        (P.FloorDiv(), BY_ZERO, I32([HIGHEST, LOWEST, 0])),
        (P.FloorMod(), BY_ZERO, I32([0, 0, 0])),
        (lambda x: x // 0, [F32([1, -1, 0])], F32([INF, -INF, NAN])),
        (lambda x: x % 0, [F32([1, 0])], F32([NAN, NAN])),
        (lambda x: x // 1 % 10, [np.int64([2**62 + 1])], np.int64([5])),
        (lambda x: x**39, [np.int64([3])], np.int64([3**39])),
        (P.Pow(), [F32([-2, -2, 0, 0, 3]), F32([3, 0.5, 0, -1, 4])], F32([-8, NAN, 1, INF, 81])),
        (P.Pow(), [I32([2, -1, 1]), I32([-1, -3, -2])], I32([0, -1, 1])),
        (P.Sqrt(), [I32([4])], F32([2])),
        (lambda x: x * x / x, [np.float16([300])], np.float16([INF])),
        (lambda x: ops.relu(x) + ops.relu6(x), [F32([NAN])], F32([NAN])),
        (lambda x: x.amax(1) + x.amin(1), [F32([[1] * 40 + [NAN], [1, NAN] + [2] * 39])], F32([NAN, NAN])),
        (P.Argmax(), [F32([[1, NAN, 3, NAN], [1, 3, 3, 2]])], I32([1, 1])),
        (lambda x: (x + 1e9) - 1e9, [F32([1])], F32([0])),
        (P.ReduceSum(), [np.int8([100, 100])], np.int8(-56)),
        (P.ReduceSum(), [np.array([True, True])], True),
        (lambda x: x.sum(), [np.int8([100, 100])], np.int64(200)),
        (P.ReduceMean(), [I32([1, 2])], I32(1)),
        (P.ReduceSum(), [np.ones(5000, np.float16)], np.float16(5000)),
        (P.ReduceMean(), [np.full(5000, 100, np.float16)], np.float16(100)),
        (lambda x: (x + 1).sum(0), [np.ones((0, 2), F32)], F32([0, 0])),
        (lambda x: x.mean(0), [np.ones((0, 2), F32)], F32([NAN, NAN])),
        (lambda x: x.int(), [F32([NAN, INF, 3e9, -1.7])], I32([LOWEST] * 3 + [-1])),
        (lambda x: x.astype(ms.uint8), [F32([-1, 300])], U8([255, 44])),
        (lambda x: x.bool(), [F32([NAN, -0.0])], [True, False]),
        (P.Round(), [F32([0.5, 1.5, 2.5])], F32([0, 2, 2])),
        (lambda x: P.Tile()(x, (0, 1)), [np.ones((2, 3), F32)], np.ones((0, 3), F32)),
        (lambda x: P.Tile()(x, ()), [F32([1, 2])], F32([1, 2])),
        (lambda i, x: P.ScatterNd()(i, x, (2,)), [np.zeros((0, 1), I32), F32([])], F32([0, 0])),
        (lambda a, b: P.AddN()([a, b]), [np.array(1, F32), F32([2])], F32(3)),
        (lambda a, b: P.AddN()((a, b)), [np.array([True]), np.array([False])], [True]),
        (lambda x: P.AddN()((x, x, -x)), [np.float16([60000])], np.float16([60000])),
    ],
)
def test_edges_of_arithmetic(function, args, expected, mode):
    assert_same(run(function, *map(Tensor, args)), expected)


def test_an_array_on_the_left_stays_an_array_and_a_number_does_not():
    rows, x = np.zeros((2, 2), np.float32), Tensor([1.0, 2.0])
    for row in rows:
        row += x
    assert rows.tolist() == [[1, 2], [1, 2]]
    assert np.mean(np.float32([1, 3]) == x) == 0.5
    assert isinstance(np.float32(2) * x, Tensor)


@pytest.mark.parametrize(("given", "expected"), [("u1", "u1"), ("i1", "i1"), ("f2", "f2"), ("i4", "i8"), ("f8", "f4")])
def test_the_dtype_of_a_list_of_arrays(given, expected):
    assert Tensor([np.ones(2, given)]).asnumpy().dtype == expected


def test_a_shape_may_be_one_int():
    assert ms.Tensor(shape=2, dtype=ms.float32, init=ms.common.initializer.One()).tolist() == [1, 1]


def test_the_error_of_a_long_column_sum_is_that_of_a_short_one(mode):
    """One float32 total would be off by 1%."""
    assert_same(run(lambda x: x.sum(0), Tensor(np.full((2**20, 9), 0.7, F32))), F32([0.7] * 9) * 2**20, 1e-6, 0)
