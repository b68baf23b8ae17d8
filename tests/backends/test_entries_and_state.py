"""Several entry points in one file, and state that is reset and cloned."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, normal

import cellc
from cellc.backends.formats import program_file
from cellc.cli.main import main
from mindspore import Parameter, Tensor, nn, ops

W, X = normal(80, 72), normal(3, 80)
Y = X.astype(np.float64) @ W


class Memory(nn.Cell):
    """`fill` and `step` add to one total, and count their calls in a buffer that starts at 10."""

    def __init__(self):
        super().__init__()
        self.w, self.total = Parameter(W, "w"), Parameter(np.zeros(72, np.float32), "total")
        self.register_buffer("calls", Tensor([10]))

    def fill(self, x):
        self.calls[0] += 1
        return ops.assign_add(self.total, (x @ self.w).sum(0)), self.calls + 0

    def step(self, x):
        return self.fill(x[None])

    def peek(self):
        return self.total + 0


def check(results, total, calls):
    assert_same(results[0], np.float32(total), 1e-4, 1e-4)
    assert results[1].tolist() == [calls]


def bundle_of(net, compile=cellc.compile):
    return cellc.Bundle(fill=compile(net.fill, X), step=compile(net.step, X[0]), peek=compile(net.peek))


@pytest.fixture(params=["compiled", "loaded", "unpickled"])
def reopened(request, tmp_path):
    def reopen(compiled):
        if request.param == "loaded":
            compiled.save(tmp_path / "model.cellc")
            return cellc.load(tmp_path / "model.cellc")
        return pickle.loads(pickle.dumps(compiled)) if request.param == "unpickled" else compiled

    return reopen


def test_entries_share_state_which_is_reset_and_cloned_as_one(compile, reopened):
    bundle = reopened(bundle_of(Memory(), compile))
    assert list(bundle) == ["fill", "step", "peek"]
    check(bundle["fill"](X), Y.sum(0), 11)
    clone, reader = bundle.clone(), bundle["peek"].clone()
    check(bundle["step"](X[0]), Y.sum(0) + Y[0], 12)
    check(clone["step"](X[1]), Y.sum(0) + Y[1], 12)
    assert_same(reader(), np.float32(Y.sum(0)), 1e-4, 1e-4)
    for _ in range(2):
        bundle.reset()
        assert not bundle["peek"]().any()
        check(bundle["step"](X[2]), Y[2], 11)
    check(clone["step"](X[1]), Y.sum(0) + 2 * Y[1], 13)
    clone["peek"].reset()
    check(clone["fill"](X), Y.sum(0), 11)


def test_a_clone_shares_the_packed_weights_and_the_machine_code(compile, reopened):
    program = reopened(compile(Memory().fill, X))
    clone = program.clone()
    for each in (program, clone):
        check(each(X), Y.sum(0), 11)
    shared = [a.nbytes for a, b in zip(program._binding.persistent, clone._binding.persistent, strict=True) if a is b]
    assert len(shared) == 1 and shared[0] >= W.nbytes
    assert clone._setup.runner is program._setup.runner


def test_reset_goes_back_to_the_values_at_compiling_or_in_the_file(tmp_path):
    net = Memory()
    net.total.set_data(ops.ones(72))
    program = cellc.compile(net.fill, X)
    program(X)
    program.save(tmp_path / "model.cellc")
    before, loaded = net.total.value(), cellc.load(tmp_path / "model.cellc")
    loaded(X)
    net.w.set_data(Tensor(2 * W))
    for each in (program, loaded):
        each.reset()
    assert (net.total.tolist(), net.calls.tolist()) == ([1] * 72, [10])
    assert_same(before, np.float32(1 + Y.sum(0)), 1e-4, 1e-4)
    check(program.clone()(X), 1 + 2 * Y.sum(0), 11)
    check(loaded(X), 1 + 2 * Y.sum(0), 12)


def test_a_reset_that_is_refused_changes_nothing():
    program = cellc.compile((net := Memory()).fill, X)
    program(X)
    net.total.set_data(ops.ones(5))
    with pytest.raises(ValueError, match=r"was f32\[72\] when it was compiled, and is now f32\[5\]"):
        program.reset()
    assert net.calls.tolist() == [11]


def test_clones_run_on_threads_at_once(reopened):
    bundle = reopened(bundle_of(Memory()))
    bundle["fill"](X)

    def talk(row):
        own = bundle.clone()
        return [own["step"](X[row]) for _ in range(20)][-1]

    with ThreadPoolExecutor(3) as pool:
        for row, results in zip([0, 1, 2] * 4, pool.map(talk, [0, 1, 2] * 4), strict=True):
            check(results, Y.sum(0) + 20 * Y[row], 31)


def test_a_clone_draws_from_the_streams_of_the_process():
    program = cellc.compile(lambda: ops.rand(4))
    clone, drawn = program.clone(), [program()]
    program.reset()
    assert len({each.tobytes() for each in (*drawn, program(), clone())}) == 3


def test_entries_that_are_compiled_again_still_share_their_state(tmp_path, monkeypatch):
    bundle_of(Memory()).save(path := tmp_path / "model.cellc")
    monkeypatch.setattr(program_file, "release", lambda: "later")
    with pytest.warns(UserWarning, match="another release") as caught:
        bundle = cellc.load(path)
    assert [each.filename for each in caught] == [__file__]
    bundle["fill"](X)
    check(bundle["step"](X[0]), Y.sum(0) + Y[0], 12)
    bundle.reset()
    check(bundle["step"](X[0]), Y[0], 11)


def test_the_commands_choose_an_entry(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bundle_of(Memory()).save("a.cellc")
    np.save("x.npy", X[0])
    cellc.save_checkpoint({"w": Tensor(2 * W), "total": ops.ones(72), "calls": Tensor([10])}, "new.ckpt")
    assert not main(["compile", "a.cellc", "--checkpoint", "new.ckpt", "-o", "b.cellc"])
    assert "b.cellc: step(x: f32[80]) -> " in capsys.readouterr().out
    assert not main(["predict", "b.cellc", "x.npy", "--entry", "step", "-o", "out.npz"])
    with np.load("out.npz") as results:
        check(list(results.values()), 1 + 2 * Y[0], 11)
    assert not main(["compile", "b.cellc", "--entry", "peek", "-o", "c.cellc"])
    assert cellc.load("c.cellc")().tolist() == [1] * 72
    assert not main(["dump", "a.cellc", "--entry", "fill", "--after", "traced"])
    assert "%x: f32[3,80]" in capsys.readouterr().out
    for command, error in [
        (["dump", "a.cellc"], "has the entries fill, step, peek. Choose one with --entry"),
        (["predict", "a.cellc"], "has the entries fill, step, peek. Choose one with --entry"),
        (["predict", "a.cellc", "--entry", "stop"], "has no entry 'stop'"),
        (["dump", "model.py:net", "--entry", "step"], "--entry needs a .cellc file"),
    ]:
        assert main(command) and error in capsys.readouterr().err


def test_misuse_of_a_bundle_is_named():
    bundle = bundle_of(net := Memory())
    with pytest.raises(TypeError, match=r"(?s)several entries: fill, step, peek.*bundle\['fill'\]"):
        bundle(X)
    with pytest.raises(KeyError, match="no entry 'stop'"):
        bundle["stop"]
    with pytest.raises(TypeError, match="needs one entry of the Bundle"):
        nn.GraphCell(bundle)
    with pytest.raises(TypeError, match="its 'step' is a method"):
        cellc.Bundle(fill=bundle["fill"], step=net.step)
    with pytest.raises(ValueError, match="two Programs or more, but got 1"):
        cellc.Bundle(fill=bundle["fill"])
