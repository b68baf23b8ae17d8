"""Small arrays and their tensors, for comparisons with NumPy."""

import numpy as np

from cellc.frontend.trees import leaves
from mindspore import Tensor
from support import assert_same, normal

X, M, V = np.float64(normal(3, 4, 5)), np.float64(normal(4, 5)), np.float64(normal(5))
TIES = np.array([[2, np.nan, 1, 2, 1, -np.inf], [0, 0, 3, 3, 1, 0]])
x, m, v, ties = map(Tensor, (X, M, V, TIES))
ROWS = np.array([2, 0, 2, 2])


def changed(array, index, value):
    (copy := array.copy())[index] = value
    return copy


def assert_values(actual, expected):
    """`expected` is an array, nested lists or a tuple of those."""
    for got, want in zip(leaves(actual), expected if isinstance(expected, tuple) else [expected], strict=True):
        assert_same(np.float64(got.asnumpy()), np.float64(want), 1e-6, 1e-7)


def tensors(arg):
    return Tensor(arg) if isinstance(arg, np.ndarray) else list(map(tensors, arg)) if isinstance(arg, list) else arg
