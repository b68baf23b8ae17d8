"""Where tensors live, how kernels are launched, and what happens when that fails."""

import copy
import pickle

import numpy as np
import pytest
from support import Call, assert_same, normal, numbers, python
from support.cuda import on_cuda, only_emulated, with_cublas

import cellc
from cellc.backends.cuda import compiler
from cellc.backends.cuda.runtime import device
from cellc.ir.errors import ArgumentError, BoundsError, DeviceError
from mindspore import Parameter, Tensor, context, nn, ops

pytestmark = pytest.mark.cuda
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def layers():
    return nn.SequentialCell(nn.Dense(20, 40), nn.Softmax(), nn.Tanh(), nn.Dense(40, 20), nn.LayerNorm([20]))


def test_tensors_and_parameters_stay_on_the_device(mode):
    net, start = layers(), normal(33, 20)
    expected = net(net(net(Tensor(start)))).asnumpy()
    context.set_context(device_target="GPU")
    gpu, x = device.gpu(0), net(Tensor(start))
    before = gpu.counts.copy()
    x = net(net(x))
    assert set(gpu.counts - before) <= {"kernels", "replays"}
    assert {each.device for each in (x, *net.get_parameters())} == {str(gpu)}
    assert_same(x.asnumpy(), expected, 1e-4, 1e-4)
    assert (gpu.counts - before)["downloads"] == 1


def test_a_parameter_is_updated_on_the_device_and_follows_the_target(gpu, mode):
    total = Parameter(numbers(50))
    step = Call(lambda x: ops.AssignAdd()(total, x))
    step(x := Tensor(numbers(50)))
    before = gpu.counts.copy()
    step(x)
    assert set(gpu.counts - before) == {"kernels"}
    context.set_context(device_target="CPU")
    step(x)
    assert total.device == "CPU"
    assert_same(total, numbers(50) * 4)


def test_changes_to_shared_memory_and_to_weights_reach_the_device(gpu, mode):
    shared, net = numbers(4), nn.Dense(4, 2, has_bias=False)
    offset = Tensor.from_numpy(shared)
    call, x = Call(lambda x: net(x + offset)), Tensor(numbers(3, 4))
    for seed in range(3):
        shared += 1
        net.weight.set_data(Tensor(weight := numbers(2, 4, seed=seed)))
        assert_same(call(x), (numbers(3, 4) + shared) @ weight.T)


@pytest.mark.parametrize("target", [lambda: None, with_cublas], ids=["generated", "cublas"])
def test_a_replayed_graph_sees_new_inputs_and_weights(gpu, target):
    net = layers()
    program = on_cuda(net, "f32[33,20]", target=target())
    x, before = gpu.put(normal(33, 20)), gpu.counts["replays"]
    for seed in range(12):
        x[...] = normal(33, 20, seed=seed)
        if seed == 8:
            net[0].weight.set_data(Tensor(normal(40, 20)))
        on_cpu = cellc.compile(copy.deepcopy(net), "f32[33,20]")  # a copy, or the Parameters would move
        assert_same(program(x), on_cpu(np.asarray(x)), 1e-4, 1e-4)
    assert gpu.counts["replays"] > before


def test_a_later_call_leaves_earlier_results_alone(gpu):
    program, x = on_cuda(lambda x: ops.softmax(x @ x.T).sum(0) + x.max(), "f32[40,8]"), gpu.put(normal(40, 8))
    results = []
    for seed in range(6):
        x[...] = normal(40, 8, seed=seed)
        results.append((result := program(x), np.asarray(result)))
    for kept, values in results:
        assert_same(kept, values)


def test_an_eager_operator_is_one_kernel_whatever_its_numbers(gpu):
    x = Tensor(values := numbers(9, 8))
    for number in 0.25, 0.75, 1.25:  # from its third value on, a number is an input of the graph
        _ = x[1] * number
    built, launched = compiler.binary_for.cache_info().misses, gpu.counts["kernels"]
    for row in range(2, 9):
        assert_same(x[row] * (row + 0.5), values[row] * (row + 0.5))
    assert (compiler.binary_for.cache_info().misses, gpu.counts["kernels"]) == (built, launched + 7)


def test_deterministic_scatters_add_in_order(gpu):
    context.set_context(deterministic="ON")
    rows, updates = np.random.default_rng(0).integers(0, 31, (2000, 1)), normal(2000, 12)
    expected = np.zeros((31, 12), np.float32)
    np.add.at(expected, rows[:, 0], updates)
    assert_same(ops.scatter_nd(Tensor(rows), Tensor(updates), (31, 12)), expected)


@only_emulated
def test_device_id(gpu, mode):
    net, x = layers(), Tensor(normal(3, 20))
    expected, before = net(x), gpu.counts["kernels"]
    context.set_context(device_id=1)
    assert {each.device for each in (net(x), *net.get_parameters())} == {"emulated GPU:1"}
    assert_same(net(x), expected)
    assert gpu.counts["kernels"] == before


def test_a_missing_device_is_refused_and_changes_no_setting(gpu):
    with pytest.raises(ArgumentError, match="device_id 99: the number of GPUs is"):
        context.set_context(device_id=99, mode=context.GRAPH_MODE)
    assert (context.get_context("device_id"), context.get_context("mode")) == (0, context.PYNATIVE_MODE)


def test_running_out_of_memory_leaves_the_device_usable(gpu, mode):
    x = Tensor(numbers(1 << 19))
    with pytest.raises(MemoryError, match=r"ran out of memory on .*GPU:0, asking for 1,099,511,627,776 bytes"):
        Call(lambda x: x[:, None] + x)(x)
    assert_same(x + 1, numbers(1 << 19) + 1)


def test_a_bad_index_changes_no_parameter(gpu, graph_mode):
    total = Parameter(numbers(3))
    step = Call(lambda rows: ops.AssignAdd()(total, ops.gather(total, rows, 0)))
    with pytest.raises(BoundsError, match="index 3"):
        step(Tensor([0, 3, 4]))
    assert_same(total, numbers(3))


@only_emulated
def test_a_driver_error_is_a_python_error(gpu):
    stray = device.DeviceArray(gpu, 16, (8,), np.dtype("f4"), None)
    with pytest.raises(DeviceError, match="failed on the GPU"):
        on_cuda(ops.relu, "f32[8]")(stray)


def test_a_tensor_on_the_device_pickles(gpu):
    assert_same(pickle.loads(pickle.dumps(Tensor(numbers(5)))) + 1, numbers(5) + 1)


SCRIPT = """
import sys
from mindspore import Tensor, context
for _ in range(2):
    context.set_context(device_target="GPU")
y = Tensor([1.0, 2.0]) * 3
print(y, y.device, "cuda.core" in sys.modules)
"""


def test_without_a_gpu_auto_warns_once_and_require_raises():
    result = python("-c", SCRIPT, CELLC_CUDA="auto", **NO_GPU)
    assert result.stdout == "[3. 6.] CPU False\n"
    assert result.stderr.count("Everything runs on the CPU") == 1
    assert "DeviceError: set_context " in python("-c", SCRIPT, CELLC_CUDA=" Require ", **NO_GPU).stderr
    assert "one of auto, require, emulate, but it is 'yes'" in python("-c", SCRIPT, CELLC_CUDA="yes").stderr


def test_without_a_gpu_a_program_builds_and_refuses_to_run():
    script = """import cellc, numpy
program = cellc.compile(lambda x: x * 2, "f32[4]", target="cuda")
print(program.target, ".target sm_90" in program.kernels[0].ptx)
program(numpy.ones(4, "f4"))"""
    result = python("-c", script, CELLC_CUDA="auto", **NO_GPU)
    assert result.stdout == "cuda True\n"
    assert "DeviceError" in result.stderr


def test_a_warm_cache_needs_no_compiler(tmp_path):
    first, second = (python("-c", SCRIPT, CELLC_CACHE_DIR=str(tmp_path)).stdout for _ in range(2))
    assert (first, second) == (f"[3. 6.] {device.gpu(0)} True\n", f"[3. 6.] {device.gpu(0)} False\n")
