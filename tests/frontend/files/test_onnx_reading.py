"""ONNX models, against ONNX Runtime."""

import importlib
import importlib.util
import os
import re
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from support import assert_same, normal
from support.onnx_models import ATTENTION, CONTROL, IMAGES, model_from

import cellc
from cellc.backends.build import passes_for
from cellc.backends.cpu.target import host
from cellc.cli.main import main
from cellc.frontend.files.onnx import graphs
from cellc.ir.errors import BoundsError, FileError, ShapeError, UnsupportedError
from cellc.ir.interpreter import interpret
from cellc.ir.parser import thaw
from cellc.ir.primitives import ATTENTION as FUSED_ATTENTION
from cellc.ir.primitives import COND, LOOP, MEASURE, SELECT, SIZE, WHILE
from cellc.passes.simplify.nan_guards import move_nan_guards
from mindspore import Tensor, grad, nn


@pytest.fixture
def saved(tmp_path):
    def save(model, *args, **weights):
        onnx.save(model_from(model, *args, **weights) if isinstance(model, str) else model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def expected_of(path, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)})


def assert_matches(results, expected, tolerance=2e-5):
    for result, wanted in zip(results if isinstance(results, tuple | list) else [results], expected, strict=True):
        assert_same(result, wanted, tolerance, tolerance)


def check(path, *calls, tolerance=2e-5):
    """Eagerly, and as one graph for all the calls, which NumPy runs. Returns that graph."""
    model = (program := cellc.load(path)).model
    graph, cell = thaw(model.graph), nn.GraphCell(program)
    for arrays in calls:
        expected = expected_of(path, arrays)
        assert_matches(cell(*map(Tensor.from_numpy, arrays)), expected, tolerance)
        assert_matches(interpret(graph, [*arrays, *(slot.values() for slot in model.slots)]), expected, tolerance)
    return graph


def codes(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def test_one_program_serves_all_sizes_with_a_fused_attention(saved):
    program = cellc.load(path := saved(ATTENTION, w=normal(32, 32) / 8))
    for lengths in ([5], [19, 0, 7]):  # a sequence of none has only hidden keys
        arrays = normal(len(lengths), max(lengths), 32), np.arange(max(lengths)) < np.array(lengths)[:, None]
        assert_matches(program(*arrays), expected_of(path, arrays))
    graph = thaw(program.model.graph)
    assert not graph.ordered(MEASURE)
    for name, run in passes_for(host()).items():
        run(graph)
        if name == "attention":
            break
    assert len(graph.ordered(FUSED_ATTENTION)) == 1


def test_a_guard_against_nan_gives_the_same_behind_the_product(saved):
    text = """(float[4, 3] scores, float[3, 3] v) => (float[4, 3] y) <float zero = {0}> {
        p = Softmax(scores)  is_nan = IsNaN(p)  guarded = Where(is_nan, zero, p)  y = MatMul(guarded, v) }"""
    scores, v = normal(4, 3), normal(3, 3)
    scores[0], scores[1, 1], scores[2, 0], v[0, 1], v[2, 2] = -np.inf, np.nan, np.inf, np.inf, np.nan
    graph = check(path := saved(text), [scores, v])
    move_nan_guards(graph)
    assert graph.outputs[0].node.prim is SELECT
    assert_matches(interpret(graph, [scores, v]), expected_of(path, [scores, v]))


def test_a_fixed_size_of_a_varying_shape_is_a_constant(saved):
    text = """(float[n, 4] x) => (float[n, 4] y) <int64 last = {-1}> {
        shape = Shape(x)  width = Gather(shape, last)  real = Cast<to = 1>(width)  y = Div(x, real) }"""
    assert not check(saved(text), [normal(3, 4)]).ordered(SIZE)


def test_shapes_of_images_stay_formulas(saved):
    graph = check(saved(IMAGES, filters=normal(3, 2, 3, 2)), [normal(1, 2, 5, 6)], [normal(2, 2, 8, 11)])
    assert not graph.ordered(MEASURE)


def test_sizes_that_pass_through_floats_stay_formulas(saved):
    text = """(float[n] x) => (int64[?] y) <float half = {2}, int64 zero = {0}, int64 one = {1}> {
        count = Size(x)  real = Cast<to = 1>(count)  part = Div(real, half)  whole = Ceil(part)
        limit = Cast<to = 7>(whole)  y = Range(zero, limit, one) }"""
    assert not check(saved(text), [normal(7)], [normal(4)]).ordered(MEASURE)


@pytest.mark.parametrize(
    ("nodes", "values"),
    [
        ("y = Reshape(x, a)", [[0, -1], [-1, 2], [3, 8]]),
        ("y = Expand(x, a)", [[1, 6], [4, 1]]),
        ("y = Tile(x, a)", [[1, 2], [3, 0]]),
        ("p = Concat<axis = 0>(a, a)  y = Pad(x, p)", [[1, 2], [-1, 0]]),
        ('p = Concat<axis = 0>(a, a)  y = Pad<mode = "reflect">(x, p)', [[1, 2], [-1, 3]]),
        ("s, e = Split<num_outputs = 2>(a)  y = Slice(x, s, e, one)", [[1, 4], [-2, 99], [5, 2]]),
        ("s, e = Split<num_outputs = 2>(a)  y = Slice(x, s, e, one, back)", [[4, 1], [-1, -99], [-99, -99]]),
    ],
)
def test_sizes_from_data_are_measured(nodes, values, saved):
    text = (
        f"(float[4, 6] x, int64[2] a) => (float[?, ?] y) <int64[1] one = {{1}}, int64[1] back = {{-2}}> {{ {nodes} }}"
    )
    assert check(saved(text), *([normal(4, 6), np.array(each)] for each in values)).ordered(MEASURE)


def test_branches_loops_and_functions_are_nodes(saved):
    graph = check(saved(CONTROL), [normal(2, 3), np.array(2)], [normal(11, 3) + 9, np.array(50)])
    assert [len(graph.ordered(each)) for each in (COND, WHILE, LOOP)] == [1, 1, 2]


def test_a_graph_cell_compiles_a_model(saved, mode):
    arrays = normal(3, 3), np.array(3)
    assert_matches(nn.GraphCell(cellc.load(path := saved(CONTROL)))(*map(Tensor, arrays)), expected_of(path, arrays))


def test_a_graph_cell_has_gradients(saved):
    text = "(float[n, 3] x) => (float[n, 4] y) { z = Gemm<transB = 1>(x, w)  y = LogSoftmax(z) }"
    cell, x = nn.GraphCell(cellc.load(saved(text, w=(w := normal(4, 3))))), normal(5, 3)
    shares = np.exp(x @ w.T) / np.exp(x @ w.T).sum(1, keepdims=True)
    (gradient,) = grad(cell, None, cell.trainable_params())(Tensor(x))
    assert_same(gradient, (1 - 4 * shares).T @ x, 1e-5, 1e-5)


def test_a_loop_may_gather_a_sequence(saved):
    text = """(float[3, 2] x) => (float[2, 3] y) <int64 count = {3}, bool yes = {1}> {
        none = SequenceEmpty()
        all = Loop(count, yes, none) <body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
            d = Identity(c)  row = Gather(x, i)  t = SequenceInsert(s, row) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all) }"""
    check(saved(text), [normal(3, 2)])


def test_a_branch_on_a_size_whose_arms_differ_in_rank_becomes_a_requirement(saved):
    text = """(float[2, n] x) => (float y) <int64[1] one = {1}> {
        size = Shape<start = 1>(x)  is_one = Equal(size, one)
        z = If(is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
            else_branch = b () => (float[] q) { q = Neg(x) }>
        y = ReduceSum<keepdims = 0>(z) }"""
    graph = check(saved(text), [normal(2, 5)])
    with pytest.raises(ShapeError, match="!= 1"):
        interpret(graph, [normal(2, 1)])


@pytest.mark.parametrize(
    ("operator", "gates", "options"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", clip = 0.7, input_forget = 1"),
        ("GRU", 3, ", linear_before_reset = 1"),
        (
            "GRU",
            3,
            ', activations = ["HardSigmoid", "Softsign", "Sigmoid", "Tanh"], activation_alpha = [0.3]',
        ),
        ("RNN", 1, ', activations = ["Relu", "Tanh"]'),
    ],
)
def test_recurrent_layers(operator, gates, options, saved):
    text = f"""(float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 4] y, float[2, n, 4] h) {{
        y, h = {operator}<hidden_size = 4, direction = "bidirectional"{options}>(x, w, r, b, lengths) }}"""
    weights = {"w": normal(2, 4 * gates, 3), "r": normal(2, 4 * gates, 4) / 2, "b": normal(2, 8 * gates)}
    check(saved(text, **weights), [normal(5, 3, 3), np.int32([5, 0, 2])])


def test_boxes_are_suppressed_as_in_onnx_runtime(saved):
    text = """(float[n, k, 4] boxes, float[n, 3, k] scores) => (int64[?, 3] y)
        <int64[1] most = {6}, float[1] overlap = {0.2}, float[1] least = {-0.5}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    check(saved(text), [normal(2, 30, 4), normal(2, 3, 30)], [normal(1, 4, 4), normal(1, 3, 4) - 9])


@pytest.mark.parametrize("depth", [37, 1088])
def test_products_of_bytes_are_exact_in_a_program(depth, saved):
    text = f"(uint8[n, {depth}] a, uint8 zero) => (int32[n, 24] y) {{ y = MatMulInteger(a, b, zero, b_zero) }}"
    a, b, b_zero = codes(5, depth), codes(depth, 24, dtype=np.int8), codes(24, dtype=np.int8)
    a[0], b[:, 0], a[0, 0], b[0, 0] = 0, -128, 1, -127  # an odd sum beyond what float32 holds
    program = cellc.load(saved(text, b=b, b_zero=b_zero))
    assert_same(program(a, np.array(201, np.uint8)), (a.astype(np.int32) - 201) @ (b.astype(np.int32) - b_zero))


def test_weights_of_four_bits_are_widened(saved):
    model = model_from(
        "(float[2, 4] x) => (float[2, 3] y) { w = DequantizeLinear<axis = 0, block_size = 2>(q, s)  y = MatMul(x, w) }",
        21,
        s=normal(2, 3),
    )
    model.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, (4, 3), range(-8, 4)))
    check(saved(model), [normal(2, 4)])


ANGLES = {"cos": np.cos(normal(9, 8)), "sin": np.sin(normal(9, 8))}


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = com.microsoft.FastGelu(x, b)", {"b": normal(32)}),
        ("y = com.microsoft.BiasGelu(x, b)", {"b": normal(32)}),
        ("y = com.microsoft.QuickGelu(x)", {}),
        ("y = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(x, w)", {"w": normal(32, 32)}),
        ("y = com.microsoft.SkipLayerNormalization(x, x, b, b, b)", {"b": normal(32)}),
        ('z, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, x, b)  y = Add(z, s)', {"b": normal(32)}),
        (
            "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, lengths)",
            {"w": normal(32, 96) / 6, "b": normal(96), "lengths": np.int32([3, 2])},
        ),
        (
            "y = com.microsoft.MultiHeadAttention<num_heads = 4>(x, x, x, b, mask, bias)",
            {"b": normal(96), "mask": np.int32([[1, 0, 1], [1, 1, 1]]), "bias": normal(1, 4, 3, 3)},
        ),
        (
            "z, n = com.microsoft.EmbedLayerNormalization(ids, ids, w, w, w, b, b)  y = Add(x, z)",
            {"ids": np.int32([[4, 0, 1], [2, 2, 3]]), "w": normal(5, 32), "b": normal(32)},
        ),
        ("y = SimplifiedLayerNormalization(x, b)", {"b": normal(32)}),
        ("y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, at, cos, sin)", {"at": [2], **ANGLES}),
        (
            "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)",
            {"w": codes(32, 32), "s": normal(32) / 99, "z": codes(32)},
        ),
        (
            "y = com.microsoft.MatMulNBits<K = 32, N = 32, bits = 4, block_size = 16>(x, w, s, z)",
            {"w": codes(32, 2, 8), "s": normal(64) / 9, "z": codes(32)},
        ),
        (
            """q = QuantizeLinear(x, s, z)  r = com.microsoft.QLinearAdd(q, s, z, w, s, z, t, z)
            y = DequantizeLinear(r, t, z)""",
            {"w": codes(32), "s": np.float32(0.02), "t": np.float32(0.0317), "z": np.uint8(120)},
        ),
    ],
    ids=lambda each: each.partition("(")[0][-20:] if isinstance(each, str) else "",
)
def test_operators_of_onnx_runtime(nodes, weights, saved):
    check(saved(f"(float[n, t, 32] x) => (float[n, t, 32] y) {{ {nodes} }}", **weights), [normal(2, 3, 32)])


@pytest.mark.parametrize("format", ["QOperator", "QDQ"])
def test_what_onnx_runtime_quantizes(format, saved):
    text = """(float[n, 4, 6, 6] x) => (float[n, 9] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, wide, b)  s = Sigmoid(a)  m = Mul(a, s)
        c = Conv(m, narrow)  l = LeakyRelu(c)  r = Add(l, x)  j = Concat<axis = 1>(r, m)
        p = MaxPool<kernel_shape = [2, 2]>(j)  g = GlobalAveragePool(p)  f = Flatten(g)
        y = Gemm<transB = 1>(f, w, d) }"""
    weights = {
        "wide": normal(4, 4, 3, 3) / 6,
        "b": normal(4),
        "narrow": normal(4, 4, 1, 1),
        "w": normal(9, 8),
        "d": normal(9),
    }
    path, batches = saved(text, **weights), iter([{"x": normal(8, 4, 6, 6)}, None])
    options = {"quant_format": quantization.QuantFormat[format], "per_channel": True, "reduce_range": True}
    options["activation_type"] = quantization.QuantType.QUInt8
    quantization.quantize_static(path, path.with_stem("bytes"), SimpleNamespace(get_next=batches.__next__), **options)
    check(path.with_stem("bytes"), [normal(3, 4, 6, 6)])


def test_grouped_queries_with_a_past(saved):
    text = """(float[1, t, 32] q, float[1, t, 16] k, float[1, 1, p, 16] past, int32[1] last, int32 total)
        => (float[1, t, 32] y, float[1, 1, ?, 16] keys, float[1, 1, ?, 16] values) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
            q, k, k, past, past, last, total, cos, sin) }"""

    def call(new, old, total):
        return [
            normal(1, new, 32),
            normal(1, new, 16),
            normal(1, 1, old, 16),
            np.int32([total - 1]),
            np.array(total, "i4"),
        ]

    check(path := saved(text, **ANGLES), call(4, 0, 4), call(1, 4, 5), call(2, 3, 5))
    with pytest.raises(BoundsError, match="GroupQueryAttention"):  # a past that is a buffer, filled in part
        nn.GraphCell(cellc.load(path))(*map(Tensor.from_numpy, call(1, 8, 5)))


def test_names_are_the_models_own(saved, tmp_path):
    model = model_from(
        '(float["batch size", 16] x) => (float[?, 16] y, float[?, 16] z) { y = MatMul(x, w)  z = Neg(y) }',
        w=normal(16, 16),
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "input:0"
    model.graph.output[1].name = model.graph.node[1].output[0] = "past/0.key"
    path, x = saved(model), normal(3, 16)
    assert [each.name for each in nn.GraphCell(cellc.load(path)).trainable_params()] == ["w"]
    assert not main(["compile", str(path), "-o", str(tmp_path / "m.cellc"), "--weights", "bf16"])
    program = cellc.load(tmp_path / "m.cellc")
    assert {name: str(type) for name, type in program.inputs.items()} == {"input:0": "f32[batch_size,16]"}
    assert program.signature.result_names() == ["y", "past/0.key"]
    results, expected = program(**{"input:0": x}), expected_of(path, [x])
    assert_matches(results, expected, 0.1)
    assert not np.allclose(results[0], expected[0], 1e-4, 1e-4)


def test_an_input_must_have_the_type_that_the_model_states(saved):
    cell = nn.GraphCell(cellc.load(saved("(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }")))
    with pytest.raises(ShapeError, match=r"needs f32\[n,2\] as x, but got f32\[1,3\]"):
        cell(Tensor(normal(1, 3)))
    with pytest.raises(TypeError, match=r"but got i64\[1,2\]"):
        cell(Tensor([[1, 2]]))


def test_all_that_is_unsupported_is_named_at_once(saved):
    text = """(float[2] x, bool c) => (float[2] y) {
        a = own.First(x)  b = com.microsoft.Gelu<fast = 1>(a)
        y = If(c) <then_branch = t () => (float[2] p) { p = own.Second(b) },
            else_branch = e () => (float[2] q) { q = Neg(b) }> }"""
    with pytest.raises(UnsupportedError, match=r"(?s)Gelu's attribute fast, own.First, own.Second.*model\.onnx"):
        cellc.load(saved(text))


@pytest.mark.parametrize(
    ("nodes", "opset", "error", "message"),
    [
        ("y = Relu<alpha = 1.0>(x)", 18, UnsupportedError, "the attribute alpha of the Relu"),
        ("y = Add(x, x)", 6, UnsupportedError, "Add of opset 6"),
        ("y = Relu(x)", 999, UnsupportedError, "but got 999"),
        ("y = Cast<to = 17>(x)", 19, UnsupportedError, "the dtype float8e4m3fn"),
        ('y = DepthToSpace<blocksize = 1, mode = "RDC">(x)', 18, UnsupportedError, "mode='RDC'"),
        ("y = Elu<alpha = 1>(x)", 18, FileError, "needs the type FLOAT for its attribute alpha"),
        ("y = Add(x, z)", 18, FileError, "'z' is not defined"),
        ("z = Neg(y)  y = Neg(z)", 18, FileError, "depends on itself"),
        ("y = Shape(x)", 18, FileError, "not what it states"),
        ("s = Size(x)  y = Add(x, s)", 18, TypeError, r"Add of opset 18 is not defined for \(f32"),
    ],
)
def test_what_is_not_understood_is_refused(nodes, opset, error, message, saved):
    path = saved(f"(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) {{ {nodes} }}", opset)
    with pytest.raises(error, match=message) as caught:
        _ = cellc.load(path).model
    assert "model.onnx" in str(caught.value)


def test_functions_have_limits(saved, monkeypatch):
    def nested(depth, calls):
        bodies = [
            f"t = own.F{n + 1}(a)  b = own.F{n + 1}(t)" if calls == 2 else f"b = own.F{n + 1}(a)" for n in range(depth)
        ]
        header = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
        functions = [f"{header} F{n} (a) => (b) {{ {body} }}" for n, body in enumerate([*bodies, "b = Neg(a)"])]
        return saved("(float[2] x) => (float[2] y) { y = own.F0(x) }" + "\n".join(functions))

    assert_same(nn.GraphCell(cellc.load(nested(graphs.MAX_DEPTH - 1, 1)))(Tensor([1.0, 2.0])), np.float32([-1, -2]))
    with pytest.raises(UnsupportedError, match=f"more than {graphs.MAX_DEPTH} deep"):
        cellc.load(nested(graphs.MAX_DEPTH, 1))
    monkeypatch.setattr(graphs, "MAX_NODES", 1000)
    with pytest.raises(UnsupportedError, match="over 1,000 nodes"):
        cellc.load(nested(40, 2))


def test_external_data_lies_in_the_models_folder(tmp_path):
    (path := tmp_path / "inner" / "model.onnx").parent.mkdir()
    model = model_from("(float[2, 40] x) => (float[2, 40] y) { y = MatMul(x, w) }", w=normal(40, 40))
    onnx.save(model, path, save_as_external_data=True, location="weights")
    check(path, [normal(2, 40)])

    def load_with(**changes):
        changed = onnx.load(path, load_external_data=False)
        for each in changed.graph.initializer[0].external_data:
            each.value = changes.get(each.key, each.value)
        path.with_stem("changed").write_bytes(changed.SerializeToString())
        cellc.load(path.with_stem("changed"))

    (outside := tmp_path / "weights").write_bytes(bytes(6400))
    os.symlink(outside, path.with_name("link"))
    for location in ("../weights", str(outside), "link"):
        with pytest.raises(FileError, match="outside its own folder"):
            load_with(location=location)
    with pytest.raises(FileError, match="missing or too short"):
        load_with(offset="4")

    (linked := tmp_path / "snapshot").mkdir()  # as in Hugging Face's cache
    for name in ("model.onnx", "weights"):
        os.symlink(path.with_name(name), linked / name)
    assert_same(cellc.load(linked / "model.onnx").network.weights[0], normal(40, 40))


def test_hot_operators_follow_the_values_that_decide_their_shapes(saved):
    text = """(float[2, 3, 4] x, int64[1] axis, int64[2] shape) => (float[?, ?] y) <float three = {3}> {
        cubes = Pow(x, three)  sums = ReduceSum(cubes, axis)  first = Gather(sums, axis)  y = Reshape(first, shape) }"""
    cell, x = nn.GraphCell(cellc.load(saved(text))), normal(2, 3, 4)
    for axis, shape in [(0, (2, -1)), (1, (-1, 1)), (-1, (1, 3))] * 20:
        expected = (x**3).sum(axis, keepdims=True)[axis].reshape(shape)
        assert_same(cell(Tensor(x), Tensor([axis]), Tensor(shape)), expected, 1e-5, 1e-5)


def test_the_extra_is_named_if_it_is_missing(saved, monkeypatch):
    path = saved("(float x) => (float y) { y = Neg(x) }")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UnsupportedError, match='extra "onnx"'):
        cellc.load(path)


def test_conform_runs_the_node_tests(monkeypatch, capsys):
    """A few families of them, as ONNX takes seconds to make them all."""
    cases = importlib.import_module("onnx.backend.test.case.node")
    families = [
        "bernoulli",
        "convtranspose",
        "gathernd",
        "layernormalization",
        "qlinearconv",
        "resize",
        "scatternd",
        "split",
        "unique",
    ]
    monkeypatch.setattr(
        cases, "import_recursive", lambda _: [importlib.import_module(f"{cases.__name__}.{each}") for each in families]
    )
    assert not main(["conform", "--onnx", "--mode", "pynative", "-j", "1"])
    report = capsys.readouterr().out
    assert int(re.search(r"(\d+) passed", report)[1]) > 100 and "3 skipped" in report
