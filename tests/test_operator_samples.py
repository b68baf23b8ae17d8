"""Every operator's samples give the same compiled, and on the GPU, as they do eagerly."""

import zlib

import numpy as np
import pytest
from support import assert_same

from cellc.backends.cuda.device import gpu
from cellc.frontend.ops.operator import OPERATORS, Random
from cellc.frontend.trees import leaves, map_leaves
from cellc.ir.types import ALL, F16
from mindspore import Tensor, context, jit

TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def draw(spec, dtype, rng):
    dtype = spec.dtype or dtype
    if dtype.kind == "f":
        return Tensor(rng.uniform(spec.low, spec.high, spec.shape).astype(dtype))
    low, high = (0, 2) if dtype.kind == "b" else (np.ceil(spec.low), spec.high)
    return Tensor(rng.integers(low, high, spec.shape).astype(dtype))


def of_tensors(operator, args, attrs):
    """The call as a function of its tensors alone, and those."""

    def function(*tensors):
        given = iter(tensors)
        return operator(*map_leaves(lambda arg: next(given) if isinstance(arg, Tensor) else arg, args), **attrs)

    return function, [leaf for leaf in leaves(args) if isinstance(leaf, Tensor)]


def computed_in(operator):
    return [dtype for dtype in operator.dtypes if dtype in ALL]


def chosen_dtypes(operator):
    """float32, float16 and one other, which differs from operator to operator. `--all-dtypes` takes all."""
    usual = [dtype for dtype in operator.dtypes if dtype.name in ("float32", "float16")]
    others = [dtype for dtype in computed_in(operator) if dtype not in usual]
    return [*usual, others[zlib.crc32(operator.name.encode()) % len(others)]]


def calls(operator, request, dtypes=None):
    rng = np.random.default_rng(0)
    everything = request.config.getoption("--all-dtypes")
    for dtype in dtypes or (computed_in(operator) if everything else chosen_dtypes(operator)):
        for sample in operator.samples:
            args = map_leaves(
                lambda leaf, d=dtype: draw(leaf, d, rng) if isinstance(leaf, Random) else leaf, sample.args
            )
            yield args, sample.attrs


def assert_close(actual, expected):
    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(want, Tensor):
            tolerance = TOLERANCES.get(want.dtype.numpy.name, 0)
            assert_same(got, want, tolerance, tolerance)
        else:
            assert got == want


each_operator = pytest.mark.parametrize("operator", [each for each in OPERATORS if each.samples], ids=lambda o: o.name)


@each_operator
def test_compiled_matches_eager(operator, request):
    for args, attrs in calls(operator, request):
        assert_close(jit(operator)(*args, **attrs), operator(*args, **attrs))


@each_operator
@pytest.mark.cuda
def test_cuda_matches_the_cpu(operator, request):
    """An eager call takes its constants as arguments, and a compiled function has them in its source."""
    for args, attrs in calls(operator, request):
        context.set_context(device_target="CPU")
        expected = operator(*args, **attrs)
        context.set_context(device_target="GPU")
        is_usual = all(leaf.dtype.numpy != F16 for leaf in leaves(args) if isinstance(leaf, Tensor))
        for function in [operator, jit(operator)][: 1 + (is_usual or request.config.getoption("--all-dtypes"))]:
            before = gpu(0).counts["kernels"]
            assert_close(actual := function(*args, **attrs), expected)
            tensors = [leaf for leaf in leaves(actual) if isinstance(leaf, Tensor)]
            assert all(each.device == str(gpu(0)) for each in tensors)
            assert (gpu(0).counts["kernels"] > before) == any(each.size for each in tensors)


def test_only_operators_with_tests_of_their_own_lack_samples():
    lacking = {each.name for each in OPERATORS if not each.samples and not each.body.__module__.endswith(".sampling")}
    assert lacking == {"Print", "clip_by_global_norm", "clip_by_norm"}
