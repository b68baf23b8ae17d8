"""What the CUDA back end builds: PTX and cubins, for any architecture, and calls of cuBLAS."""

import re

import cells
import data
import numpy as np
import pytest
from support import assert_same, normal, numbers
from support.cuda import cuda_target, on_cuda, with_cublas

import cellc
import mindspore as ms
from cellc.ir.errors import ArgumentError, DeviceError
from mindspore import Tensor, nn, ops

pytestmark = pytest.mark.cuda


def ptx_of(function, *inputs):
    (kernel,) = cellc.compile(function, *inputs, target="cuda", arch="sm_90").kernels
    return kernel.ptx


@pytest.mark.parametrize("name", data.KERNELS + data.MODELS)
def test_race_workloads(name):
    inputs, weights = data.make(name)
    net = getattr(cells, name.capitalize())(weights).set_train(False)
    for kernel in on_cuda(net, *inputs, target=cuda_target(arch="sm_90")).kernels:
        assert (kernel.cubin[:4], kernel.spills) == (b"\x7fELF", 0)
        assert ".target sm_90" in kernel.ptx
        assert not re.search(r"\.f64|\.local", kernel.ptx)
    actual, expected = on_cuda(net, *inputs)(*inputs), net(*map(Tensor, inputs))
    for got, want in zip(*(each if isinstance(each, tuple) else [each] for each in (actual, expected)), strict=True):
        assert np.linalg.norm(got - want.asnumpy()) <= 1e-5 * np.linalg.norm(want.asnumpy())


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64", "i16"])
def test_elementwise_kernels_move_16_bytes_at_once(dtype):
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx_of(lambda x, y: x * y + x, *[f"{dtype}[999,64]"] * 2))
    assert len(accesses) == 3
    assert all(re.search(r"\.v4\.\w32$|\.v2\.\w64$", each) for each in accesses)


def test_softmax_reads_its_row_once():
    ptx = ptx_of(ops.softmax, "f32[4096,1024]")
    assert ptx.count("ld.global") == ptx.count("st.global") <= 4
    assert "shfl.sync" in ptx


def test_arithmetic_is_exact_where_the_cpu_is():
    ptx = ptx_of(lambda x, y: ops.sqrt(x * y + x) / y, "f32[64]", "f32[64]")
    assert {"mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32"} <= set(ptx.split())
    assert not re.search(r"fma|approx|ftz", ptx)


@pytest.mark.parametrize("arch", ["sm_75", "SM80", "89", "sm_100", "sm_120"])
def test_other_architectures(arch):
    def function(x, rows):
        return ops.scatter_nd(rows, ops.softmax(x @ x.T).half(), (7, 100))

    program = cellc.compile(function, "f32[100,40]", "i32[100,1]", target="cuda", arch=arch)
    built = [kernel for kernel in program.kernels if kernel.blocks]
    assert {re.search(r"\.target sm_(\d+)", kernel.ptx)[1] for kernel in built} == {re.sub(r"\D", "", arch)}
    assert all(kernel.registers and not kernel.spills for kernel in built)


def test_a_wrong_architecture_is_named():
    for arch, message in [("hopper", "such as 'sm_90'"), ("sm_35", "cannot build for sm_35")]:
        with pytest.raises(ArgumentError, match=message):
            cellc.compile(ops.relu, "f32[3]", target="cuda", arch=arch)
    other = "sm_80" if cuda_target().arch != "sm_80" else "sm_90"
    with pytest.raises(DeviceError, match=f"cannot run here: it was built for {other}"):
        cellc.compile(ops.relu, "f32[3]", target="cuda", arch=other)(normal(3))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (lambda a, b: a @ b, (37, 20), (20, 51)),
        (lambda a, b: a.T @ b, (20, 37), (20, 51)),
        (lambda a, b: a @ b.T, (37, 20), (51, 20)),
        (lambda a, b: (a.T @ b.T).T, (20, 37), (51, 20)),
        (lambda a, b: a @ b, (3, 17, 20), (3, 20, 19)),
        (lambda a, b: a @ b, (17, 20), (3, 20, 19)),
        (lambda a, b: a[2:, 3:23] @ b[1:], (37, 30), (21, 51)),
        (lambda a, b: a.transpose(1, 0, 2) @ b.transpose(1, 2, 0) * 2 + 1, (17, 3, 20), (19, 3, 20)),
    ],
)
def test_cublas(function, a, b, dtype):
    a, b = numbers(*a, dtype=dtype), numbers(*b, dtype=dtype, seed=1)
    program = on_cuda(function, a, b, target=with_cublas())
    assert sum(kernel.name.endswith("cublas") for kernel in program.kernels) == 1
    assert_same(program(a, b), function(a, b))


def through_cublas(function, *inputs, types=None):
    """Returns the results, and how many products cuBLAS has taken."""
    program = on_cuda(function, *(types or inputs), target=with_cublas())
    return program(*inputs), sum(kernel.name.endswith("cublas") for kernel in program.kernels)


@pytest.mark.parametrize("dtype", ["f2", "bfloat16"])
def test_a_layer_of_16_bits_reaches_cublas(dtype):
    x, w, bias = (numbers(*shape, dtype=dtype, seed=len(shape)) for shape in [(3, 13, 20), (51, 20), (51,)])
    found, count = through_cublas(nn.Dense(20, 51, Tensor(w), Tensor(bias), dtype=Tensor(w).dtype), x)
    assert count == 1
    assert_same(found, (x.astype("f4") @ w.astype("f4").T + bias.astype("f4")).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "stride", "types"), [("f2", 2, ["f16[N,24,H,7]", "f16[40,24,1,1]"]), ("bfloat16", 1, None)]
)
def test_a_pointwise_convolution_of_16_bits_reaches_cublas(dtype, stride, types):
    x, w = numbers(2, 24, 6, 7, dtype=dtype), numbers(40, 24, 1, 1, dtype=dtype, seed=1)
    read, matrix = x.astype("f4")[..., ::stride, ::stride], w[..., 0, 0].astype("f4")
    y, count = through_cublas(lambda x, w: ops.conv2d(x, w, stride=stride), x, w, types=types)
    assert count == 1
    assert_same(y, np.einsum("nchw,fc->nfhw", read, matrix).astype(dtype))

    g, expected = numbers(*y.shape, dtype=dtype, seed=2), np.zeros(x.shape, dtype)
    expected[..., ::stride, ::stride] = np.einsum("nfhw,fc->nchw", g.astype("f4"), matrix)
    gradients = ms.grad(lambda x, w, g: ops.conv2d(x, w, stride=stride) * g, (0, 1))
    (of_x, of_w), count = through_cublas(gradients, x, w, g)
    assert count == 2
    assert_same(of_x, expected)
    assert_same(of_w[..., 0, 0], np.einsum("nfhw,nchw->fc", g.astype("f4"), read).astype(dtype))


def test_tf32_is_used_only_on_request(gpu):
    with_cublas()
    a = Tensor(np.full((256, 256), 1 + 2**-14, "f4"))  # TF32 rounds that to 1
    product = ms.jit(lambda a: a @ a)
    assert float(product(a)[0, 0]) == pytest.approx(256 + 2**-5, abs=1e-3)
    ms.set_context(gpu_config={"matmul_allow_tf32": True})
    assert float(product(a)[0, 0]) == 256


def test_integers_and_convolutions_do_without_cublas():
    for function, inputs in [(ops.matmul, ["i32[40,40]"] * 2), (nn.Conv2d(8, 40, 3), ["f32[2,8,9,9]"])]:
        assert on_cuda(function, *inputs, target=with_cublas()).kernels[-1].name.endswith("tiles")
