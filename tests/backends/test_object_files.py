"""Object files, called from C. NumPy says what they must give."""

import os
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, assert_same, normal, numbers
from support.c_callers import HAS_ARM, VALGRIND, CallError, for_c, link, qemu, started

import cellc
from cellc.backends.cpu.codegen import native_executor
from cellc.backends.cpu.standalone.interface import entry_prefixes, prefix_for
from cellc.backends.cpu.target import for_arch, host
from cellc.backends.llvm import binding
from cellc.backends.llvm.toolchain import to_llvm
from cellc.cli.main import main
from cellc.ir.errors import ArgumentError, UnsupportedError
from mindspore import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="links with cc, on Linux")
needs_arm = pytest.mark.skipif(not HAS_ARM, reason="needs qemu-user and gcc-aarch64-linux-gnu")

ARCH = "x86-64-v3" if host().has("avx2") else None  # valgrind knows no AVX-512
UNDER = VALGRIND if shutil.which("valgrind") else []
ROWS, WIDTH = 400, 16


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(Tensor(numbers(WIDTH, 24)))
        self.cache = Parameter(Tensor(numbers(ROWS, WIDTH)))
        self.calls = Parameter(Tensor(np.zeros((), np.int32)))

    def look_up(self, x, rows):
        return ops.gather(x @ self.weight, rows, 0)

    def store(self, x, at, n):
        self.calls += 1
        for i in range(n):
            self.cache[at[i]] = self.cache[at[i]] + i + 1
            x[:, i % 4] = 7
        return n

    def read(self, x):
        return x @ self.cache, self.calls + 0

    def halve(self, x):
        steps = Tensor(0)
        while x.sum() > 1:
            x = x // 2 if x.max() > 4 else x - 1
            steps += 1
        return steps, x[x < 0]

    def draw(self):
        return ops.rand(4)

    def window(self, x):
        return x[3:] + self.cache[: x.shape[0] - 3, 0]


@pytest.fixture(scope="module")
def bundle():
    net = Net()
    inputs = {
        "look_up": [f"f32[N,{WIDTH}]", "i32[M]"],
        "store": ["f32[300,4]", "i64[K]", "i64[]"],
        "read": [f"f32[9,{ROWS}]"],
        "halve": ["i32[N]"],
        "draw": [],
        "window": ["f32[T]"],
    }
    return cellc.Bundle(**{name: for_c(getattr(net, name), *types, arch=ARCH) for name, types in inputs.items()})


@pytest.fixture(scope="module")
def driver(bundle, tmp_path_factory):
    return link(tmp_path_factory.mktemp("object"), bundle)


@pytest.fixture(scope="module")
def new_context(bundle, driver):
    with started(driver, bundle, UNDER) as make:
        yield make


def state_of(context):
    products, calls = context.run("read", numbers(9, ROWS))
    return products.tolist(), int(calls)


def test_sizes_vary_from_call_to_call_with_any_number_of_threads(new_context):
    for context in map(new_context, (1, 3)):
        for size in (5, 3000, 1, 5):
            x, rows = numbers(size, WIDTH), np.int32([0, size - 1, size // 2])
            assert_same(context.run("look_up", x, rows)[0], (x @ numbers(WIDTH, 24))[rows])


def test_loops_and_branches_run_and_a_results_size_may_depend_on_the_data(new_context):
    context = new_context()
    for x in (np.int32([40, 0, 1, 3]), np.int32([1]), -np.arange(5000, dtype=np.int32)):
        steps, expected = 0, x
        while expected.sum() > 1:
            expected, steps = expected // 2 if expected.max() > 4 else expected - 1, steps + 1
        found = context.run("halve", x)
        assert (found[0], found[1].tolist()) == (steps, expected[expected < 0].tolist())


def test_a_bad_index_and_bad_sizes_are_errors_that_name_the_line(new_context):
    context, line = new_context(), Net.look_up.__code__.co_firstlineno + 1
    with pytest.raises(CallError, match=rf"(?s)BAD_VALUE: Gather got the index 7, .* size 2.*_files.py:{line}$"):
        context.run("look_up", numbers(2, WIDTH), np.int32([1, 7]))
    with pytest.raises(CallError, match=r"(?s)BAD_SIZE: .* but T is 500.*in Net.window, test_object_files.py"):
        context.run("window", numbers(500))
    with pytest.raises(CallError, match=r"BAD_SIZE: .* overflow 64 bits: N is 4611686018427387904 and M is 1"):
        context.run("look_up", numbers(2, WIDTH), np.int32([1]), sizes=[2**62, 1])
    with pytest.raises(CallError, match=r"NO_RESOURCES: The system has refused \d{17,} bytes"):
        context.run("halve", np.int32([1]), sizes=[2**55])
    assert_same(context.run("window", numbers(9))[0], numbers(9)[3:] + numbers(ROWS, WIDTH)[:6, 0])


def test_entries_share_the_state_of_their_context_alone_until_a_reset(new_context):
    context, other, cache, x = new_context(2), new_context(), numbers(ROWS, WIDTH), numbers(300, 4)
    first = (numbers(9, ROWS) @ cache).tolist(), 0
    context.run("store", x, np.int64([5, 9, 5]), np.int64(3))
    cache[5], cache[9] = cache[5] + 4, cache[9] + 2
    assert (x[:, :3] == 7).all() and (x[:, 3] == numbers(300, 4)[:, 3]).all()
    assert state_of(context) == ((numbers(9, ROWS) @ cache).tolist(), 1)
    assert state_of(other) == first
    context.reset()
    assert state_of(context) == first


@pytest.mark.parametrize("steps", [1, 3, 40], ids=["one window", "a few", "so many that all is copied"])
def test_a_call_that_fails_late_changes_neither_state_nor_inputs(new_context, steps):
    context, x = new_context(), numbers(300, 4)
    before, at = state_of(context), np.int64([*(np.arange(steps) * 7 % 11), ROWS])
    with pytest.raises(CallError, match=f"BAD_VALUE: .* index {ROWS}"):
        context.run("store", x, at, np.int64(steps + 1))
    assert state_of(context) == before
    assert_same(x, numbers(300, 4))


def test_a_seed_gives_the_numbers_that_it_gives_in_python(new_context):
    context, other = new_context(), new_context()
    assert context.run("draw")[0].tolist() != other.run("draw")[0].tolist()
    for seed in (0, 2**32 - 1):
        context.seed(seed)
        cellc.set_seed(seed)
        for _ in range(2):
            assert_same(context.run("draw")[0], ops.rand(4).asnumpy())


@pytest.mark.skipif(ARCH is None or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64")
def test_a_cpu_without_the_codes_features_gets_an_error(bundle, driver):
    old = ["qemu-x86_64", "-cpu", "Nehalem"]
    with started(driver, bundle, old) as make, pytest.raises(CallError, match="UNSUPPORTED_CPU: This CPU lacks avx,"):
        make()


def test_the_file_shows_only_its_interface_and_links_into_a_shared_library(driver):
    listed = subprocess.check_output(["nm", "-g", "--defined-only", driver.with_name("model.o")], text=True)
    declared = re.findall(r"(?m)^\w.*?\b(model_\w+)\(", driver.with_name("model.h").read_text())
    assert sorted(line.split()[-1] for line in listed.splitlines()) == sorted(declared)
    command = ["cc", "-shared", "-pthread", "-Wl,-z,text,-z,defs,--fatal-warnings", "model.o", "-o", "model.so"]
    subprocess.run(command, cwd=driver.parent, check=True)
    segments = subprocess.check_output(["readelf", "-lW", driver.with_name("model.so")], text=True)
    assert re.search(r"GNU_STACK .* RW ", segments)


def test_two_models_link_into_one_program_in_c_and_in_cpp(tmp_path):
    def first(x, total):
        total[...] = total + x.sum(0)
        return x * 2

    def second(errno):
        return {"int": errno[errno > 0], "x */\n#include <y> /* ??/": errno.sum(), "x_include_y\\": errno[:1]}

    for_c(first, "f32[N,8]", "f32[8]", arch=ARCH).save(tmp_path / "first.o")
    for_c(second, "f32[EOF]", arch=ARCH).save(tmp_path / "second.o")
    source = ROOT / "tests/support/typed_caller.c"
    for language in (["cc", "-std=gnu99"], *[["c++", "-xc++"]] * bool(shutil.which("c++"))):
        flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-unused-value", "-I."]
        command = [*language, *flags, source, "-xnone", "first.o", "second.o", "-pthread", "-o", "both"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "both"], text=True, timeout=100) == ""


def test_any_name_becomes_an_identifier_of_its_own():
    assert [*map(prefix_for, ["resnet-18", "3d", "__", "é*/"])] == ["resnet_18", "model_3d", "model", "model"]
    assert entry_prefixes("m", ["a b", "a-b", "a_b_2", ""]) == ["m_a_b", "m_a_b_3", "m_a_b_2", "m_entry"]


def test_the_example_gives_the_programs_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("def net(x):\n    return x.sum((2, 3)).sin()\n")
    assert not main(["compile", "net.py:net", "-i", "f32[N,3,224,224]", "-o", "model.o"])
    assert "model.h has the interface" in capsys.readouterr().out
    libraries = re.search(r"Link: .* model\.o (.*)", (tmp_path / "model.h").read_text())[1].split()
    subprocess.run(["cc", "-I.", ROOT / "examples/classify.c", "model.o", *libraries, "-o", "classify"], check=True)
    (x := numbers(2, 3, 224, 224)).tofile("x.bin")
    printed = subprocess.check_output(["./classify", "x.bin", "y.bin"], text=True)
    assert_same(np.fromfile("y.bin", np.float32).reshape(2, 3), expected := np.sin(x.sum((2, 3))), atol=1e-6)
    assert re.findall(r"class (\d+)", printed) == [*map(str, expected.argmax(1))]


def test_a_save_that_is_refused_or_fails_leaves_the_old_files(tmp_path, monkeypatch):
    program, path = cellc.compile(lambda x: x + 1, "f32[2]"), tmp_path / "model.o"
    path.with_suffix(".h").write_text("/* mine */")
    with pytest.raises(ArgumentError, match=r"would replace .*model\.h, which cellc has not written"):
        program.save(path)
    path.with_suffix(".h").unlink()
    program.save(path)
    before = {each.name: each.read_bytes() for each in tmp_path.iterdir()}

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        for_c(lambda y: y + 1, "f32[2]").save(path)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.cuda
def test_cuda_is_refused_by_name(tmp_path):
    with pytest.raises(UnsupportedError, match="not for CUDA"):
        cellc.compile(lambda x: x, "f32[2]", target="cuda").save(tmp_path / "model.o")
    assert not list(tmp_path.iterdir())


def test_a_neon_tile_stays_in_registers_and_multiplies_by_elements():
    weight = Parameter(Tensor(normal(64, 64)))
    (kernel,) = cellc.compile(lambda x: x @ weight, "f32[60,64]", arch="aarch64").kernels
    loops = re.findall(r"(?s)\n(\.LBB\w+):((?:(?!\n\.LBB).)*?)\tb\.?\w+\t[^\n]*\1\n", kernel.assembly)
    tile = max((body for _, body in loops), key=lambda body: body.count("fmla"))
    assert tile.count("fmla") == len(re.findall(r"fmla\tv\d+\.4s, v\d+\.4s, v\d+\.s\[", tile)) >= 24
    assert "[sp" not in tile


def test_arms_executor_orders_every_access_to_what_threads_share():
    """qemu would not show a fault here. Only the stack is reached by plain loads and stores."""
    arm = for_arch("aarch64")
    for function in (native_executor.run, native_executor.work):
        with binding.optimized(to_llvm(function, "entry", arm.triple), arm) as module:
            assembly = binding.machine(arm).emit_assembly(module)
        accesses = set(re.findall(r"\t((?:ld|st)\w+)\t.*\[(?!sp|x29)", assembly))
        assert accesses - {"ldrb"} == {"ldar", "stlr", "ldaxr", "stlxr"}  # a byte is a branch's test, after a step
        assert "\tisb" in assembly


@needs_arm
def test_arm_code_runs_on_several_threads_and_checks_the_cpu(tmp_path):
    weight, x = Parameter(Tensor(normal(64, 40))), normal(500, 64)
    inputs, arch = ("f32[N,64]",), "aarch64-dotprod"
    bundle = cellc.Bundle(
        wide=for_c(lambda x: ops.relu(x @ weight), *inputs, arch=arch),
        narrow=for_c(lambda x: x @ weight, x[:2], arch=arch, weights="int8"),
    )
    driver = link(tmp_path, bundle)
    with started(driver, bundle, qemu("neoverse-n1")) as make:
        context = make(3)
        assert_same(context.run("wide", x)[0], np.maximum(x @ weight.asnumpy(), 0), atol=1e-4)
        assert_same(context.run("narrow", x[:2])[0], x[:2] @ weight.asnumpy(), atol=0.4)
    with started(driver, bundle, qemu("cortex-a53")) as make, pytest.raises(CallError, match="lacks dotprod"):
        make()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm's code would run")
def test_a_program_for_arm_says_why_it_cannot_run_here():
    with pytest.raises(RuntimeError, match="built for aarch64"):
        cellc.compile(lambda x: x + 1, "f32[2]", arch="aarch64")(np.ones(2, np.float32))
