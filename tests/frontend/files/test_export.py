"""MINDIR in both directions, and ONNX, which ONNX Runtime checks."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
from support import assert_same, normal, numbers
from support.files import loaded, model_of
from support.samples import calls, depends_on_data, each_operator, is_checked_fully

import mindspore as ms
from cellc.cli.conform.samples import assert_close, of_tensors
from cellc.frontend.files import messages
from cellc.frontend.files.mindir import writer as mindir_writer
from cellc.frontend.files.mindir.values import as_attribute
from cellc.frontend.trees import leaves
from cellc.ir.types import F32, I32, type_of
from mindspore import Parameter, Tensor, nn, ops


def through_onnx(function, inputs, folder):
    ms.export(function, *inputs, file_name=folder / "model", file_format="onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = {each.name: x.asnumpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}
    return list(map(Tensor, session.run(None, feed)))


def through_mindir(function, inputs, folder):
    ms.export(function, *inputs, file_name=folder / "model", file_format="MINDIR")
    return leaves(nn.GraphCell(ms.load(folder / "model.mindir"))(*inputs))


@each_operator
def test_every_operator_survives_both_formats(operator, request, tmp_path):
    overflows = operator.name in ("Pow", "ReduceProd", "prod")  # what an integer does then is up to the runtime
    dtypes = [dtype for dtype in (F32, I32)[: 2 - overflows] if dtype in operator.dtypes]
    dtypes = dtypes if is_checked_fully(operator, request) else dtypes[:1]
    for args, attrs in calls(operator, request, dtypes):
        function, inputs = of_tensors(operator, args, attrs)
        expected = leaves(function(*inputs))
        if all(isinstance(each, Tensor) for each in expected) and not depends_on_data(function, inputs):
            for through in (through_mindir, through_onnx):
                assert_close(through(function, inputs, tmp_path), expected)


@pytest.mark.parametrize("through", [through_mindir, through_onnx])
def test_a_model_with_weights(tmp_path, through):
    layers = (
        nn.Conv2d(3, 4, 3, has_bias=True),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(3, 2, "same"),
        nn.Flatten(),
        nn.Dense(36, 5),
    )
    net, x = nn.SequentialCell(*layers), Tensor(normal(2, 3, 6, 6))
    assert_close(through(net, [x], tmp_path / "new földer"), [net(x)])


def test_onnx_keeps_small_arguments_of_expm1_and_log1p(tmp_path):
    x = Tensor(np.float32([1e-20, -3e-6, 0.5, 50, np.inf]))
    for got, exact in zip(
        through_onnx(lambda x: (ops.expm1(x), ops.log1p(x)), [x], tmp_path), (np.expm1, np.log1p), strict=True
    ):
        assert_same(got, exact(x.asnumpy()), rtol=1e-5)


class Swap(nn.Cell):
    def __init__(self):
        super().__init__()
        self.a, self.b = Parameter(numbers(3)), Parameter(numbers(3, seed=1))

    def construct(self, x):
        old = self.a * 1
        self.a, self.b = self.b + x, old
        return old


def test_assignments_go_into_mindir_and_are_refused_by_onnx(tmp_path, mode):
    net, x = Swap(), Tensor(numbers(3, seed=2))
    ms.export(net, x, file_name=tmp_path / "swap", file_format="MINDIR")
    program = ms.load(tmp_path / "swap.mindir")
    cell = nn.GraphCell(program)
    assert [name for name, _ in cell.parameters_and_names()] == ["a", "b"]
    for _ in range(4):
        assert_same(cell(x), expected := net(x))
        assert_same(program(x), expected)
    with pytest.raises(NotImplementedError, match="assigns to a Parameter"):
        ms.export(net, x, file_name=tmp_path / "swap", file_format="ONNX")


def test_settings_as_inputs_and_as_attributes(tmp_path):
    stack = {"name": "Stack:1", "op_type": "Stack", "attribute": [as_attribute(1, "axis"), as_attribute(2, "num")]}
    nodes = [
        ("two", 2),
        ("half", 42),
        ("last", (-1,)),
        ("sum", "AddExt", "x", "x", "two"),
        ("soft", "Softmax", "sum", "last"),
    ]
    nodes += [("both", "make_list", "soft", "x"), ("y", "REF::Stack:1", "both"), ("z", "Cast", "y", "half")]
    program, x = loaded(model_of(*nodes, primitives=[stack]), tmp_path), normal(2, 3)
    for x in (normal(2, 3), normal(5, 4)):  # a GraphCell takes other shapes, as MindSpore's does
        expected = np.float16(np.stack([np.exp(3 * x) / np.exp(3 * x).sum(1, keepdims=True), x], 1))
        assert_same(nn.GraphCell(program)(Tensor(x)), expected, 2e-3)
    assert (program.inputs, program(normal(2, 3)).shape) == ({"x": type_of(normal(2, 3))}, (2, 2, 3))


def test_what_mindspore_writes_for_padded_pooling(tmp_path):
    settings = {"ksize": (1, 3, 3), "strides": (1, 2, 2), "pads": (0, 1, 1), "dilation": (1, 1, 1), "ceil_mode": False}
    pool = {
        "name": "P",
        "op_type": "MaxPool3DWithArgmax",
        "attribute": [as_attribute(v, k) for k, v in settings.items()],
    }
    nodes = [("shape", (1, 1, 1, 2, 3)), ("cube", "Reshape", "x", "shape"), ("both", "REF::P", "cube")]
    first, second = (model_of(*nodes, ("n", n), ("y", "TupleGetItem", "both", "n"), primitives=[pool]) for n in (0, 1))
    x = np.float32([[1, 5, 2], [3, 4, 6]])
    assert loaded(first, tmp_path)(x).ravel().tolist() == [5, 6]
    with pytest.raises(NotImplementedError, match="result 1 is read"):
        loaded(second, tmp_path)(x)


def test_a_branch(tmp_path, mode):
    nodes = [
        ("zero", np.float32(0)[...]),
        ("top", "Max", "x"),
        ("c", "Greater", "top", "zero"),
        ("a", "Partial", "yes", "x"),
    ]
    nodes += [("b", "Partial", "no", "x"), ("chosen", "Switch", "c", "a", "b"), ("y", "REF::chosen")]
    model = model_of(*nodes, functions=[("yes", [("p", "Neg", "x")]), ("no", [("q", "Square", "x")])])
    cell, x = nn.GraphCell(loaded(model, tmp_path)), abs(normal(2, 3))
    assert_close([cell(Tensor(x)), cell(Tensor(-x))], [Tensor(-x), Tensor(x * x)])


def test_unsupported_operators_are_named(tmp_path):
    with pytest.raises(NotImplementedError, match=r"model.mindir: cellc has no operator AllReduce, Unheard\."):
        loaded(model_of(("y", "Unheard", "x"), ("z", "AllReduce", "y")), tmp_path)


def test_a_damaged_file_is_named(tmp_path):
    ms.export(
        nn.Dense(2, 2), Tensor(numbers(1, 2)), file_name=(path := tmp_path / "model.mindir"), file_format="MINDIR"
    )
    content = path.read_bytes()
    for end in range(0, len(content) - 2, 7):
        path.write_bytes(content[:end])
        with pytest.raises(ValueError, match=r"model\.mindir is "):
            ms.load(path)
    for change in (
        {"little_endian": False},
        {"mind_ir_version": 4},
        {"graph": {"parameter": [{"dims": [9], "data_type": 1}]}},
    ):
        (model := messages.Model.FromString(content)).MergeFrom(messages.Model(**change))
        with pytest.raises(ValueError, match=r"model\.mindir is "):
            loaded(model, tmp_path)
    with pytest.raises(ValueError, match=r"model\.mindir is damaged at 'TupleGetItem'"):
        loaded(model_of(("y", "TupleGetItem", "x")), tmp_path)(numbers(2, 3))


def test_a_large_export_that_stops_between_its_files_leaves_the_old_model(tmp_path, monkeypatch):
    monkeypatch.setattr(mindir_writer, "EXTERNAL_FROM", 0)
    old, new, x = nn.Dense(2, 5), nn.Dense(2, 5), Tensor(numbers(1, 2))
    ms.export(old, x, file_name=tmp_path / "big", file_format="MINDIR")
    stop = mock.patch.object(mindir_writer, "write_atomically", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        ms.export(new, x, file_name=tmp_path / "big", file_format="MINDIR")
    assert_same(ms.load(tmp_path / "big_graph.mindir")(x), old(x), 1e-6)
    ms.export(new, x, file_name=tmp_path / "big", file_format="MINDIR")
    assert_same(ms.load(tmp_path / "big_graph.mindir")(x), new(x), 1e-6)
    assert len(list((tmp_path / "big_variables").iterdir())) == 1


def test_external_weights_stay_in_the_models_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(mindir_writer, "EXTERNAL_FROM", 0)
    net, x, folder = nn.Dense(2, 5), Tensor(numbers(1, 2)), tmp_path / "inside"
    ms.export(net, x, file_name=folder / "big", file_format="MINDIR")
    assert_same(ms.load(folder / "big_graph.mindir")(x), net(x), 1e-6)
    model, data = (
        messages.Model.FromString((folder / "big_graph.mindir").read_bytes()),
        folder / "big_variables" / "data_0",
    )
    assert data.stat().st_size == 3 * 64
    (secret := tmp_path / "secret").write_bytes(data.read_bytes())
    (folder / "link").symlink_to(secret)
    for location in ("../secret", str(secret), "link", "big_variables/../../secret"):
        model.graph.parameter[0].external_data.location = location
        with pytest.raises(ValueError, match="outside its own folder"):
            loaded(model, folder)
    data.write_bytes(bytes(70))
    with pytest.raises(ValueError, match="missing or too short"):
        ms.load(folder / "big_graph.mindir")
