"""`cellc check`, on models whose faults are known."""

import re

import numpy as np
import pytest
from support import assert_same, normal

import mindspore as ms
from cellc.backends.cpu.codegen.loop_writer import LoopWriter
from cellc.cli.main import main
from cellc.ir.primitives import ADD, SUB
from cellc.passes import pipeline

MODEL = """import numpy as np
from mindspore import Parameter, Tensor, nn, ops


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(8, 8, weight_init=Tensor(np.eye(8, dtype="f4")), bias_init="zeros")

    def construct(self, x):
        return self.dense(x) - 1


class Log(nn.Cell):
    def construct(self, x):
        return ops.log(x)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.log, self.last = Block(), Log(), Block()

    def construct(self, x):
        return self.last(self.log(self.first(self.first(x))))


def masked(x):
    hidden = ops.arange(8) > 3
    return ops.softmax(x.masked_fill(hidden, float("-inf")))


def guarded(x):
    return ops.where(x > 2, ops.log(x - 2), 0)


def overflowing(x):
    y = ops.exp(x * 100)
    return y / y.sum()


def looping(x):
    while x.sum() > -40:
        x = x - 1 + 0 * ops.sqrt(x)
    return x


def branching(x):
    if x.sum() > 0:
        x = ops.sqrt(x - 2)
    return x


def two_kernels(x):
    return ((x @ x.T + 0.25) / 64 @ x / 8).exp()


def cancelling(x):
    return (x * 1e4 + 0.1).sum(1) - x.sum(1) * 1e4


class Outlier(nn.Cell):
    def __init__(self):
        super().__init__()
        weights = np.random.default_rng(0).normal(size=(2, 64, 64)).astype("f4")
        weights[1, :, ::8] *= 300
        weights[0, ::8] = 0
        self.even, self.spiky = (nn.Dense(64, 64, Tensor(each), has_bias=False) for each in weights)

    def construct(self, x):
        return self.spiky(self.even(x))
"""


def place(text):
    return f"m.py:{next(n for n, line in enumerate(MODEL.splitlines(), 1) if text in line)}"


@pytest.fixture
def check(workspace, capsys):
    """Returns the exit status and all that is printed. In x.npy, the element [1, 5] is too small for a logarithm."""
    (workspace / "m.py").write_text(MODEL)
    np.save("good.npy", x := np.full((2, 8), 3, "f4"))
    x[1, 5] = 1
    np.save("x.npy", x)

    def run(model, *options, input="x.npy"):
        capsys.readouterr()
        status = main(["check", model, "-i", input, *options])
        return status, "".join(capsys.readouterr())

    return run


def test_a_sound_model(check):
    assert check("m.py:Net", input="good.npy") == (
        0,
        "No result has NaN or an infinity.\n"
        "The compiled program, 3 kernels on CPU, agrees with the interpreter exactly.\n",
    )


@pytest.mark.parametrize("model", ["m.py:Net", "net.cellc", "net.onnx"])
def test_the_first_nan_and_a_cells_result(check, model):
    namespace = {}
    exec(MODEL, namespace)
    ms.export(namespace["Net"](), ms.Tensor(np.load("x.npy")), file_name="net", file_format="ONNX")
    assert not main(["compile", "m.py:Net", "-i", "f32[N,8]", "-o", "net.cellc"])
    status, report = check(model, "--save", "log", "log.npy")
    where = "log/Log" if model.endswith("onnx") else f"log ({place('return ops.log(x)')})"
    assert status == 1 and f"It begins in Log in {where}" in report
    assert "NaN in 8 of its 16 elements" in report and "first at [1, 5]\n      log(-1.0) = nan" in report
    with np.errstate(invalid="ignore"):
        assert_same(np.load("log.npy"), np.log(np.load("x.npy") - 2))


def test_a_cell_that_is_called_twice_is_saved_twice(check, tmp_path):
    assert check("m.py:Net", "--save", "first", "first.npz", input="good.npy")[0] == 0
    assert {name: set(each.flat) for name, each in np.load("first.npz").items()} == {"call1": {2}, "call2": {1}}
    status, report = check("m.py:Net", "--save", "log", "log.npy", "--save", "first", "first.npy")
    assert status == 2 and "gives 2 arrays, so save it to a .npz file" in report
    assert not (tmp_path / "log.npy").exists()


@pytest.mark.parametrize(
    ("name", "status", "lines"),
    [
        ("masked", 0, ["No result has NaN or an infinity.\nThe compiled"]),
        ("guarded", 0, ["masked or dropped on the way", f"nan in Log ({place('ops.where')})"]),
        ("overflowing", 1, [f"It begins in Exp ({place('x * 100')})", "exp(300.0) = inf", "It becomes NaN in Div"]),
        ("looping", 1, [f"in step 2 of the loop at {place('while')}", "sqrt(-1.0) = nan"]),
        ("branching", 1, [f"where the test of the branch at {place('if x.sum()')} is True"]),
    ],
)
def test_only_what_reaches_a_result_is_a_fault(check, name, status, lines):
    found, report = check(f"m.py:{name}")
    assert found == status and all(each in report for each in lines), report


def test_nan_in_an_input(check):
    np.save("x.npy", np.full((2, 8), np.nan, "f4"))
    assert "It begins in the input x" in check("m.py:Net")[1]


def test_a_wrong_pass(check, monkeypatch):
    def wrong_rule(graph):
        for node in graph.ordered(ADD):
            graph.rewrite(node, SUB, node.operands)

    monkeypatch.setattr(pipeline, "simplify", wrong_rule)
    status, report = check("m.py:two_kernels")
    assert status == 3 and "The pass 'simplify' changes the result" in report and place("0.25") in report


def test_a_wrong_kernel(check, monkeypatch):
    source = LoopWriter.source
    monkeypatch.setattr(LoopWriter, "source", lambda *args: re.sub(r"= exp(_by_scaling)?\(", "= tanh(", source(*args)))
    status, report = check("m.py:two_kernels")
    assert status == 3 and re.search(r"The kernel k\d_matmul\w*_exp\w+ on CPU differs from NumPy", report)
    assert f"It begins in Exp ({place('0.25')})" in report


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_rounding_is_no_fault(check, target):
    np.save("x.npy", normal(4, 999))
    status, report = check("m.py:cancelling", "--target", target)
    assert status == 0 and "agrees with the interpreter" in report and ("GPU:0" in report) == (target == "cuda")


def test_layers_are_ranked_by_what_narrow_weights_cost(check):
    np.save("x.npy", normal(4, 64))
    status, report = check("m.py:Outlier", "--weights", "int8")
    (worst, name), (least, _) = re.findall(r"([\d.]+)% +(\w+)\.weight", report)
    assert (status, name) == (0, "spiky") and float(worst) > 20 * float(least) > 0
    assert float(re.search(r"output0 is off by ([\d.]+)%", report)[1]) == pytest.approx(float(worst), rel=0.1)


@pytest.mark.parametrize(
    ("options", "input", "message"),
    [
        (["--save", "frist", "a.npy"], "x.npy", "runs no Cell or node 'frist'. It has 'first'"),
        (["--save", "log", "x.npy"], "x.npy", "x.npy"),
        (["--save", "log", "nowhere/a.npy"], "x.npy", "no such folder"),
        ([], "f32[2,8]", "needs values, not only types"),
    ],
)
def test_refusals(check, options, input, message):
    status, report = check("m.py:Net", *options, input=input)
    assert status == 2 and message in report
