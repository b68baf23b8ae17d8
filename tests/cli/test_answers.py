"""Where time and memory go, what the passes did, and why a copy is there. No test depends on a real time."""

import gc
import itertools
import re
import tracemalloc

import numpy as np
import pytest

import cellc
from cellc.backends.build import passes_for
from cellc.backends.runtime import buffers
from cellc.backends.runtime.recycling import Recycler
from cellc.backends.targets import find_target
from cellc.cli import memory, profile
from cellc.cli.calls import example_inputs
from cellc.cli.words import Words
from cellc.ir.builder import Term
from cellc.ir.errors import Origin
from cellc.ir.graph import Graph
from cellc.ir.interpreter import interpret
from cellc.ir.types import parse_type
from cellc.passes.lowering import quantization
from cellc.passes.pipeline import describe
from mindspore import Parameter, Tensor, nn

MODEL = """from mindspore import Tensor, nn, ops


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(16, 16)

    def construct(self, x):
        return ops.relu(self.dense(x))


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.blocks = nn.SequentialCell(Block(), Block())

    def construct(self, x):
        y = self.blocks(ops.tile(x, (1, 1)))
        return y, ops.cat([x, x], 1)


def looping(x):
    while x.sum() < 1e5:
        x = ops.cumsum(ops.tile(x, (1, 1)), 1) + x
    return ops.nonzero(x)
"""
NET, LOOPING = ("net.py:Net", "-i", "f32[N,16]"), ("net.py:looping", "-i", "f32[50,20]")


@pytest.fixture
def cli(workspace, command, monkeypatch):
    """Each step of a profile takes one millisecond."""
    monkeypatch.setattr(profile.time, "perf_counter_ns", itertools.count(0, 10**6).__next__)
    (workspace / "net.py").write_text(MODEL)
    return command


def tables(report):
    """By its title, each table's rows: a name with its indent, and milliseconds."""
    found = {}
    for header, *rows in (part.splitlines() for part in report.split("\n\n") if re.match(r" *ms ", part)):
        title = header.split()[2]
        found[title] = {row[header.index(title) :]: float(row.split()[0]) for row in rows}
    return found


@pytest.mark.parametrize(
    ("word", "text", "matches"),
    [
        ("model.py:4", "Add (model.py:4)", True),
        ("src/Model.py:4", "Add (model.py:4)", True),
        ("model.py:4", "Add (model.py:43)", False),
        ("model.py:4", "Add (my_model.py:4)", False),
        ("layers.1", "Dense in layers.12.mlp", False),
        ("1.mlp", "Dense in layers.11.mlp", False),
        ("norm", "LayerNorm in layers.1", True),
    ],
)
def test_words(word, text, matches):
    assert Words([word]).are_in([text]) is matches


def test_a_profiles_totals_add_up(cli):
    report = cli("profile", *NET, "--size", "N=32", "--runs", "1")
    assert "on CPU with N=32." in report and "its 3 kernels take 3.000 ms" in report
    found = tables(report)
    for rows in found.values():
        assert sum(ms for name, ms in rows.items() if name[0] != " ") == pytest.approx(3, abs=0.003)
    # For each element, a kernel takes 16 multiply-adds and a bias for Dense, and a maximum for ReLU.
    assert found["Operator"] == pytest.approx({"Dense": 2 * 17 / 18, "Concat": 1, "ReLU": 2 / 18}, abs=0.001)
    assert found["Cell"] == pytest.approx({"blocks": 2, "  blocks.*.dense": 1.889, "(in none of these)": 1})
    assert found["Line"]["net.py:10  return ops.relu(self.dense(x))"] == 2
    assert "33.3% of the time: Concat [concat] (net.py:20)\n  is a kernel that only copies f32[N?,32]\n" in report
    cells = tables(cli("profile", *NET, "--runs", "1", "--by", "cell", "--only", "blocks.1"))
    assert cells == {"Cell": {"blocks": 1, "  blocks.1": 1, "    blocks.1.dense": 0.944}}


def test_a_profile_counts_each_turn_of_a_loop_and_the_steps_between_kernels(cli):
    report = cli("profile", *LOOPING, "--runs", "1", "--by", "operator")
    total, (rows,) = float(re.search(r"kernels take ([\d.]+)", report)[1]), tables(report).values()
    assert sum(rows.values()) == pytest.approx(total, abs=0.01)
    assert rows["(between kernels)"] >= 1 and rows["cumsum"] >= 2


def test_sizes_that_cannot_be_used_are_refused(cli, tmp_path):
    cli("compile", *NET, "-o", "net.cellc")
    np.save(tmp_path / "x.npy", np.ones((3, 16), np.float32))
    assert "no symbol 'T'. They have N." in cli("memory", "net.cellc", "--size", "T=1", fails=True)
    assert "such as N=32, but got 'N=-1'" in cli("memory", "net.cellc", "--size", "N=-1", fails=True)
    assert "but N is 3 already" in cli("profile", "net.cellc", "-i", "x.npy", "--size", "N=4", fails=True)


def test_memory_names_the_values_at_the_peak(cli):
    report = cli("memory", *NET, "--size", "N=1000000")
    assert re.search(r"Arguments +64\.000\nResults +192\.000\nArena +64\.000 ", report)
    assert re.search(r"64\.000  f32\[1000000,16\]  ReLU \[maximum\] in blocks\.0 \(net\.py:10\)", report)
    report = cli("memory", *LOOPING, "--all")
    assert "Data decides the size _0, in nonzero (net.py:26)" in report
    assert re.search(r"Results +0\.016", cli("memory", *LOOPING, "--size", "_0=1000"))


class Stateful(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(1024, 1024)
        self.total = Parameter(Tensor(np.ones((1024, 1024), np.float32)))

    def construct(self, x):
        y = self.dense(self.dense(x))
        self.total += y
        return y


@pytest.mark.parametrize("kind", ["compiled", "int8", "onnx"])
def test_memory_agrees_with_what_is_allocated(kind, tmp_path, monkeypatch):
    """Each part has 4 MB, or 1 in int8. Blocks of the pool get no padding here, which a process never touches."""
    if kind == "onnx":
        pytest.importorskip("onnx")
        net = nn.SequentialCell(nn.Dense(1024, 1024), nn.Dense(1024, 1024))
        cellc.export(net, Tensor(np.ones((1024, 1024), np.float32)), file_name=str(tmp_path / "m"), file_format="ONNX")

    def make():
        if kind == "onnx":
            return cellc.load(tmp_path / "m.onnx")
        return cellc.compile(Stateful(), "f32[1024,1024]", weights="int8" if kind == "int8" else None)

    make()(np.ones((1024, 1024), np.float32))  # what the compiler and the first call import does not count
    for name, value in vars(Recycler(buffers.aligned_bytes)).items():
        monkeypatch.setattr(buffers.BLOCKS, name, value)
    gc.collect()
    tracemalloc.start()
    try:
        program = make()
        parts = {part.name: part.host for part in memory.parts(program, {})}
        inputs = example_inputs(program, [], {})
        program(*inputs)
        gc.collect()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    expected = sum(parts.values()) - parts["Workspace"]
    assert expected <= held < expected + 3e6
    assert peak < expected + 4e6


def test_a_large_matrix_is_quantized_in_parts_to_the_same_bits(monkeypatch):
    def quantized(bits):
        graph = Graph()
        w = Term(graph, Origin(), graph.add_input(parse_type("f32[11,40]"), "w"))
        graph.set_outputs(each.value for each in quantization.quantize_weights(w, bits))
        results = interpret(graph, [np.random.default_rng(0).standard_normal((11, 40), np.float32)])
        return len(graph), [each.tobytes() for each in results]

    whole = quantized(4), quantized(8)
    monkeypatch.setattr(quantization, "PART", 100)
    for (nodes, expected), (more, found) in zip(whole, (quantized(4), quantized(8)), strict=True):
        assert found == expected and more > 3 * nodes


def test_each_pass_says_what_it_does():
    for target in (find_target("cpu", None), find_target("cuda", "sm_80")):
        for name, run in passes_for(target).items():
            assert re.fullmatch(r"[A-Z][a-z]+s .*\.", describe(run)), name


def test_what_the_passes_did(cli):
    report = cli("dump", *LOOPING, "--passes")
    assert re.search(r"\nfold_tiles +\d+  Merges a tile of a tile.*\n +removes 1 tile\n", report)  # in the loop's body
    assert re.search(r"These changed nothing: .*fold_batch_norm", report)
    narrowed = cli("dump", *NET, "--passes", "--only", "relu", "blocks.1")
    assert re.search(r"\ncse .*\n +removes 1 const\nfuse .*\n +moves 1 node into fused\n", narrowed)
    diff = cli("dump", *NET, "--diff", "pack", "--only", "blocks.1")
    assert "sets panel on 1 matmul" in diff and '"blocks.1.dense"' in diff and "blocks.0" not in diff
    assert "changed nothing with 'net.py:10'" not in cli("dump", *NET, "--diff", "fuse", "--only", "net.py:10")
    assert "with 'net.py:1'" in cli("dump", *NET, "--diff", "all", "--only", "net.py:1", fails=True)


def test_a_copy_says_why_it_is_there(cli, tmp_path):
    (tmp_path / "copies.py").write_text(
        "from mindspore import nn, ops\nconv = nn.Conv2d(3, 16, 3)\ndef product(a, b): return ops.matmul(a, b)\n"
    )
    assert (
        "is a kernel that only copies f32[1,3,10,10]\n  because a matmul or convolution reads it from memory, "
        "and it moves the channels to the innermost axis."
    ) in cli("dump", "copies.py:conv", "-i", "f32[1,3,8,8]", "--why", "pad")
    report = cli("dump", "copies.py:product", "-i", "f32[64,64]", "-i", "f32[64,200]", "--why")
    assert "only copies" in report and report.count("because a matmul reads it packed") == 2
