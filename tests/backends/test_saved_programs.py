"""`.cellc` files, and Programs as pickles."""

import os
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, assert_same, normal, numbers, python
from support.cuda import on_cuda, with_cublas

import cellc
from cellc.backends.cpu import target as cpu
from cellc.backends.formats import container, program_file
from cellc.ir.errors import BoundsError, DeviceError
from mindspore import Parameter, Tensor, nn, ops

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="builds code for x86 CPUs")
TABLE = normal(300)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dense(200, 300)
        )

    def construct(self, image, picks):
        y = self.body(image) + Tensor(TABLE)
        return y, ops.gather(y, picks, 1) > 0


class Counter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total, self.last = Parameter(np.zeros(3, np.float32)), Parameter(np.zeros(3, np.float32))

    def construct(self, x):
        ops.assign(self.last, x)
        return ops.assign_add(self.total, x)


INPUTS = normal(2, 3, 5, 5), np.int32([4, 299])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The file, and the results that it should give."""
    program, path = cellc.compile(Net(), *INPUTS), tmp_path_factory.mktemp("saved") / "my modèl.cellc"
    program.save(path)
    return path, program(*INPUTS)


def assert_all_same(actual, expected, tolerance=0.0):
    for got, want in zip(actual, expected, strict=True):
        assert_same(got, want, tolerance, tolerance)


def test_a_loaded_program_is_the_same_program(compile, tmp_path):
    program = compile(Net(), *INPUTS)
    program.save(tmp_path / "net.cellc")
    for loaded in (cellc.load(tmp_path / "net.cellc"), pickle.loads(pickle.dumps(program))):
        assert_all_same(loaded(*INPUTS), program(*INPUTS))
        assert (repr(loaded), str(loaded.graph)) == (repr(program), str(program.graph))
        assert [each.source for each in loaded.kernels] == [each.source for each in program.kernels]
        with pytest.raises(BoundsError, match=r"(?s)index 300.*test_saved_programs.py"):
            loaded(INPUTS[0], np.int32([0, 300]))
    assert str(ROOT).encode() not in (tmp_path / "net.cellc").read_bytes()


def test_loading_needs_no_compiler_cache_or_source(saved, tmp_path):
    np.savez(tmp_path / "in.npz", picks=INPUTS[1], image=INPUTS[0])
    script = """import sys
from cellc.cli.main import main
main(["predict", sys.argv[1], "in.npz", "-o", "out.npz"])
print([name for name in ("numba", "networkx", "cellc.frontend", "cellc.passes") if name in sys.modules])"""
    result = python("-c", script, saved[0], cwd=tmp_path, CELLC_CACHE_DIR=str(tmp_path / "cache"))
    assert (result.stdout, result.stderr) == ("[]\n", "")
    assert not (tmp_path / "cache").exists()
    with np.load(tmp_path / "out.npz") as results:
        assert_all_same(results.values(), saved[1])


def test_weights_are_mapped_and_survive_a_save_over_their_file(saved, tmp_path):
    (path := tmp_path / "net.cellc").write_bytes(saved[0].read_bytes())
    program = cellc.load(path)
    program(*INPUTS)
    arrays = [each for each in program._binding.persistent if each.any()]
    assert arrays and not any(each.flags.writeable or each.ctypes.data % 64 for each in arrays)
    program.save(path)
    assert path.read_bytes() == saved[0].read_bytes()
    cellc.compile(ops.relu, "f32[1]").save(path)
    assert_all_same(program(*INPUTS), saved[1])


def test_state_is_saved_as_it_is_and_goes_on_from_there(compile, tmp_path):
    program, x = compile(counter := Counter(), "f32[3]"), numbers(3)
    program(x)
    program.save(tmp_path / "counter.cellc")
    loaded = cellc.load(tmp_path / "counter.cellc")
    assert_all_same(
        [loaded(x), loaded(x), pickle.loads(pickle.dumps(loaded))(x), counter.total], [2 * x, 3 * x, 4 * x, x]
    )


def test_threads_lose_no_update():
    program = cellc.compile(counter := Counter(), "f32[3]")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(program, [np.ones(3, np.float32)] * 2000))
    assert counter.total.tolist() == [2000] * 3


def test_a_graph_cell_runs_a_saved_program(saved, mode, tmp_path):
    assert_all_same(nn.GraphCell(cellc.load(saved[0]))(*map(Tensor, INPUTS)), saved[1], 1e-5)
    cellc.compile(Counter(), "f32[3]").save(tmp_path / "counter.cellc")
    cell, x = nn.GraphCell(cellc.load(tmp_path / "counter.cellc"), {"total": Tensor(numbers(3))}), Tensor(numbers(3))
    assert_all_same([cell(x), cell(x)], [2 * x, 3 * x])
    with pytest.raises(ValueError, match=r"takes \(f32\[3\]\), but got \(f32\[2\]\)"):
        cell(x[:2])


def fixture(name):
    with pytest.warns(UserWarning, match="another release"):
        return cellc.load(ROOT / "tests" / "fixtures" / f"{name}.cellc")


def test_each_format_has_a_fixture():
    for version in range(1, container.VERSION + 1):
        assert container.read_file(ROOT / "tests" / "fixtures" / f"format{version}.cellc").version == version


def test_a_file_of_format_1_opens():
    program = fixture("format1")
    for calls in (1, 2):
        y, count = program(np.float32([[1, 2]]))
        assert (y.tolist(), count.tolist()) == ([[5.0, 11.0 + 299]], calls)


def test_a_file_of_format_1_keeps_its_weights_and_draws_from_the_process():
    """It adds x to a total of (11, 22), and returns that with `rand(4)` and `rand(4, seed=7)`."""
    first, second, x = fixture("format1_random"), fixture("format1_random"), np.float32([1, 2])
    second = pickle.loads(pickle.dumps(second))  # which is the latest format
    cellc.set_seed(5)
    results = [first(x), second(x), first(x)]
    assert [total.tolist() for total, _, _ in results] == [[12, 24], [12, 24], [13, 26]]
    assert len({each.tobytes() for _, *drawn in results for each in drawn}) == 6
    cellc.set_seed(5)
    assert_all_same(second(x)[1:], results[0][1:])
    assert_same(ops.rand(4), results[1][1])


def test_a_file_of_format_2_opens():
    """It multiplies x by a weight, counts its calls, writes the product into a row of `log`, and draws twice."""
    program, log = fixture("format2"), np.zeros((3, 2), np.float32)
    cellc.set_seed(5)
    y, count, *drawn = program(np.float32([[1, 2]]), log)
    assert (y.tolist(), count.tolist(), log.tolist()) == ([[5, 11]], 1, [[0, 0], [5, 11], [0, 0]])
    cellc.set_seed(5)
    assert_all_same(drawn, [ops.rand(4).asnumpy(), ops.rand(4, seed=7).asnumpy()])


def test_another_release_compiles_it_again_and_says_so(saved, monkeypatch):
    monkeypatch.setattr(program_file, "release", lambda: "later")
    with pytest.warns(UserWarning, match="modèl.cellc is compiled again for CPU, because another release"):
        assert_all_same(cellc.load(saved[0])(*INPUTS), saved[1])


@on_x86
def test_a_cpu_that_lacks_a_feature_never_runs_the_code(tmp_path, monkeypatch):
    baseline, wide = (cellc.compile(Net(), *INPUTS, arch=arch) for arch in ("X86_64", "x86-64-v4"))
    assert "zmm" not in baseline.kernels[1].assembly and "zmm" in wide.kernels[1].assembly
    wide.save(tmp_path / "wide.cellc")
    baseline.save(tmp_path / "baseline.cellc")
    older = cpu.for_arch("x86-64-v2")
    monkeypatch.setattr(cpu, "host", lambda: older)
    with pytest.raises(DeviceError, match="cannot run here: this CPU lacks avx"):
        wide(*INPUTS)
    with pytest.warns(UserWarning, match="because this CPU lacks avx"):
        assert cellc.load(tmp_path / "wide.cellc").arch == "x86-64-v2"
    assert_all_same(cellc.load(tmp_path / "baseline.cellc")(*INPUTS), baseline(*INPUTS))
    assert "built for riscv64" in replace(older, triple="riscv64").obstacle()


@pytest.mark.cuda
def test_a_cuda_program_moves_between_machines(tmp_path):
    net, path = Net(), tmp_path / "net.cellc"
    expected = cellc.compile(net, *INPUTS)(*INPUTS)
    on_cuda(net, *INPUTS, target=with_cublas()).save(path)
    assert_all_same(cellc.load(path)(*INPUTS), expected, 1e-4)
    cellc.compile(net, *INPUTS, target="cuda", arch="sm_75").save(path)
    for target, reason in [(None, "built for sm_75"), ("cpu", "built for the target 'cuda'")]:
        with pytest.warns(UserWarning, match=reason):
            assert_all_same(cellc.load(path, target=target)(*INPUTS), expected, 1e-4)
    script = "import cellc, sys; print(cellc.load(sys.argv[1]).target)"
    auto, required = (
        python("-c", script, path, CELLC_CUDA=each, CUDA_VISIBLE_DEVICES="") for each in ("auto", "require")
    )
    assert auto.stdout == "cpu\n" and "compiled again for CPU" in auto.stderr
    assert "DeviceError" in required.stderr


def test_any_cut_or_changed_byte_is_an_error_that_names_the_file(saved, tmp_path):
    content, path = saved[0].read_bytes(), tmp_path / "damaged.cellc"
    places = [*range(40), *np.linspace(40, len(content) - 1, 40, dtype=int)]
    cut, changed = (
        [content[:n] for n in places],
        [content[:n] + bytes([content[n] ^ 4]) + content[n + 1 :] for n in places],
    )
    for damaged in [*cut, *changed, content + b"\n", content.replace(b"\r\n", b"\n")]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged\.cellc (is|has) "):
            cellc.load(path)


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    (path := tmp_path / "net.cellc").write_bytes(b"old")
    monkeypatch.setattr(program_file, "pack", lambda *_: [b"new", None])
    with pytest.raises(TypeError):
        cellc.load(saved[0]).save(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["net.cellc"])


class Tempered(nn.Cell):
    def __init__(self):
        super().__init__()
        self.temperature, self.calls = Parameter(Tensor([2.0, np.nan]), "temperature"), Parameter(0, "calls")

    def construct(self, x):
        ops.assign_add(self.calls, 1)
        return x / float(self.temperature[0])


def test_a_program_refuses_to_run_once_a_parameter_that_python_read_has_changed(compile):
    net, x = Tempered(), np.float32([4])
    program = compile(net, x)
    assert program(x).tolist() == [2]
    net.temperature.set_data(Tensor([4.0, np.nan]))
    with pytest.raises(RuntimeError, match=r"(?s)value of temperature has changed.*float\(self.temperature\[0\]\)"):
        program(x)
    for other in (pickle.loads(pickle.dumps(program)), nn.GraphCell(program)):
        with pytest.raises(RuntimeError, match="has changed since Python read it"):
            other(Tensor(x))
    net.temperature.set_data(Tensor([2.0, np.nan]))
    assert (program(x).tolist(), net.calls.item()) == ([2], 2)


def test_a_captured_tensor_that_python_read_is_checked_too():
    count = Tensor([2])
    program = cellc.compile(lambda x: x * int(count), "f32[1]")
    count[0] = 3
    with pytest.raises(RuntimeError, match="value of a captured tensor has changed"):
        program(np.float32([1]))


def test_a_function_cannot_both_read_a_parameter_in_python_and_assign_to_it():
    step = Parameter(1, "step")
    with pytest.raises(RuntimeError, match="value of step is read by Python and also assigned to"):
        cellc.compile(lambda x: x * int(step) + ops.assign_add(step, 1), "f32[1]")


def test_a_program_and_its_pickle_write_to_the_argument_that_the_function_assigns_to(compile):
    def log(x, rows):
        rows[1] += x
        return x * 2

    program = compile(log, "f32[2]", "f32[N,2]")
    x, rows = np.float32([1, 2]), np.zeros((3, 2), np.float32)
    assert [each(x, rows).tolist() for each in (program, pickle.loads(pickle.dumps(program)))] == [[2, 4]] * 2
    assert (x.tolist(), rows.tolist()) == ([1, 2], [[0, 0], [2, 4], [0, 0]])
