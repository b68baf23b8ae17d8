"""What the CUDA back end builds: PTX and cubins, for any architecture, and calls of cuBLAS."""

import re

import cells
import data
import numpy as np
import pytest
from support import assert_same, normal, numbers
from support.cuda import cuda_target, on_cuda, with_cublas

import cellc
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


def test_integers_and_convolutions_do_without_cublas():
    for function, inputs in [(ops.matmul, ["i32[40,40]"] * 2), (nn.Conv2d(8, 40, 3), ["f32[2,8,9,9]"])]:
        assert on_cuda(function, *inputs, target=with_cublas()).kernels[-1].name.endswith("tiles")
