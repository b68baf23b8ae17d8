"""What `mindspore.onnx.export` writes, as ONNX Runtime and cellc's own reader run it, and variable sizes in MINDIR."""

from collections import Counter
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, normal

import cellc
import mindspore as ms
from cellc.frontend.files.onnx.writing import model as writing
from cellc.frontend.trees import leaves
from mindspore import Tensor, nn, ops


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def run(path, *arrays, **named):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=False)} | named)


def operators(path):
    return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


def check(results, function, *arrays):
    for got, want in zip(leaves(results), leaves(function(*map(Tensor, arrays))), strict=True):
        assert_same(np.asarray(got), np.asarray(want), 1e-4, 1e-5)


def stated(values):
    return {each.name: [n.dim_param or n.dim_value for n in each.type.tensor_type.shape.dim] for each in values}


def with_statistics(norm):
    for seed, each in enumerate(norm.get_parameters()):
        each.set_data(Tensor(abs(normal(*each.shape, seed=seed))))
    return norm


WHOLE = {
    "Relu": lambda: nn.ReLU(),
    "Clip": lambda: nn.ReLU6(),
    "Sigmoid": lambda: nn.Sigmoid(),
    "Gelu": lambda: nn.GELU(False),
    "HardSwish": lambda: nn.HSwish(),
    "Softmax": lambda: nn.Softmax(1),
    "LogSoftmax": lambda: nn.LogSoftmax(),
    "BatchNormalization": lambda: with_statistics(nn.BatchNorm2d(4)),
    "LayerNormalization": lambda: with_statistics(nn.LayerNorm([7])),
    "Conv": lambda: nn.Conv2d(4, 6, 3, 2, has_bias=True, group=2),
    "ConvTranspose": lambda: nn.Conv2dTranspose(4, 2, 3, 2, has_bias=True),
    "MaxPool": lambda: nn.MaxPool2d(3, 2, "same"),
    "AveragePool": lambda: nn.AvgPool2d(3, 2, "same"),
    "ReduceMean": lambda: lambda x: x.mean((2, 3)),
    "Resize": lambda: lambda x: ops.interpolate(x, scale_factor=2.0),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_layer_is_one_node_for_any_batch(path, name):
    layer, x = WHOLE[name](), normal(3, 4, 6, 7)
    ms.onnx.export(layer, Tensor(x[:2]), file_name=path, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    assert operators(path) == {name: 1}
    check(run(path, x), layer, x)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_resizing_picks_the_same_pixels(path, mode):
    def resized(x):
        sizes = [{"size": size} for size in [(1, 1), (3, 4), (9, 21), (13, 5), (14, 18)]] + [{"scale_factor": 1.7}]
        aligned = [{}] if "nearest" in mode else [{}, {"align_corners": True}]
        return [ops.interpolate(x, mode=mode, **size, **corners) for size in sizes for corners in aligned]

    ms.onnx.export(resized, Tensor(x := normal(1, 2, 6, 14)), file_name=path)
    assert operators(path)["Resize"] >= 3
    check(run(path, x), resized, x)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_recurrent_layer_is_one_node_for_each_pass(path, kind):
    layer = getattr(nn, kind)(3, 4, 2, bidirectional=True)

    def function(x, h, lengths):
        return layer(x, (h, -h) if kind == "LSTM" else h, lengths)

    axes = {"x": {0: "steps", 1: "batch"}, "h": {1: "batch"}, "lengths": {0: "batch"}}
    ms.onnx.export(function, ops.ones((50, 1, 3)), ops.ones((4, 1, 4)), Tensor([2]), file_name=path, dynamic_axes=axes)
    assert (operators(path)[kind], operators(path)["Loop"]) == (4, 0)
    arrays = normal(5, 4, 3), normal(4, 4, 4, seed=1), np.array([3, 0, 5, 9])
    check(run(path, *arrays), function, *arrays)
    check(nn.GraphCell(cellc.load(path))(*map(Tensor, arrays)), function, *arrays)


def test_an_empty_input_gives_the_right_result_or_none(path):
    ms.onnx.export(lambda x: x.mean(0), ops.ones((4, 2)), file_name=path, dynamic_axes={"x": [0]})
    assert np.isnan(run(path, normal(0, 2))[0]).tolist() == [True, True]
    ms.onnx.export(nn.LSTM(2, 3), ops.ones((4, 1, 2)), file_name=path, dynamic_axes={"x": {0: "steps"}})
    with pytest.raises(Exception, match="requires 1 <= steps"):
        run(path, normal(0, 1, 2))


def test_a_layer_that_onnx_runtime_lacks_in_float64_is_a_loop(path):
    layer = nn.GRU(2, 3, bidirectional=True, dtype=ms.float64)
    ms.onnx.export(layer, ops.ones((20, 2, 2), ms.float64), file_name=path, dynamic_axes={"x": [0]})
    assert operators(path)["Loop"] == 2
    check(run(path, x := np.float64(normal(4, 2, 2))), layer, x)


def branches_and_loops(x):
    y = ops.relu(x) if x.sum() > 0 else x.reshape(-1)[::-1].reshape(x.shape)
    while abs(y).max() < 50:
        y = y * 2 + 1 if y.mean() > 0 else y * 3 - 1
    for row in range(x.shape[0]):
        y = y + x[row]
    return y, x[x > 0]


def test_branches_loops_and_sizes_from_data(path):
    ms.onnx.export(branches_and_loops, ops.ones((2, 3)), file_name=path, dynamic_axes={"x": {0: "n"}})
    assert (operators(path)["If"], operators(path)["Loop"]) == (1, 2)
    for x in (abs(normal(1, 3)), -abs(normal(4, 3)), normal(7, 3)):
        check(run(path, x), branches_and_loops, x)
    check(nn.GraphCell(cellc.load(path))(Tensor(x)), branches_and_loops, x)


class Sized(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.table = nn.Dense(4, 6), ms.Parameter(normal(8, 6))

    def construct(self, x):
        batch, length, _ = x.shape
        y = self.dense(x) + self.table[:length]
        steps = ops.arange(length * 2)[::-3] + min(batch, 2)
        return y.reshape(batch * 2, length, 3)[:, ::2], ops.softmax(y[:, -1]), steps, ops.pad(y, (0, 0, 1, batch))


def run_mindir(path, x):
    return nn.GraphCell(ms.load(path.with_suffix(".mindir")))(Tensor(x))


@pytest.mark.parametrize("format", ["ONNX", "MINDIR"])
@pytest.mark.parametrize("given", ["placeholder", "set_inputs", "both"])
def test_sizes_vary_and_keep_their_requirements(path, format, given):
    net, open_sizes = Sized(), Tensor(shape=[None, None, 4], dtype=ms.float32)
    if given != "placeholder":
        net.set_inputs(open_sizes)
    inputs = {"placeholder": [open_sizes], "set_inputs": [], "both": [ops.ones((2, 3, 4))]}[given]
    ms.export(net, *inputs, file_name=path.with_suffix(""), file_format=format)
    through = run if format == "ONNX" else run_mindir
    for x in (normal(1, 1, 4), normal(3, 8, 4), normal(2, 5, 4)):
        check(through(path, x), net, x)
    with pytest.raises(Exception, match=r"(?i)requires|broadcast|reshape|cannot"):
        through(path, normal(2, 9, 4))
    if format == "ONNX":
        assert any(node.name.startswith("requires N1 == min(8,N1)") for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("format", ["ONNX", "MINDIR"])
def test_sizes_that_must_be_equal_do_not_broadcast(path, format):
    def function(a, b):
        return ops.cat([a, a]) + b

    ms.export(function, *[Tensor(shape=[None], dtype=ms.float32)] * 2, file_name=path, file_format=format)

    def through(*arrays):
        return run(path, *arrays) if format == "ONNX" else nn.GraphCell(ms.load(f"{path}.mindir"))(*map(Tensor, arrays))

    check(through(normal(3), normal(6)), function, normal(3), normal(6))
    with pytest.raises(Exception, match="requires .* == " if format == "ONNX" else "(?i)reshape|cannot"):
        through(normal(3), normal(1))


def test_an_example_must_fit_what_is_declared(path):
    (net := Sized()).set_inputs(Tensor(shape=[None, 3, 4], dtype=ms.float32))
    with pytest.raises(ValueError, match="set_inputs has declared"):
        ms.onnx.export(net, ops.ones((2, 5, 4)), file_name=path)


def test_names_of_sizes_and_a_round_trip(path):
    net, axes = Sized(), {"in:0": {0: "batch size", -2: "length"}, "y": {1: "half"}}
    ms.onnx.export(
        net, ops.ones((2, 3, 4)), file_name=path, input_names=["in:0"], output_names=["y"], dynamic_axes=axes
    )
    graph = onnx.load(path).graph
    assert stated(graph.input) == {"in:0": ["batch size", "length", 4]}
    assert [*stated(graph.output).items()][:2] == [("y", ["2*batch size", "half", 3]), ("output1", ["batch size", 6])]
    program = cellc.load(path)
    for x in (normal(1, 2, 4), normal(3, 7, 4)):
        check(nn.GraphCell(program)(Tensor(x)), net, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": [0]}, "a dict as dynamic_axes"),
        ({"dynamic_axes": {"z": {0: "n"}}}, "one of x, output0 as a key"),
        ({"dynamic_axes": {"x": {2: "n"}}}, "one of the 2 axes of 'x'"),
        ({"dynamic_axes": {"x": {0: 1}}}, "from axes to names"),
        ({"dynamic_axes": {"x": {0: "n", 1: "n"}}}, "two sizes that differ: 3 and 2"),
        ({"dynamic_axes": {"x": {0: "n"}, "output0": {1: "n"}}}, "which is 5"),
        ({"input_names": "x"}, "a list of names as input_names"),
        ({"output_names": ["a", "b"]}, "distinct names"),
        ({"export_params": "no"}, "True or False as export_params"),
    ],
)
def test_a_bad_option_is_named_and_writes_nothing(path, options, message):
    with pytest.raises(ValueError, match=message):
        ms.onnx.export(nn.Dense(2, 5), ops.ones((3, 2)), file_name=path, **options)
    assert not path.exists()


def test_parameters_as_inputs(path):
    net, x, weight = nn.Dense(30, 20), normal(3, 30), normal(20, 30)
    ms.onnx.export(net, Tensor(x), file_name=path, keep_initializers_as_inputs=True)
    assert operators(path) == {"Gemm": 1}
    check(run(path, x), net, x)
    assert_same(run(path, x, weight=weight)[0], x @ weight.T + net.bias.asnumpy(), 1e-4, 1e-5)
    ms.onnx.export(net, Tensor(x), file_name=path, export_params=False)
    graph = onnx.load(path).graph
    assert (list(stated(graph.input)), list(graph.initializer)) == (["x", "weight", "bias"], [])
    assert_same(run(path, x, weight, np.ones(20, "f4"))[0], x @ weight.T + 1, 1e-4, 1e-5)


def test_external_weights_change_together_with_the_model(path, monkeypatch):
    monkeypatch.setattr(writing, "LARGEST", 0)
    old, new, x = nn.Dense(30, 300), nn.Dense(30, 300), normal(2, 30)
    ms.onnx.export(old, Tensor(x), file_name=path)
    with mock.patch.object(writing, "_write_model", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        ms.onnx.export(new, Tensor(x), file_name=path)
    assert sorted(each.name for each in path.parent.iterdir()) == ["m.onnx", "m.onnx.data"]
    check(run(path, x), old, x)
    ms.onnx.export(new, Tensor(x), file_name=path)
    assert sorted(each.name for each in path.parent.iterdir()) == ["m.onnx", "m.onnx.1.data"]
    renamed = path.rename(path.with_name("kept.onnx"))
    ms.onnx.export(old, Tensor(x), file_name=path)
    check(run(renamed, x), new, x)
    check(nn.GraphCell(cellc.load(path))(Tensor(x)), old, x)


def test_float64_loads_or_is_refused(path):
    x, pool = np.float64(normal(1, 2, 5, 5)), nn.AvgPool2d(2)
    ms.onnx.export(pool, Tensor(x), file_name=path)
    check(run(path, x), pool, x)
    for name, function in ("erf", ops.erf), ("conv", lambda x: ops.conv2d(x, x)):
        with pytest.raises(NotImplementedError, match=f"(?s){name} in f64.*test_onnx_writing.py"):
            ms.onnx.export(function, Tensor(x), file_name=path)


def test_gradients_and_maps_go_through_composites(path):
    def function(x):
        return ms.grad(lambda x: (ops.softmax(ops.relu(x)) * x).sum())(ops.sigmoid(x)), ms.vmap(ops.softmax, 1)(x)

    ms.onnx.export(function, Tensor(x := normal(3, 4)), file_name=path)
    check(run(path, x), function, x)
