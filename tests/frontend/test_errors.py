"""A mistake raises MindSpore's exception type, and names the operator, the values and the user's line."""

import numpy as np
import pytest
from support import run

import cellc
import mindspore as ms
from mindspore import Tensor, context, nn, ops
from mindspore.ops import operations as P

X = np.ones((2, 3), np.float32)
ROW = Tensor([[0]])


def test_the_whole_message(mode):
    class Head(nn.Cell):
        def construct(self, x, weight):
            return P.MatMul()(x, weight)

    with pytest.raises(ValueError) as caught:
        Head()(ops.ones((32, 128)), ops.ones((64, 128)))
    line = Head.construct.__code__.co_firstlineno + 1
    assert str(caught.value) == (
        "MatMul cannot multiply f32[32,128] by f32[64,128]: inner sizes 128 and 64 differ.\n"
        f"  in Head.construct, test_errors.py:{line}: return P.MatMul()(x, weight)\n"
        "  The sizes would match with MatMul(transpose_b=True)."
    )


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x + x.T, ValueError, r"Add cannot broadcast f32\[2,3\] and f32\[3,2\]"),
        (lambda x: x.reshape(4, -1), ValueError, r"Reshape cannot reshape f32\[2,3\]"),
        (lambda x: ops.concat([x, x.T]), ValueError, "Concat cannot join"),
        (lambda x: ops.softmax(x, 2), ValueError, "Softmax got the axis 2"),
        (lambda x: ops.transpose(x, (0, 0)), ValueError, "Transpose needs a permutation"),
        (lambda x: P.ReduceMax()(x[:0], 0), ValueError, "ReduceMax cannot take the maximum over an empty axis"),
        (lambda x: nn.Dense(4, 4)(x), ValueError, "Dense expects 4 input features"),
        (lambda x: nn.Conv2d(3, 4, 1)(x[None, None]), RuntimeError, "Conv2d expects 3 input channels"),
        (lambda x: nn.Dense(3, 4)(x.half()), TypeError, "Dense needs operands of one dtype"),
        (lambda x: x.add(x, scale=2), TypeError, "Add has no argument 'scale' in cellc"),
        (lambda x: P.Assign()(x[0, :1], x[:1, :1]), ValueError, "Assign cannot put"),
        (lambda x: ops.pad(x[:, :0], (1, 0), "replicate"), ValueError, "pad cannot pad axis 1"),
        (lambda x: ops.pad(x, (3, 0), "reflect"), ValueError, "pad cannot pad axis 1"),
        (lambda x: P.Tile()(x, (-1, 1)), ValueError, "Tile cannot repeat"),
        (lambda x: P.Tile()(x, [2]), TypeError, "Tile needs a tuple"),
        (lambda x: P.Tile()(x, (2.0,)), TypeError, "Tile needs whole numbers"),
        (lambda x: P.AddN()([]), ValueError, "AddN needs one Tensor or more"),
        (lambda x: P.AddN()([x, x[0]]), ValueError, "AddN needs tensors of one shape"),
        (lambda x: P.AddN()([x, x.half()]), TypeError, "AddN needs operands of one dtype"),
        (lambda x: P.AddN()([x, 1]), TypeError, "AddN needs a Tensor"),
        (lambda x: P.MatMul()(x, x.T.int()), TypeError, "MatMul needs operands of one dtype"),
        (lambda x: P.Add()(x, X), TypeError, "Add needs Tensors or numbers, but got ndarray"),
        (lambda x: P.Add()(x), TypeError, "Add was called wrongly"),
        (lambda x: P.Add()(x > 0, x > 0), TypeError, r"Add does not take bool\[2,3\]"),
        (lambda x: P.Exp()(x.int()), TypeError, r"Exp does not take i32\[2,3\]"),
        (lambda x: x.astype(ms.uint16) + x, TypeError, "Add cannot combine UInt16 with Float32"),
        (lambda x: P.Split(0.1, 3), TypeError, "Split needs int for 'axis'"),
        (lambda x: P.Assign()(x, x[0]), ValueError, "Assign cannot put"),
        (lambda x: P.AssignAdd()(x.int(), x), TypeError, "AssignAdd cannot put"),
        (lambda x: x[5], IndexError, "index 5, which is out of range for an axis of size 2"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[:, x.int() * 3], IndexError, "index 3, which is out of range for an axis of size 3"),
        (lambda x: P.Gather()(x, x.int() * -3, 0)[:0], RuntimeError, "Gather got the index -3"),
        (lambda x: P.ScatterNd()(-x.int(), x[:, 0], (5, 5, 5)), RuntimeError, "ScatterNd got the index -1"),
        (lambda x: P.ScatterNd()(x.int(), x[:, 0], (5, 1, 5)), RuntimeError, "index 1, .* an axis of size 1"),
        (lambda x: P.ScatterNd()(ROW[0], x[0], (5,)), ValueError, "ScatterNd needs indices of two axes"),
        (lambda x: P.ScatterNd()(ROW, x, (5,)), ValueError, r"ScatterNd needs updates of shape \(1,\)"),
        (lambda x: P.ScatterNd()(ROW, x[:1, 0], (0,)), ValueError, "ScatterNd needs a shape of positive sizes"),
        (lambda x: P.ScatterNd()(x, x[:, 0], (5, 5, 5)), TypeError, "ScatterNd needs integer indices"),
        (lambda x: len(x.sum()), TypeError, "has no length"),
        (lambda x: 1 if x else 0, ValueError, "Only a tensor of one element"),
        (lambda x: nn.Dense(0, 1), ValueError, "Dense needs a positive in_channels"),
        (lambda x: nn.Dense(2.0, 1), TypeError, "Dense needs whole numbers"),
        (lambda x: nn.Dense(2, 1, "nromal"), ValueError, "no initializer named 'nromal'"),
        (lambda x: nn.Conv2d(1, 1, 3, pad_mode="full"), ValueError, "Conv2d needs a pad_mode"),
        (lambda x: nn.Conv2d(1, 1, 3, padding=1), ValueError, "Conv2d needs a padding of 0"),
    ],
)
def test_mistakes(function, error, message, mode):
    with pytest.raises(
        error, match=rf"{message}.*\n  in <lambda>, test_errors.py:{function.__code__.co_firstlineno}: "
    ):
        run(function, X)


def test_a_bare_operator_blames_the_line_of_this_call(graph_mode):
    ops.gather(Tensor(X), Tensor([0]), 0)
    with pytest.raises(RuntimeError, match=r"Tensor\(\[9\]\)"):
        ops.gather(Tensor(X), Tensor([9]), 0)


def test_a_cell_that_is_incomplete(mode):
    class NoInit(nn.Cell):
        def __init__(self, child):
            self.child = child

    with pytest.raises(AttributeError, match="does not define construct"):
        nn.Cell()(Tensor(X))
    for child in (None, nn.ReLU()):
        with pytest.raises(AttributeError, match=r"must call super\(\).__init__\(\)"):
            NoInit(child)(Tensor(X))


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"precompile_only": True}, ValueError),
        ({"mode": 2}, ValueError),
        ({"device_target": "cpu"}, ValueError),
        ({"mode": "GRAPH_MODE"}, TypeError),
    ],
)
def test_a_wrong_setting_changes_none(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        context.set_context(device_id=3, **settings)
    assert context.get_context("device_id") == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cellc.compile(ops.relu, X, target="tpu"), ValueError, "'cpu' or 'cuda', but got 'tpu'"),
        (lambda: cellc.compile(ops.relu, X, arch="sm_90"), ValueError, "architecture for the target 'cuda' only"),
        (lambda: cellc.compile(ops.relu, "f32(2)"), ValueError, "is not a tensor type"),
        (lambda: cellc.compile(ops.relu, "f32[_0,3]"), ValueError, "cannot tell the size _0"),
        (lambda: cellc.compile(nn.ReLU, X), TypeError, "needs a Cell instance"),
        (lambda: cellc.compile(lambda x: x if x.sum() > 0 else x[:1], X), RuntimeError, "(?s)one graph.*x.sum"),
        (lambda: cellc.compile(lambda x: "text", X), NotImplementedError, "returned a str"),
        (lambda: cellc.compile(ops.relu, X)(X, X), TypeError, "takes the arguments .* but got 2"),
        (lambda: cellc.compile(lambda x: -x, X)(X.T), ValueError, r"for x: f32\[2,3\], but got f32\[3,2\]"),
        (lambda: cellc.compile(ops.relu, X)(X.astype(">f4")), TypeError, "the dtype >f4"),
    ],
)
def test_mistakes_in_compiling_ahead_of_time(call, error, message):
    with pytest.raises(error, match=message):
        call()
