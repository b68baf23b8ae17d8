"""Old drivers, other GPUs, missing extras and forks, on emulated drivers of each kind."""

import os
import sys
import warnings
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import CublasModel, c_library, on_cuda, only_emulated, with_cublas

import cellc
from cellc.backends.cuda import compiler, target
from cellc.backends.cuda.emulator import driver as emulator
from cellc.backends.cuda.runtime import cublas, device, driver
from cellc.frontend import context as own_context
from cellc.ir.errors import ArgumentError, DeviceError
from mindspore import Tensor, context, dataset, ops

pytestmark = pytest.mark.cuda


@pytest.fixture
def machine(monkeypatch):
    """Makes a new emulated driver pass for the real one, with this value of CELLC_CUDA."""
    if not device.gpu(0).emulated:
        pytest.skip("needs the emulator")

    def install(setting="require", **traits):
        functions = emulator.Emulator(**traits)
        monkeypatch.setenv("CELLC_CUDA", setting)
        monkeypatch.setattr(driver, "load", lambda: functions)
        monkeypatch.setattr(cublas, "load", lambda: None)
        monkeypatch.setattr(device, "_driver", cache(device._driver.__wrapped__))
        monkeypatch.setattr(device, "_device", cache(device.Device))
        monkeypatch.setattr(device, "_thread", device._Thread())
        monkeypatch.setattr(own_context, "_warn_once", cache(partial(warnings.warn, stacklevel=3)))
        return functions

    return install


UNFIT = {
    "a driver for CUDA 11": ({"version": 11080}, r"driver for CUDA 12\.0 or later, but this one is for CUDA 11\.8"),
    "a driver for CUDA 12": ({"version": 12040}, r'(?s)CUDA 13, but the driver is for CUDA 12\.4.*extra "cuda12"'),
    "Volta": ({"capability": 70}, r'(?s)capability 7\.5 or more, but GPU:0 has 7\.0.*extra "cuda12"'),
    "Pascal": ({"capability": 61}, r"capability 7\.5 or more, but GPU:0 has 6\.1"),
    "no pools": ({"has_pools": False}, "memory pools .* GPU:0 has none"),
}


@pytest.mark.parametrize(("traits", "message"), UNFIT.values(), ids=UNFIT)
def test_an_unfit_machine_is_refused_at_once(machine, monkeypatch, traits, message):
    monkeypatch.setattr(target, "installed_toolkit", lambda: 13)
    machine("require", **traits)
    with pytest.raises(DeviceError, match=message):
        context.set_context(device_target="GPU")
    assert context.get_context("device_target") == "CPU"
    machine("auto", **traits)
    with pytest.warns(UserWarning, match=message) as caught:
        context.set_context(device_target="GPU")
    assert len(caught) == 1 and "Everything runs on the CPU" in str(caught[0].message)
    assert (Tensor([1.0]) + 1).device == "CPU"


def test_a_driver_that_lacks_functions_is_refused_by_its_version():
    old = c_library(
        SimpleNamespace(cuDriverGetVersion=lambda: 10020), {"cuDriverGetVersion": [driver.Out(driver.c_int)]}
    )
    with pytest.raises(DeviceError, match=r"this one is for CUDA 10\.2"):
        device.started(driver.connect(old))


def test_the_extra_for_cuda_12_serves_its_drivers_and_volta(machine, monkeypatch):
    monkeypatch.setattr(target, "installed_toolkit", lambda: 12)
    machine(version=12020, capability=70)
    context.set_context(device_target="GPU")
    assert (own_context.Placement.gpu.arch, own_context.Placement.gpu.toolkit) == ("sm_70", 12)


def test_the_cache_tells_toolkits_apart(monkeypatch):
    keys = set()
    for installed in ("nvidia-nvjitlink", "nvidia-nvjitlink-cu12"):
        monkeypatch.setattr(compiler, "versions", lambda name, found=installed: ["1"] if name == found else [])
        monkeypatch.setattr(compiler, "_toolkit", compiler._toolkit.__wrapped__)
        keys.add(compiler.key_of("", "sm_90"))
        monkeypatch.undo()
    assert len(keys) == 2


A, B = numbers(20, 24), numbers(24, 20, seed=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """As it is built where there is no such GPU."""
    path = tmp_path_factory.mktemp("saved") / "product.cellc"
    cellc.compile(ops.matmul, A, B, target="cuda", arch="sm_80").save(path)
    return path


@pytest.mark.parametrize("capability", [80, 86, 89])
def test_a_cubin_runs_on_later_gpus_of_its_generation(machine, saved, capability):
    machine(capability=capability)
    program = cellc.load(saved)  # which would warn if it compiled again
    assert_same(program(A, B), A @ B)


@pytest.mark.parametrize(("built", "present"), [(86, 80), (80, 90), (80, 87), (100, 120)])
def test_a_cubin_runs_on_no_other(machine, built, present):
    machine(capability=present)
    obstacle = target.Target(device.gpu(0), f"sm_{built}", 13).obstacle()
    assert obstacle == f"it was built for sm_{built}, and GPU:0 is an sm_{present}"


def test_a_file_knows_its_toolkit(machine, saved):
    if target.installed_toolkit() < 13:
        pytest.skip("needs the compiler of CUDA 13")
    machine(version=12040, capability=80)
    with pytest.raises(DeviceError, match=r"built with CUDA 13, and the driver is for CUDA 12\.4"):
        cellc.load(saved)
    machine("auto", version=12040, capability=80)
    with pytest.warns(UserWarning, match="compiled again for CPU, because it was built with CUDA 13"):
        assert_same(cellc.load(saved)(A, B), A @ B)


def test_a_program_that_was_built_without_a_gpu_takes_cublas_where_there_is_one(machine, saved):
    for has_cublas in False, True:
        functions = machine(capability=80)
        if has_cublas:
            device.gpu(0).cublas_library = c_library(CublasModel(functions), cublas.SIGNATURES)
        before = driver.calls.copy()
        assert_same(cellc.load(saved)(A, B), A @ B)
        calls = driver.calls - before
        assert (calls["cublasGemmStridedBatchedEx"], calls["cuLaunchKernel"]) == (has_cublas, not has_cublas)


def test_a_failed_cublas_create_is_reported(machine, saved):
    model = CublasModel(machine(capability=80))
    model.cublasCreate_v2 = None  # so it returns the status 1
    device.gpu(0).cublas_library = c_library(model, cublas.SIGNATURES)
    with pytest.raises(DeviceError, match=r"cublasCreate_v2 returned 1 \(CUBLAS_STATUS_NOT_INITIALIZED\)"):
        cellc.load(saved)(A, B)


@only_emulated
def test_a_file_for_cublas_names_the_missing_extra(tmp_path, monkeypatch, machine):
    on_cuda(ops.matmul, A, B, target=with_cublas()).save(path := tmp_path / "product.cellc")
    load = cublas.load
    machine()
    monkeypatch.setattr(cublas, "load", load)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(target, "find_spec", lambda name: None)
    monkeypatch.setattr(target, "installed_toolkit", target.installed_toolkit.__wrapped__)
    with pytest.raises(DeviceError, match=r'(?s)built for cuBLAS, which is not installed.*extra "cuda"'):
        cellc.load(path)


def test_only_the_chosen_gpu_gets_a_context(machine):
    functions = machine()
    device.gpu(0).cublas_library = c_library(CublasModel(functions), cublas.SIGNATURES)
    context.set_context(device_target="GPU")
    context.set_context(device_id=1)
    assert Tensor([1.0]).device == "GPU:1"
    assert functions.retained == {1}


def test_another_librarys_context_stays_current(machine):
    functions = machine()
    context.set_context(device_target="GPU")
    functions.cuCtxSetCurrent(theirs := functions.cuDevicePrimaryCtxRetain(1))
    assert Tensor([1.0]).tolist() == [1]
    assert functions.contexts.stack == [theirs]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_gets_a_clear_error(gpu):
    x, (reader, writer) = Tensor(numbers(3)), os.pipe()
    _ = x + x
    if not (child := os.fork()):
        for use in (x.asnumpy, lambda: x + x, lambda: context.set_context(device_target="GPU")):
            try:
                use()
            except BaseException as error:
                os.write(writer, f"{error!r}\n".encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as lines:
        assert [line.startswith("DeviceError") and "forked after" in line for line in lines] == [True] * 3
    os.waitpid(child, 0)
    assert_same(x + x, numbers(3) * 2)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_datasets_worker_processes_compute_on_the_cpu(gpu):
    rows = dataset.NumpySlicesDataset({"x": numbers(20, 3)}, shuffle=False)
    rows = rows.map(lambda x: Tensor(x).asnumpy(), num_parallel_workers=2, python_multiprocessing=True)
    assert_same(np.stack([x for (x,) in rows.create_tuple_iterator(output_numpy=True)]), numbers(20, 3))


def test_a_read_only_array_stays_so(gpu):
    owner = Tensor(values := numbers(4))
    interface = owner.__cuda_array_interface__
    foreign = SimpleNamespace(__cuda_array_interface__=interface | {"data": (interface["data"][0], True)})
    shared = cellc.from_dlpack(foreign)
    assert shared.__cuda_array_interface__["data"][1] and shared[2:].__cuda_array_interface__["data"][1]

    def double(x):
        x.mul_(2)

    writers = [double, on_cuda(double, "f32[4]"), lambda x: x.__setitem__(1, 0), lambda x: double(x[1:])]
    for write, given in [(writers[1], foreign), *((each, shared) for each in writers)]:
        with pytest.raises(ArgumentError, match="read-only"):
            write(given)
    if np.lib.NumpyVersion(np.__version__) >= "2.2.5":
        with pytest.raises(ArgumentError, match="read-only"):
            double(cellc.from_dlpack(shared))
    assert_same(shared + owner, values * 2)
