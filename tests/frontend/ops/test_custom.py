import numpy as np
import pytest

import mindspore as ms
from mindspore import ops

X = np.array([0.5, 1, 2], np.float32)


def same(each):
    return each


def test_python_runs_on_each_call_and_bprop_gives_the_gradient():
    sin = ops.Custom(np.sin, same, same, "pyfunc", lambda x, out, gradient: (gradient * ops.cos(x),))
    step = ms.value_and_grad(lambda x: sin(x * 2).sum())
    for function in (step, ms.jit(step)):
        for x in (X, -3 * X):
            value, gradient = function(ms.Tensor(x))
            np.testing.assert_allclose(value.asnumpy(), np.sin(2 * x).sum(), rtol=1e-5)
            np.testing.assert_allclose(gradient.asnumpy(), 2 * np.cos(2 * x), rtol=1e-5)


def test_outputs_are_as_declared():
    both = ops.Custom(lambda x, y: (np.add(x, y, out=x), y), ((3,), (3, 1)), (ms.float32, ms.int32))
    total, column = both(x := ms.Tensor(X), ms.Tensor(X))
    assert (total.tolist(), column.tolist(), x.tolist()) == ([1, 2, 4], [[0], [1], [2]], X.tolist())
    with pytest.raises(ValueError, match="out_shape"):
        ops.Custom(np.sin, (2,), ms.float32)(x)
    with pytest.raises(NotImplementedError, match="bprop"):
        ms.grad(lambda x: ops.Custom(np.sin, same, same)(x))(x)
    with pytest.raises(NotImplementedError, match="aot"):
        ops.Custom("kernel.so:Sin", same, same, "aot")
