"""`mindspore.numpy`, `mint` and Tensor's methods against NumPy."""

import numpy as np
import pytest
from support import assert_same, compile_and_check, normal, run
from support.arrays import ROWS, TIES, M, V, X, assert_values, changed, m, tensors, v, x

import mindspore as ms
import mindspore.mint.nn.functional as F
import mindspore.numpy as mnp
from mindspore import Parameter, Tensor, mint, ops

# Each is the same call of `mindspore.numpy` and of NumPy.
CALLS = [
    *(
        (name, M)
        for name in ("cbrt", "fix", "rint", "radians", "sum", "mean", "std", "ptp", "argmin", "cumsum", "flip")
    ),
    *((name, TIES[:, :5], 1) for name in ("nanmax", "nanmin", "nanvar", "nanstd", "nancumsum", "nansum")),
    *((name, M, V) for name in ("append", "dot", "outer", "isin", "divmod", "float_power", "cov", "corrcoef")),
    *((name, 5, 1, 4) for name in ("tril_indices", "triu_indices", "tri", "eye")),
    *(
        (name, a, b, mode)
        for name in ("convolve", "correlate")
        for a, b in ((V, M[0, :4]), (V[:2], V))
        for mode in ("full", "same", "valid")
    ),
    *(("pad", M, ((1, 6), (2, 0)), mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")),
    *(("digitize", M, np.sort(V)[::way], right) for way in (1, -1) for right in (False, True)),
    ("linspace", V, 2.0, 4, False),
    ("logspace", 0, 2, 5, True, 3.0),
    ("geomspace", -1, -8, 4),
    ("meshgrid", V, V[:2]),
    ("indices", (2, 3)),
    ("expand_dims", M, (0, -1)),
    ("roll", X, 2, (0, 2)),
    ("rollaxis", X, 2, 1),
    ("split", X, 2, 1),
    ("take_along_axis", M, ROWS[None], 1),
    ("select", [M > 1, M > 0], [M, -M], 9),
    ("choose", ROWS, [V[:4], M[0, :4], 7]),
    ("diff", M, 1, 1, 0.5),
    ("ediff1d", M, V, 1.0),
    ("average", M, 1, V * V),
    ("cross", M.T[:, :3], X, -1, 0, 1),
    ("interp", M, np.sort(V), V),
    ("polyval", V, M),
    ("diag", M, 1),
    ("vander", V, 3, True),
    ("array_equal", TIES, TIES, True),
    ("swapaxes", X, 1, 2),
    ("gradient", M, 2.0, 0.5),
    ("unwrap", M * 4, 4.0, 0),
    *((name, V, M[0, :3]) for name in ("polyadd", "polysub", "polymul")),
    ("polyder", V, 2),
    ("polyint", V, 2, [1.0, 2.0]),
    ("histogram", M, 3),
    ("histogram", M, [-1, 0, 0.5], None),
    ("histogram", ROWS[2:], 2),
    ("histogram2d", M[0], V, [2, 3]),
    ("intersect1d", ROWS, ROWS[:2] + 2, False, True),
    ("setdiff1d", ROWS, ROWS[1:2]),
    ("unravel_index", ROWS + 3, (2, 3), "F"),
    ("ravel_multi_index", [ROWS, ROWS + 1], (2, 3), "wrap", "F"),
    ("apply_along_axis", lambda line: line[:2, None] * line, 1, X),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_like_numpy(call):
    name, *args = call
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(*args)
    assert_values(getattr(mnp, name)(*map(tensors, args)), tuple(expected) if isinstance(expected, list) else expected)


def test_default_dtypes():
    made = mnp.array([1, 2]), mnp.arange(3), mnp.zeros(2, int), mnp.asarray(V), mnp.sqrt(4), mnp.ones(2, "float16")
    assert [each.dtype for each in made] == [ms.int32] * 3 + [ms.float32] * 2 + [ms.float16]
    positions = mint.argmin(m), mint.argsort(m), mint.sort(m)[1], mint.topk(m, 1)[1], mint.cumsum(m > 0, 0)
    assert {each.dtype for each in positions} == {ms.int64}


def test_numpy_gives_a_number_32_bits_beside_narrow_integers():
    small = Tensor([200], ms.uint8)
    results = mnp.add(small, 300), mnp.power(small, 2), mnp.where(small < 5, small, 300), mnp.where(small, 1, 0)
    assert [(each.item(), each.dtype) for each in results] == [(n, ms.int32) for n in (500, 40_000, 300, 1)]
    assert {mnp.argmin(small).dtype, mnp.cumprod(small).dtype} == {ms.int32}
    assert mnp.add(small.half(), 1).dtype == ms.float16


def test_statistics_of_narrow_dtypes_do_not_overflow_on_the_way():
    halves, small = Tensor(np.tile(np.float16([0, 2]), 70_000)), Tensor([100, 200], ms.uint8)
    for result in mnp.average(halves), mnp.nanvar(halves), mnp.nanstd(halves):
        assert (result.item(), result.dtype) == (1, ms.float16)
    assert mnp.average(small, weights=Tensor([3, 2], ms.uint8)).item() == 140


def test_what_has_no_meaning_is_refused():
    with pytest.raises(TypeError, match="ceil does not take c"):
        mnp.ceil(Tensor([0.5j]))
    with pytest.raises(ValueError, match="resize needs sizes of 0 or more"):
        v.resize(-1)


def test_operands_and_attributes_under_their_other_names():
    assert_values(ops.Roll(shifts=1, dims=0)(input=ops.mm(input=m, mat2=m.T)), np.roll(M @ M.T, 1, 0))
    assert_values(mnp.add(x2=v, x1=mnp.negative(a=m)), V - M)
    assert ops.softmax(m.half(), 0, dtype=ms.float32).dtype == ms.float32
    assert M[1, 2] in m and 99 not in m
    assert mnp.result_type("i2", Tensor(1, ms.int8), True) == ms.int16


def frames(signal, size, hop):
    return np.lib.stride_tricks.sliding_window_view(np.pad(signal, size // 2, "reflect"), size)[::hop]


CASES = {
    "std": (lambda: (m.std(dim=1), m.std(1, correction=1)), (M.std(1), M.std(1, ddof=1))),
    "grids": (lambda: (mnp.mgrid[:2, 0:1:3j], *mnp.ogrid[1:3, :4:2]), (np.mgrid[:2, 0:1:3j], *np.ogrid[1:3, :4:2])),
    "density": (lambda: mnp.histogram(m, 3, (-1, 1), m * m, True), np.histogram(M, 3, (-1, 1), True, M * M)),
    "segments": (
        lambda: [
            kind()(Tensor([1, 4, -2]), Tensor([0, 0, 2])) for kind in (ops.SegmentMean, ops.SegmentProd, ops.SegmentMax)
        ],
        ([2, 0, -2], [4, 1, -2], [4, 0, -2]),
    ),
    "bounds": (
        lambda: [kind()(Tensor([[1, 2, 2]]), Tensor([[2]])) for kind in (ops.LowerBound, ops.UpperBound)],
        ([[1]], [[3]]),
    ),
    "SplitV": (lambda: ops.SplitV([-1, 2], 1, 2)(m), (M[:, :3], M[:, 3:])),
    "padding": (lambda: ops.padding(m[:, :1], 2), M[:, :2] * [1, 0]),
    "stft": (
        lambda: ops.stft(m.ravel(), 8, 3, 5, v, normalized=True),
        np.fft.rfft(frames(M.ravel(), 8, 3) * np.pad(V, (1, 2)), norm="ortho").T[..., None].view(np.float64),
    ),
    "FFTWithSize": (lambda: ops.FFTWithSize(2, True, True, signal_sizes=(4, 5))(ops.FFTWithSize(2, False, True)(x)), X),
    "var": (lambda: (mint.var(m, 1), m.var(1), m.var(dim=1)), (M.var(1, ddof=1), M.var(1), M.var(1, ddof=1))),
    "max": (lambda: (mint.max(m), mint.max(m, v), *mint.max(m, 0)), (M.max(), np.maximum(M, V), M.max(0), M.argmax(0))),
    "where and initial": (lambda: m.min(axis=0, where=m > 0, initial=1), M.min(0, where=M > 0, initial=1)),
    "in the plane": (lambda: mnp.cross([1, 2], [4, 5]), -3),
    "alpha": (lambda: mint.sub(m, v, alpha=2), M - 2 * V),
    "norm": (lambda: mint.norm(m, 1), abs(M).sum()),
    "median": (lambda: mint.median(v), np.median(V)),
    "unique": (lambda: Tensor(ROWS).unique(True, True, True), tuple(np.unique(ROWS, False, True, True))),
    "runs": (lambda: ops.unique_consecutive(Tensor(ROWS), True, True), ([2, 0, 2], [0, 1, 2, 2], [1, 1, 2])),
    "runs of slices": (lambda: ops.unique_consecutive(m[Tensor(ROWS)].T, dim=1), M[[2, 0, 2]].T),
    "padded": (lambda: Tensor(ROWS).unique_with_pad(9)[0], [2, 0, 9, 9]),
    "select": (lambda: (x.select(1, -1), m.select(m > 0, v)), (X[:, -1], np.where(M > 0, M, V))),
    "itemset": (lambda: m.itemset(7, 3), changed(M, (1, 2), 3)),
    "resize": (lambda: v.resize(2, 3), [V[:3], [*V[3:], 0]]),
    "flatten": (lambda: x.flatten("F"), X.flatten("F")),
    "transposes": (lambda: (x.mT, m.H), (X.mT, M.T)),
    "complex transposes": (lambda: ((z := ops.Complex()(m, m)).mT.imag(), z.mH.imag(), z.H.imag()), (M.T, -M.T, -M.T)),
    "normalize": (lambda: F.normalize(m), M / np.linalg.norm(M, axis=1, keepdims=True)),
    "leaky_relu": (lambda: F.leaky_relu(m), np.maximum(M, M / 100)),
    "one_hot": (lambda: F.one_hot(Tensor(ROWS)), np.eye(3)[ROWS]),
    "conv1d": (lambda: F.conv1d(v[None], m[None, :1, :3], padding="same"), [np.correlate(V, M[0, :3], "same")]),
    "avg_pool1d": (lambda: F.avg_pool1d(x, 2), (X[..., 0:4:2] + X[..., 1:4:2]) / 2),
    "jacrev": (lambda: ms.jacrev(lambda a, b: a @ b, (0, 1))(m, v), (np.eye(4)[..., None] * V, M)),
    "jacfwd": (lambda: ms.jacfwd(lambda b: (m @ b, v), has_aux=True)(v), (M, V)),
    "get_grad": (lambda: ms.get_grad(ms.grad(ops.mul, (0, 1), return_ids=True)(v, v * 2), 1), V),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    assert_values(CASES[name][0](), CASES[name][1])


def test_methods_in_place(mode):
    weight = Parameter(v)

    def update(y):
        weight.mul_(2).add_(y, alpha=3)
        F.relu(z := y * 1, inplace=True)
        return z

    assert_values(run(update, V), np.maximum(V, 0))
    assert_values(weight.value(), 5 * V)


def test_a_result_in_place_must_fit():
    with pytest.raises(ValueError, match=r"add_ cannot put its result f64\[4,5\] into f64\[5\]"):
        v.copy().add_(m)
    with pytest.raises(TypeError, match=r"div_ cannot put"):
        Tensor([1]).div_(2)


def test_random_values_have_their_distribution():
    ms.set_seed(0)
    draws = ops.zeros(4000).uniform_(1, 3), ops.zeros(4000).exponential_(2), mint.normal(5, 2, (4000,))
    assert_same(
        ops.stack([ops.stack(ops.std_mean(each)) for each in draws]),
        np.float32([[3**-0.5, 2], [0.5, 0.5], [2, 5]]),
        0.1,
    )
    assert set(mint.randint(3, (99,)).tolist()) == {0, 1, 2}


def test_dialects_and_loops_compile():
    def function(a):
        halved = ops.WhileLoop()(lambda b: b.max() > 0.1, lambda b: b / 2, mnp.abs(a))
        return ops.ForiLoop()(0, 3, lambda i, b: b + i, mint.var(halved, 0))

    compile_and_check(function, normal(4, 5))


def test_max_along_an_axis_gives_positions_only_when_eager():
    x = Tensor([[1.0, 2.0], [4.0, 3.0]])
    assert [each.tolist() for each in x.max(1)] == [[2, 4], [1, 0]]
    assert ms.jit(lambda y: y.max(1))(x).tolist() == x.max(1, keepdims=False).tolist() == [2, 4]
    assert len(ms.jit(lambda y: y.min(dim=1))(x)) == 2
    assert ms.grad(lambda y: y.max(1)[0].sum())(x).tolist() == [[0, 1], [1, 0]]


def test_mint_resizes_bicubically_as_pytorch_does():
    x = Tensor([[[[0.0, 0.0, 1.0, 0.0]]]])
    for resized in (
        mint.nn.functional.interpolate(x, (1, 8), mode="bicubic"),
        mint.nn.Upsample((1, 8), None, "bicubic")(x),
    ):
        np.testing.assert_allclose(resized.asnumpy()[0, 0, 0, 2:6], [-0.10546875, 0.26171875, 0.87890625, 0.87890625])
