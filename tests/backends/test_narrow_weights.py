"""Weights of 16, 8 and 4 bits, against NumPy in float64."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, normal, numbers
from support.cuda import cuda_target
from support.narrow import assert_near, compile_for, decoded, quantized_targets, rounded, runnable, stored

import cellc
import mindspore as ms
from cellc.backends.cpu.target import host
from cellc.cli.main import main
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitives import PREPARE
from cellc.ir.types import BF16, F16, F32
from mindspore import Parameter, Tensor, nn, ops


def packed_dtypes(program):
    return {value.dtype for node in program.graph.ordered(PREPARE) for value in node.results}


@pytest.mark.parametrize("target", runnable("x86-64", "x86-64-v3"))
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_a_weight_that_is_cast_up_stays_narrow_and_exact(target, dtype):
    w = numbers(67, 301, dtype=dtype)
    w[5, 7], w[6, 0] = np.inf, np.nan
    weight = Parameter(Tensor(w))
    program = compile_for(target, lambda x: x @ weight.astype(ms.float32).T, "f32[N,301]")
    assert packed_dtypes(program) == {dtype}
    assert "register_tile" in program.kernels[-1].source
    for rows in (0, 1, 103):
        x = numbers(rows, 301) + np.float32(2**-10)  # more digits than 16 bits hold
        with np.errstate(invalid="ignore"):
            assert_same(program(x), (x.astype(float) @ w.astype(float).T).astype(F32))


@pytest.mark.parametrize(("depth", "columns", "width"), [(1100, 71, 0), (34, 21, 32), (35, 130, 0)])
def test_two_bfloat16_factors_are_summed_in_float32(depth, columns, width):
    w, x = numbers(columns, depth, dtype=BF16), numbers(2, 7, depth, dtype=BF16)
    weight = Parameter(Tensor(w))
    target = replace(host(), vector_bytes=min(width, host().vector_bytes)) if width else host()
    program = compile_for(target, lambda x: ops.dense(x, weight), x)
    assert packed_dtypes(program) == {BF16}
    assert "register_tile" in program.kernels[-1].source
    assert ("interleave=2" in str(program.graph)) == (target.has_bfloat16_dots and depth % 2 == 0)
    assert_same(program(x), (x.astype(float) @ w.astype(float).T).astype(F32).astype(BF16))


def test_the_products_of_a_bfloat16_gradient():
    x, w, g = (numbers(*shape, dtype=BF16) for shape in [(66, 40), (70, 40), (66, 70)])
    program = cellc.compile(ms.grad(lambda x, w, g: (ops.dense(x, w) * g).sum(), (0, 1)), x, w, g)
    assert str(program.graph).count("interleave=2") == (2 if host().has_bfloat16_dots else 0)
    for actual, (a, b) in zip(program(x, w, g), [(g, w), (g.T, x)], strict=True):
        assert_same(actual, (a.astype(float) @ b.astype(float)).astype(F32).astype(BF16))


def test_mixed_precision_packs_a_float32_parameter_in_16_bits():
    weight, x = Parameter(Tensor(w := numbers(3, 40, 24))), numbers(3, 9, 40, dtype=F16)
    program = cellc.compile(lambda x: x @ weight.astype(ms.float16), x)
    assert packed_dtypes(program) == {F16}
    assert_same(program(x), (x.astype(float) @ w).astype(F16))


@pytest.mark.parametrize("target", quantized_targets())
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantized_products_on_each_instruction_set(target, weights):
    w, x = normal(83, 1100), normal(103, 1100)
    w[0], w[1], x[0], x[1] = 3, -3, 5, -5  # the largest codes, on which sums of 16 bits would saturate
    w[2, 32:64], x[2, :32], w[3, 1099], w[4, 40], x[3, 7], x[4, 1099] = 0, 0, np.nan, np.inf, np.nan, -np.inf
    weight = Parameter(Tensor(w))
    varies = target == host()
    program = compile_for(target, lambda x: x @ weight.T, "f32[N,1100]" if varies else x, weights=weights)
    assert "quantized_tile" in program.kernels[-1].source
    expected = rounded(x) @ decoded(program, 1100).T
    assert np.isnan(expected).sum() == 2 * 83 + 2 * 103 - 4
    assert_near(program(x), expected)
    if varies:
        assert_near(program(x[5:6]), expected[5:6])
        assert program(x[:0]).shape == (0, 83)


@pytest.mark.parametrize(("weights", "bits", "error"), [("int8", 8.5, 0.006), ("int4", 4.5, 0.09)])
def test_quantized_weights_are_small_and_close_at_any_magnitude(weights, bits, error):
    w = normal(3, 64, 128) * np.float32([1e-20, 1, 1e20])[:, None, None]
    weight, x = Parameter(Tensor(w)), normal(3, 5, 128)
    program = cellc.compile(lambda x: ops.relu(x @ weight.swapaxes(1, 2)), x, weights=weights)
    assert sum(each.nbytes for each in stored(program).values()) == w.size * bits / 8
    found = decoded(program, 128)
    for actual, matrix, exact, rows in zip(program(x), found, w.astype(float), x, strict=True):
        assert np.linalg.norm(matrix - exact) < error * np.linalg.norm(exact)
        assert_near(actual, np.maximum(rounded(rows) @ matrix.T, 0))


@pytest.mark.cuda
@pytest.mark.parametrize(("weights", "rows"), [("int8", 1), ("int4", 5), ("bf16", 1)])
def test_a_gpu_computes_the_same_from_weights_that_stay_narrow(weights, rows):
    weight, x = Parameter(Tensor(normal(21, 70))), normal(rows, 70)
    cpu, gpu = (compile_for(each, lambda x: x @ weight.T, x, weights=weights) for each in (host(), cuda_target()))
    assert not packed_dtypes(gpu) and F32 not in [each.dtype for each in stored(gpu).values()]
    assert_near(gpu(x), cpu(x))


class Tied(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table, self.q, self.k = (Parameter(Tensor(normal(rows, 48))) for rows in (70, 32, 16))

    def construct(self, tokens):
        x = self.table[tokens]
        return ops.cat((x @ self.q.T, (self.k @ x.T).T), 1) @ self.table.T


@pytest.mark.parametrize(("weights", "error"), [("bf16", 0.01), ("int4", 0.15)])
def test_a_tied_table_is_stored_once_and_a_file_has_only_narrow_weights(weights, error, tmp_path):
    net, tokens = Tied(), np.int32([69, 0, 5])
    program = cellc.compile(net, tokens, weights=weights)
    exact = net(Tensor(tokens)).asnumpy()
    assert 0 < np.linalg.norm(program(tokens) - exact) < error * np.linalg.norm(exact)
    arrays = [slot.share() for slot in program.model.slots]
    assert [each.shape for each in arrays if len(each) == 70] == ([(70, 48)] if "f" in weights else [(70, 64), (70, 2)])
    assert F32 not in [each.dtype for each in arrays]
    assert_near(program(tokens), interpret(parse(program.model.graph.text), [tokens, *arrays])[0])
    # Kernels read only packed arrays, the table's lookup too.
    assert min(program.executable.persistent.outputs) >= len(arrays)
    program.save(tmp_path / "tied.cellc")
    assert_same(cellc.load(tmp_path / "tied.cellc")(tokens), program(tokens))
    assert_same(pickle.loads(pickle.dumps(program))(tokens), program(tokens))


def test_products_that_share_an_input_are_merged_and_programs_share_their_weights():
    layers, x = [nn.Dense(64, size) for size in (32, 16)], normal(5, 64)
    both = cellc.compile(lambda x: [layer(x) for layer in layers], x, weights="int4")
    alone = cellc.compile(layers[1], x, weights="int4")
    assert sum("quantized" in kernel.name for kernel in both.kernels) == 1
    assert set(alone.model.slots) < set(both.model.slots)
    assert_near(both(x)[1], rounded(x) @ decoded(alone, 64).T + layers[1].bias.asnumpy())


def test_narrow_weights_follow_their_parameters():
    weight, x = Parameter(Tensor(normal(8, 32)), "w"), normal(2, 32)
    program = cellc.compile(lambda x: x @ weight.T, x, weights="int8")
    before, double = program(x), cellc.compile(lambda: ops.assign(weight, weight * 2))
    weight.set_data(weight * 2)
    assert_same(program(x), before * 2)
    double()
    assert_same(program(x), before * 4)
    (loan := weight.asnumpy())[...] *= 2
    assert_same(program(x), before * 8)
    loan *= 2
    assert_same(program(x), before * 16)
    with pytest.raises(ValueError, match="'infer' has narrow weights, but 'train' updates one"):
        cellc.Bundle(infer=program, train=double)


def test_what_a_program_updates_or_convolves_stays_exact():
    weight, conv, x = Parameter(Tensor(w := normal(32, 32))), nn.Conv2d(32, 32, 1), normal(2, 32)

    def step(x):
        y = conv((x @ weight)[..., None, None])
        ops.assign(weight, weight + 1)
        return y

    with pytest.warns(UserWarning, match="no weight matrix to narrow"):
        program = cellc.compile(step, x, weights="int4")
    assert_near(program(x)[..., 0, 0], x.astype(float) @ w @ conv.weight.asnumpy()[..., 0, 0].T)
    assert_same(weight.asnumpy(), w + 1)


@pytest.mark.parametrize("weights", ["f16", "int8"])
def test_weights_inside_a_loop_and_a_branch_are_narrowed(weights):
    weight, x = Parameter(Tensor(normal(64, 32) / 6)), normal(9, 32)

    def repeat(x, count):
        while count > 0:
            x = ops.tanh(x @ weight[:32]) if count > 1 else -x
            count = count - 1
        return x

    program = cellc.compile(repeat, x, np.int32(3), weights=weights)
    assert F32 not in [each.dtype for each in stored(program).values()]
    expected = -np.tanh(np.tanh(x @ (w := weight.asnumpy()[:32])) @ w)
    assert_same(program(x, np.int32(3)), expected, atol=0.002 if weights == "f16" else 0.03)


def test_refusals(tmp_path):
    weight, x = Parameter(Tensor(normal(8, 32) * 1e5), "big"), normal(2, 32)
    with pytest.raises(ValueError, match=r"one of 'bf16', 'f16', 'int8', 'int4' or None .* 'int3'"):
        cellc.compile(lambda x: x @ weight.T, x, weights="int3")
    with pytest.raises(ValueError, match="big has numbers that are too large to be stored with f16"):
        cellc.compile(lambda x: x @ weight.T, x, weights="f16")(x)
    quantized = nn.GraphCell(cellc.compile(lambda x: x @ weight.T, x, weights="int8"))
    with pytest.raises(NotImplementedError, match="cannot be exported, because it has quantized weights"):
        ms.export(quantized, Tensor(x), file_name=str(tmp_path / "net"), file_format="MINDIR")


def test_the_command_line_narrows_saved_models(tmp_path, capsys):
    net, x, output = nn.Dense(64, 16), normal(5, 64), str(tmp_path / "narrow.cellc")
    ms.export(net, Tensor(x), file_name=str(tmp_path / "net"), file_format="MINDIR")
    cellc.compile(net, x).save(tmp_path / "net.cellc")
    for source in ("net.mindir", "net.cellc"):
        assert not main(["compile", str(tmp_path / source), "--weights", "int4", "-o", output])
        assert_same(cellc.load(output)(x), cellc.compile(net, x, weights="int4")(x))
    assert main(["compile", output, "--weights", "bf16", "-o", str(tmp_path / "again.cellc")])
    assert "quantized already" in capsys.readouterr().err
