"""bfloat16 and complex numbers, against NumPy and SciPy."""

import ml_dtypes
import numpy as np
import pytest
import scipy.fft
from support import normal

import cellc
import mindspore as ms
from cellc.cli.conform.samples import calls, of_tensors
from cellc.frontend.ops.operator import OPERATORS
from cellc.frontend.trees import leaves
from cellc.ir.parser import parse
from cellc.ir.types import F64
from mindspore import Tensor, nn, ops

BF16 = ml_dtypes.bfloat16
Z, W = (normal(5, 5, seed=seed).astype("f8") + 1j * normal(5, 5, seed=seed + 1) for seed in (0, 2))


def test_casts_to_and_from_bfloat16_round_to_even(compile):
    halves = np.arange(1 << 16, dtype=np.uint32) << 16
    x = (halves[:, None] + np.uint32([0, 0x7FFF, 0x8000, 0x8001])).view(np.float32)
    narrow, wide = compile(lambda x: (y := x.astype(ms.bfloat16), y.float()), x)(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, x.astype(BF16).astype(np.float32))
    np.testing.assert_array_equal(narrow.astype(np.float32), wide)


def test_bfloat16_is_summed_in_float32(compile, tmp_path):
    x, layer = np.ones((8, 600), BF16), nn.Dense(600, 20, weight_init="ones", has_bias=False, dtype=ms.bfloat16)
    program = compile(lambda x: layer(x) + x.sum() * 0.5, x)
    program.save(tmp_path / "half.cellc")
    for result in (cellc.load(tmp_path / "half.cellc")(x), (layer(Tensor(x)) + Tensor(x).sum() * 0.5).asnumpy()):
        np.testing.assert_array_equal(result, np.full((8, 20), 3000, BF16), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [("bfloat16", "float16", "float32"), ("bfloat16", "int64", "bfloat16"), ("complex64", "float64", "complex128")],
)
def test_promotion(a, b, expected):
    assert (Tensor(1, getattr(ms, a)) + Tensor(1, getattr(ms, b))).dtype is getattr(ms, expected)


def formulas(xp, z, w):
    moved = xp.concatenate([z.T[::-1], w[[0, 3]]]).reshape(-1)
    sums = z.sum(0) + z.mean(1) + xp.cumsum(w, 0) + z @ w
    elementary = xp.exp(z) + xp.log(z) + xp.sqrt(w) + xp.sin(z) * xp.cos(w) + z**w
    norm = (np.linalg if xp is np else ops).norm(z)
    return z * w / (w - 2j), -z.conj(), moved, sums, elementary, abs(z), norm, xp.where(z == z.T, z, 0), z


def test_complex_arithmetic(compile):
    z, w = Z.astype("c8"), W.astype("c8")
    program = compile(lambda z, w: formulas(ms.numpy, z, w), z, w)
    assert str(parse(text := program.model.graph.text, program.model.graph.constants)) in text
    eager = formulas(ms.numpy, Tensor(z), Tensor(w))
    for expected, *results in zip(formulas(np, z, w), program(z, w), eager, strict=True):
        for result in results:
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_complex_division_does_not_overflow(compile):
    z = np.complex64([1e30 + 1e30j, 1e-30j])
    np.testing.assert_allclose(compile(lambda z: z / (z * 2), z)(z), 0.5)


def test_the_gradient_of_a_real_result_points_uphill():
    def function(z):
        return (abs(z * z @ Tensor(W) / (z + 3)) + ops.angle(z) + ops.exp(z).real()).sum()

    step = W * 1e-6
    z = Z
    slope = (ms.grad(function)(Tensor(z)).asnumpy().conj() * step).real.sum()
    np.testing.assert_allclose(slope, float(function(Tensor(z + step)) - function(Tensor(z - step))) / 2, rtol=1e-5)


@pytest.mark.parametrize("function", [ops.relu, ops.var, ops.floor, lambda z: z < z, lambda z: z.max()])
def test_what_has_no_rule_for_complex_numbers_refuses_them(function):
    with pytest.raises(TypeError, match=r"c64\[5,5\]"):
        function(Tensor(Z.astype("c8")))


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize(
    ("suffix", "args"), [("", (97 * 6, 0, "ortho")), ("2", ((5, 45),)), ("n", (None, None, "forward"))]
)
def test_fourier_transforms(kind, suffix, args):
    x = normal(3, 7, 40).astype("f8")
    x = x if kind in ("rfft", "ihfft") else x + 1j * x[::-1]
    expected = getattr(scipy.fft, kind + suffix)(x, *args)
    np.testing.assert_allclose(getattr(ops, kind + suffix)(Tensor(x), *args), expected, atol=1e-10, strict=True)


def test_a_compiled_fourier_transform(compile):
    x = normal(3, 128)
    np.testing.assert_allclose(compile(ops.rfft, "f32[N,128]")(x), np.fft.rfft(x), atol=1e-4)


def test_operators_that_take_complex_numbers_continue_their_real_formulas():
    """Just off the real axis, the imaginary part of such a function is its slope."""
    have_other_rules = {"Abs", "Real", "Imag", "Conj", "Angle", "adjoint", "Cast", "astype"}
    checked, wrong = 0, []
    for operator in OPERATORS:
        if operator.name in have_other_rules or operator.name.endswith("norm") or F64 not in operator.dtypes:
            continue
        for args, attrs in calls(operator, [F64]):
            function, inputs = of_tensors(operator, args, attrs)

            def moved(by, function=function, inputs=inputs):
                results = leaves(function(*(x + by if x.dtype == ms.float64 else x for x in inputs)))
                return [y.asnumpy() for y in results if isinstance(y, Tensor) and y.dtype.numpy.kind in "fc"]

            try:
                results = moved(1e-7j)
            except TypeError:
                continue
            for result, ahead, behind in zip(results, moved(1e-7), moved(-1e-7), strict=True):
                checked, known = checked + 1, np.isfinite(ahead)
                if not np.allclose(result.imag[known], (ahead[known] - behind[known]) / 2, 1e-3, 1e-10):
                    wrong.append(operator.name)
    assert checked > 100
    assert not wrong
