"""MINDIR in both directions, and ONNX, which ONNX Runtime checks."""

import copy
import tarfile
from pathlib import Path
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
        if all(isinstance(each, Tensor) for each in expected):
            for through in [through_onnx] if depends_on_data(function, inputs) else [through_mindir, through_onnx]:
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


@pytest.mark.parametrize("through", [through_mindir, through_onnx])
def test_a_recurrent_layer_in_both_directions(tmp_path, through):
    layer, inputs = nn.GRU(2, 3, bidirectional=True), [Tensor(normal(3, 2, 2)), Tensor([3, 2])]
    assert_close(through(lambda x, n: layer(x, None, n), inputs, tmp_path), list(layer(inputs[0], None, inputs[1])))


def test_onnx_export_names_inputs_and_outputs(tmp_path):
    net, x, path = ms.nn.Dense(2, 1), ops.ones((1, 2)), tmp_path / "m.onnx"
    ms.onnx.export(net, x, file_name=path, input_names=["weight"], output_names=["x"])
    assert_same(onnxruntime.InferenceSession(path).run(["x"], {"weight": x.asnumpy()})[0], net(x).asnumpy(), 1e-6, 1e-6)
    with pytest.raises(ValueError, match="distinct names for 1 inputs"):
        ms.onnx.export(net, x, file_name=path, input_names=["a", "b"])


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


def test_what_mindspore_exported(tmp_path):
    """One small model of MindSpore 2.10 for each operator that is more than its class, named after that.

    The results are MindSpore's. Where it has no kernel for the CPU, they are those of the source under cellc,
    or PyTorch's for bicubic resizing.
    """
    with tarfile.open(Path(__file__).parents[2] / "fixtures" / "mindir.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    paths = sorted(tmp_path.glob("*.mindir"))
    assert len(paths) > 250
    for path in paths:
        with np.load(path.with_suffix(".npz")) as arrays:
            inputs, expected = ([arrays[name] for name in arrays if name.startswith(kind)] for kind in ("in", "out"))
        for got, want in zip(leaves(nn.GraphCell(ms.load(path))(*map(Tensor, inputs))), expected, strict=True):
            assert (np.shape(got), np.asarray(got).dtype) == (want.shape, want.dtype), path.stem
            np.testing.assert_allclose(np.asarray(got), want, 2e-3, 2e-4, err_msg=path.stem)


def test_updates_in_place_reach_views_and_nothing_else(tmp_path, mode):
    nodes = [("zero", 0), ("one", 1), ("token", None), ("flat", (6,)), ("y", "Neg", "x")]
    nodes += [("copy", "Reshape", "y", "flat"), ("row", "SelectExtView", "y", "zero", "one", "token")]
    nodes += [("_", "InplaceAddsExt", "row", "one", "one", "token"), ("both", "MakeTuple", "y", "copy")]
    x = numbers(2, 3)
    y, flat = nn.GraphCell(loaded(model_of(*nodes), tmp_path))(Tensor(x))
    assert_close([y, flat], [Tensor(np.float32([[0], [1]]) - x), Tensor(-x.ravel())])


def test_the_tuples_of_old_files(tmp_path):
    def padded(layout, ints):
        model = model_of(("y", "Pad", "x"))
        model.graph.node[0].attribute.add(name="paddings", type=7, ints=ints, ref_attr_name=layout)
        return nn.GraphCell(loaded(model, tmp_path))(Tensor(numbers(2, 3)))

    nested = "scalar:Tuple[Tuple[value1,value2,],Tuple[value3,value4,],],"
    assert padded(nested, [0, 1, 2, 3]).shape == (3, 8)
    for layout in (nested, "", "scalar:Tuple[value1,value2,],value3,]"):
        with pytest.raises(ValueError, match="3 values"):
            padded(layout, [0, 1, 2])


def test_what_is_not_understood_is_refused_by_name(tmp_path):
    def run(operator, *inputs, stated=(2, 3), **attributes):
        listed = [as_attribute(value, name) for name, value in attributes.items()]
        primitive = {"name": "P", "op_type": operator, "attribute": listed}
        model = model_of(("one", 1), ("y", "REF::P", "x", *inputs), primitives=[primitive])
        model.graph.node[1].attribute.add(name="shape", type=19, tensors=[{"dims": stated, "data_type": 1}])
        return nn.GraphCell(loaded(model, tmp_path))(Tensor(numbers(2, 3)))

    assert run("Log", scale=1, input_names=("x",)).shape == run("Softmax", "one", axis=1).shape == (2, 3)
    for message, inputs, attributes in [
        ("attribute base=2 of Log", ["Log"], {"base": 2}),
        ("attribute unheard=1 of Neg", ["Neg"], {"unheard": 1}),
        ("attribute axis=0 of Softmax", ["Softmax", "one"], {"axis": 0}),
        ("inputs of Neg, but it has 2", ["Neg", "one"], {}),
        (r"the file states f32\[3,2\]", ["Neg"], {"stated": (3, 2)}),
        ("does not compute all results", ["LogSigmoid"], {"stated": (-2,)}),
    ]:
        with pytest.raises(NotImplementedError, match=f"(?s){message}.*model.mindir"):
            run(*inputs, **attributes)


def test_a_copy_of_a_graph_cell_has_its_own_parameters(tmp_path):
    net, x = nn.Dense(2, 2), Tensor(numbers(1, 2))
    ms.export(net, x, file_name=tmp_path / "net", file_format="MINDIR")
    for program in (ms.compile(net, x), ms.load(tmp_path / "net.mindir")):
        other = copy.deepcopy(cell := nn.GraphCell(program))
        assert_close(other(x), net(x))
        for parameter in other.get_parameters():
            parameter.set_data(ops.zeros_like(parameter))
        assert_close([cell(x), other(x)], [net(x), x * 0])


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
    stop = mock.patch.object(mindir_writer, "_write_model", side_effect=KeyboardInterrupt)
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
