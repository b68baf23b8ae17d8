"""DLPack and `__cuda_array_interface__`."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import on_cuda

import cellc
from cellc.backends.cuda.runtime import device
from cellc.ir.types import ALL
from mindspore import Parameter, Tensor, ops


def test_numpy_shares_host_memory_both_ways():
    array = numbers(3, 4)
    tensor = cellc.from_dlpack(array)
    np.from_dlpack(tensor)[1] = 9
    assert array[1].tolist() == tensor.tolist()[1] == [9] * 4
    with pytest.raises(ValueError, match="contiguous"):
        cellc.from_dlpack(array.T)
    with pytest.raises(TypeError, match="__dlpack__"):
        cellc.from_dlpack([1, 2])


def test_a_parameter_lends_a_copy():
    parameter = Parameter(numbers(3))
    np.from_dlpack(parameter)[:] = 9
    assert_same(parameter, numbers(3))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [each for each in ALL if each.name != "bfloat16"], ids=str)  # NumPy refuses it
def test_dlpack_on_the_device(gpu, dtype):
    source = Tensor(values := numbers(3, 5, dtype=dtype))
    shared = cellc.from_dlpack(source)
    assert source.__dlpack_device__() == shared.__dlpack_device__() == (2, 0)
    assert shared.__cuda_array_interface__ == source.__cuda_array_interface__
    del source
    gc.collect()
    Tensor(np.zeros_like(values))  # would take the same memory, had that been freed
    assert_same(shared, values)
    assert_same(np.from_dlpack(shared, device="cpu"), values)


@pytest.mark.cuda
@pytest.mark.parametrize("start", [0, 1, 4, 9])
def test_the_array_interface_at_any_offset(gpu, start):
    owner = Tensor(values := numbers(9))
    interface = owner.__cuda_array_interface__
    view = {"shape": (9 - start,), "data": ((interface["data"][0] + 4 * start) * (start < 9), False)}
    foreign = SimpleNamespace(__cuda_array_interface__=interface | view)
    shared = cellc.from_dlpack(foreign)
    owner[...] = Tensor(values + 1)
    assert_same(shared * 2, (values[start:] + 1) * 2)
    result = on_cuda(ops.relu, foreign)(foreign)
    assert isinstance(result, device.DeviceArray)
    assert_same(result, np.maximum(values[start:] + 1, 0))


@pytest.mark.cuda
@pytest.mark.skipif(device.gpu(0).emulated, reason="other libraries cannot reach emulated memory")
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_other_libraries_share_device_memory(gpu, name):
    library = pytest.importorskip(name)
    tensor = Tensor(values := numbers(1000, 30))
    for theirs in (library.from_dlpack(tensor), library.asarray(tensor)):
        theirs += 1
    back = cellc.from_dlpack(theirs * 2)
    assert_same(tensor + back, (values + 2) * 3)
