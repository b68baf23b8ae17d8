"""The emulator finds planted faults, and the calls that it stands in for are those of NVIDIA's header."""

import ctypes
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_header_directory
from support import ROOT, assert_same, normal, python
from support.cuda import c_library, on_cuda, only_emulated

from cellc.backends.cuda.codegen import kernels
from cellc.backends.cuda.emulator.driver import Emulator
from cellc.backends.cuda.runtime import device, driver
from cellc.ir.errors import DeviceError
from mindspore import ops

pytestmark = [pytest.mark.cuda, only_emulated]


@pytest.fixture
def plant(monkeypatch):
    """Edits the source of every kernel that is written afterwards."""
    write = kernels.write_kernel

    def plant(pattern, replacement):
        def write_broken(nest, target):
            code = write(nest, target)
            assert re.search(pattern, code.source)
            return replace(code, source=re.sub(pattern, replacement, code.source))

        monkeypatch.setattr(kernels, "write_kernel", write_broken)

    return plant


@pytest.mark.parametrize(
    ("function", "pattern", "replacement", "message"),
    [
        (ops.relu, r"item < (\d+)", r"item <= \1", "outside its buffers"),
        (lambda x: x[:30] + 1, r"load\((\w+), ", r"load(\1, 1 + ", "misaligned"),
        (lambda x: x @ x.T, r"barrier\(\)", "if thread < 32: barrier()", "different barriers"),
    ],
)
def test_a_faulty_kernel_is_an_error(plant, function, pattern, replacement, message):
    plant(pattern, replacement)
    with pytest.raises(DeviceError, match=message):
        on_cuda(function, x := normal(40, 40))(x)


@pytest.mark.parametrize(
    ("function", "pattern", "replacement"),
    [(lambda x: x @ x.T, r"barrier\(\)", "pass"), (abs, r"item < (\d+)", r"item < \1 - 1")],
    ids=["no barrier", "an element left unwritten"],
)
def test_a_faulty_kernel_gives_nan(plant, function, pattern, replacement):
    x = normal(40, 40)
    assert_same(on_cuda(function, x)(x), function(x), 1e-4, 1e-4)
    plant(pattern, replacement)
    assert np.isnan(on_cuda(function, x)(x)).any()


BREAK_KERNELS = """
from cellc.backends.cuda.codegen.thread_writer import ThreadWriter

source = ThreadWriter.source
ThreadWriter.source = lambda *args: source(*args).replace("= add(", "= sub(")
"""
USERS_TEST = """
from mindspore import Tensor


def test_sum():
    assert (Tensor([1.0, 2.0]) + Tensor([3.0, 5.0])).tolist() == [4, 7]


def test_nothing_on_the_gpu():
    assert Tensor([1.0]).shape == (1,)
"""


def test_the_suites_fail_when_a_kernel_is_broken_or_none_runs(tmp_path):
    def outcomes(*args, **env):
        printed = python("-m", "pytest", "-qrA", "--tb=no", "-p", "no:cacheprovider", *args, **env).stdout
        return {name: word for word, name in re.findall(r"^(PASSED|FAILED) \S*::(\S+)", printed, re.MULTILINE)}

    (tmp_path / "break_kernels.py").write_text(BREAK_KERNELS)
    (users := tmp_path / "test_users.py").write_text(USERS_TEST)
    assert outcomes(users, "--on-gpu") == {"test_sum": "PASSED", "test_nothing_on_the_gpu": "FAILED"}
    broken = {"PYTHONPATH": str(tmp_path), "PYTEST_PLUGINS": "break_kernels"}
    assert outcomes(users, "--on-gpu", **broken)["test_sum"] == "FAILED"
    sample = "test_cuda_matches_the_cpu[AddN]"
    assert outcomes(f"{ROOT}/tests/frontend/ops/test_operator_samples.py::{sample}", **broken) == {sample: "FAILED"}


@pytest.fixture(scope="module")
def header():
    return re.sub(r"/\*.*?\*/", "", Path(find_nvidia_header_directory("cudart"), "cuda.h").read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("name", driver.SIGNATURES)
def test_a_signature_has_the_sizes_in_the_header(header, name):
    symbols = dict(re.findall(r"#define (cu\w+) +(?:\w+\()?(cu\w+)", header))
    (short,) = [short for short, symbol in symbols.items() if symbol == name] or [name]
    assert symbols.get(short, short) == name
    declared = re.search(rf"CUresult CUDAAPI {short}\((.*?)\);", header, re.DOTALL)[1].split(",")
    handles = re.findall(r"typedef struct \w+ \*(\w+);", header)

    def size(kind):
        return (
            8
            if "*" in kind or kind in (*handles, "size_t", "CUdeviceptr", "unsigned long long")
            else 1
            if "char" in kind
            else 4
        )

    for text, ours in zip(declared, driver.SIGNATURES[name], strict=True):
        kind = re.sub(r"\w+$", "", text).strip()
        if isinstance(ours, driver.Out):
            assert kind.endswith("*")
            assert kind == "void *" or size(kind[:-1].strip()) == ctypes.sizeof(ours.type)
        else:
            assert size(kind) == ctypes.sizeof(ours)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    {
        "CUDA_ERROR_OUT_OF_MEMORY": driver.OUT_OF_MEMORY,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": driver.COMPUTE_CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": driver.COMPUTE_CAPABILITY_MINOR,
        "CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED": driver.MEMORY_POOLS_SUPPORTED,
        "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": driver.POINTER_DEVICE_ORDINAL,
        "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD": driver.POOL_RELEASE_THRESHOLD,
        "CU_STREAM_NON_BLOCKING": driver.STREAM_NON_BLOCKING,
        "CU_STREAM_CAPTURE_MODE_RELAXED": driver.CAPTURE_RELAXED,
    }.items(),
)
def test_a_constant_is_that_of_nvidias_bindings(theirs, ours):
    from cuda.bindings import driver as bindings

    kinds = [kind for name, kind in vars(bindings).items() if name.startswith("CU") and hasattr(kind, theirs)]
    assert [int(getattr(kind, theirs)) for kind in kinds] == [ours]


def test_the_runtime_works_through_real_c_calls(monkeypatch):
    """All but the driver's own code: ctypes converts each argument, and each status becomes an error."""
    loaded = {}
    load = device.Device.function

    def adapt(name, args):
        if name == "cuModuleLoadData":
            return [next(each for cubin, each in loaded.items() if ctypes.string_at(args[0], len(cubin)) == cubin)]
        return args

    def remember(self, binary):
        loaded.clear()
        loaded[binary.cubin] = binary
        return load(self, binary)

    library = c_library(emulator := Emulator(), driver.SIGNATURES, adapt)
    library.cuGetErrorString = lambda status, text: 0
    through_c = device.Device(True, 0)
    through_c.driver = device.started(driver.connect(library))
    through_c.driver.mark_used = emulator.mark_used
    monkeypatch.setattr(device.Device, "function", remember)
    monkeypatch.setattr(device, "_device", lambda emulated, number: through_c)

    x, rows = normal(40, 8), np.int32([3, 39, 0])
    program = on_cuda(lambda x, rows: ops.gather(x @ x.T, rows, 0).sum(0) + x.max(), x, rows)
    inputs = through_c.put(x), through_c.put(rows)
    for _ in range(4):
        assert_same(program(*inputs), (x @ x.T)[rows].sum(0) + x.max(), 1e-5, 1e-5)
    assert through_c.counts["replays"]
    with pytest.raises(MemoryError):
        through_c.empty((1 << 40,), x.dtype)


def test_kernels_with_one_cubin_each_run_their_own_text():
    """NVIDIA's compiler reads only the half of an int64 that a cast keeps, so the cast is the same code as a copy."""
    wide, narrow = np.array(7), np.array(9, np.int32)
    assert on_cuda(lambda x: x.astype("int32"), wide)(wide) == 7
    assert on_cuda(lambda x: x, narrow)(narrow) == 9
