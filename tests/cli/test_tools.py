"""The commands that compile a model and show what becomes of it. They run in this process."""

import io
import json
import logging
import re
import sys

import cells
import data
import networkx as nx
import numpy as np
import pytest
from support import Call, assert_same, normal, python
from support.cuda import cuda_target

import cellc
import mindspore as ms
from cellc.backends.build import passes_for
from cellc.backends.cpu.target import host
from cellc.cli.main import main
from cellc.frontend.api.compile import trace_whole
from cellc.ir.parser import parse
from cellc.ir.printer import freeze
from cellc.passes.pipeline import run_passes
from mindspore import Tensor, nn

MODEL = """from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(20, 32), nn.Dense(32, 10)

    def construct(self, x):
        hidden = ops.tile(ops.relu(self.first(x)), (1, 1))
        return ops.softmax(self.second(hidden))


def long_constant(x):
    return x + ops.Cast()(list(range(300)), x.dtype)
"""
NET = "net.py:Net", "-i", "f32[8,20]"


@pytest.fixture
def cli(workspace, command):
    (workspace / "net.py").write_text(MODEL)
    return command


@pytest.fixture
def weights(cli):
    """Writes a checkpoint and an input, and returns the result that they should give."""
    values = {
        "first.weight": normal(32, 20),
        "first.bias": normal(32),
        "second.weight": normal(10, 32),
        "second.bias": normal(10),
    }
    ms.save_checkpoint({f"net.{name}": Tensor(value) for name, value in values.items()}, "w.ckpt")
    np.save("x.npy", np.asfortranarray(x := normal(8, 20)).astype(">f4"))
    w1, b1, w2, b2 = values.values()
    exact = np.exp(np.float64(np.maximum(x @ w1.T + b1, 0) @ w2.T + b2))
    return np.float32(exact / exact.sum(1, keepdims=True))


def test_compile_and_predict_from_each_kind_of_model(cli, weights, tmp_path):
    (tmp_path / "net.ir").write_text(cli("dump", *NET, "--after", "traced"), "utf-8-sig", newline="\r\n")
    assert "(x: f32[8,20]) -> f32[8,10]" in cli("compile", *NET, "-o", "random.cellc")
    ms.export(nn.GraphCell(cellc.load("random.cellc")), "f32[8,20]", file_name="net", file_format="MINDIR")
    for model in (NET, ("net.py:Net", "-i", "x.npy"), ["net.ir"], ["net.mindir"], ["random.cellc"]):
        cli("compile", *model, "--checkpoint", "w.ckpt", "-o", "net.cellc")
        cli("predict", "net.cellc", "-o", "y", "x.npy")
        assert_same(np.load("y"), weights, 1e-4, 1e-7)
    assert "first.weight: f32[32,20]" in cli("compile", "net.ir", "-o", "bare.cellc")


def test_mistakes_with_files(cli, weights, tmp_path):
    cli("compile", *NET, "-o", "net.cellc")
    ms.save_checkpoint({"first.bias": Tensor(normal(32))}, "part.ckpt")
    np.save("double.npy", np.ones((8, 20)))
    np.save("objects.npy", np.array([None]))
    (tmp_path / "fused.ir").write_text(cli("dump", *NET))
    for args, message in [
        (
            ("compile", *NET, "--checkpoint", "part.ckpt", "-o", "a"),
            "no value for first.weight, second.weight, second.bias",
        ),
        (("compile", *NET, "-o", "no/a.cellc"), "no/a.cellc: No such file"),
        (("compile", "fused.ir", "-o", "a"), "--after traced"),
        (("compile", *NET, "--arch", "pentium", "-o", "a"), "native"),
        (("predict", "net.cellc", "double.npy"), "x: f32[8,20], but got the dtype float64"),
        (("predict", "net.cellc", "objects.npy"), "objects.npy holds no plain arrays"),
        (("predict", "net.cellc"), "needs one array for each input"),
        (("predict", "net.cellc", "x.npy", "-o", "a", "-o", "b"), "has 1 results"),
        (("predict", "x.npy", "x.npy"), "x.npy is not a cellc program"),
        (("predict", "net.cellc", "x.npy", "-o", "x.npy"), "the command reads that file"),
        (("compile", *NET, "-o", "net.py"), "should not end in .py"),
        (("profile", *NET, "--trace", "w.ckpt"), "should not end in .ckpt"),
        (("dump", "net.py:Net", "-i", "f32[8,21]"), "Dense expects 20 input features"),
        (("dump", "net:Net"), "Write net.py:Net"),
        (("dump", "x.npy"), "not IR text"),
        (("dump", *NET, "-k", "9"), "there is no kernel '9'"),
        (("view", *NET, "-o", "a.png"), ".html, .svg or .dot"),
        (("opt", "fused.ir", "--passes", "cse,fusion"), "there is no pass 'fusion'"),
    ]:
        assert message in cli(*args, fails=True)
    assert not (tmp_path / "a").exists()


def test_arrays_go_by_name_or_number_and_never_by_chance(cli):
    cellc.compile(lambda a, b: a - b, "f32[]", "f32[]").save("minus.cellc")
    for names, printed in [("ba", "-1.0"), (["in10", "in9"], "-1.0"), ("BA", "not 'a'"), ("bA", "not 'a'")]:
        np.savez("in.npz", **dict(zip(names, np.float32([3, 2]), strict=True)))
        assert printed in cli("predict", "minus.cellc", "in.npz", fails="not" in printed)


def test_an_empty_name_or_a_folder_is_no_file(cli, capsys):
    flags = [("compile", "-o"), ("view", "-o"), ("profile", "--trace"), ("dump", "--checkpoint")]
    for args in [*((command, *NET, flag) for command, flag in flags), ("conform", "--json"), ("opt",)]:
        with pytest.raises(SystemExit, match="2"):
            main([*args, ""])
        assert "name is empty" in capsys.readouterr().err
    for folder in (".", "new/"):
        assert "names a folder" in cli("compile", *NET, "-o", folder, fails=True)


def test_a_file_that_is_no_model_is_called_what_it_is(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("Hello")
    messages = {"net.py::Net": "one colon", "net.ckpt": "only weights", "notes.txt": "line 1", "absent": "No such"}
    for model, message in messages.items():
        assert message in cli("dump", model, "-i", "f32[8,20]", fails=True)


def test_a_path_that_raises_is_not_said_to_run_in_graph_mode(cli, tmp_path):
    (tmp_path / "paths.py").write_text("def f(x):\n    if x.sum() > 0:\n        return x @ x\n    return -x @ x\n")
    complaint = cli("compile", "paths.py:f", "-i", "f32[1,5]", "-o", "f.cellc", fails=True)
    assert "f32[1,5]" in complaint and "GRAPH_MODE" not in complaint


def test_text_files_as_editors_save_them(cli, tmp_path):
    text = "version 1\n# A comment\ngraph(%x: f32[2]):\n    %0: f32[2] = neg(%x)\n    return %0\n"
    for end in ("\r", "\r\n"):
        (tmp_path / "net.ir").write_text(text, "utf-8-sig", newline=end)
        assert "neg(%x)" in cli("opt", "net.ir")
    (tmp_path / "known.txt").write_text("Add::compiled\n", "utf-16")
    assert "not text in UTF-8" in cli("conform", "-k", "AddN", "--baseline", "known.txt", fails=True)


def test_dump_explains_fusion(cli):
    assert cli("dump", *NET, "--why", "relu", "second") == (
        "ReLU [maximum] (net.py:10)\n  is not fused into Dense [matmul] in second (net.py:11)\n"
        "  because a matmul or convolution reads it from memory.\n"
    )
    assert cli("dump", *NET, "--why", "ReLU", "first").startswith("These are fused into one kernel")
    assert cli("dump", *NET, "--why", "first", "second") == cli("dump", *NET, "--why", "relu", "second")
    assert "line with 'net.py:1' in it" in cli("dump", *NET, "--why", "net.py:1")
    assert cli("dump", *NET, "--why").count("because") == 2


def test_dump_shows_what_a_pass_changed_and_no_more(cli):
    changed = [line for line in cli("dump", *NET, "--diff", "fold-tiles").splitlines()[4:] if line[0] in "+-"]
    assert [(line[0], re.search(r"= (\w+)", line)[1]) for line in changed] == [
        ("-", "tile"),
        ("-", "matmul"),
        ("+", "matmul"),
    ]
    assert cli("dump", *NET, "--diff", "cse") == "# cse changed nothing\n"


def test_dump_shows_the_schedule_and_each_form_of_a_kernel(cli):
    schedule = cli("dump", *NET, "--schedule")
    assert re.search(r"k1_matmul\S+ .* f32\[8,10\] at 1,024 +1,344 ", schedule)
    assert "The arena has 1,344 bytes" in schedule
    assert cli("dump", *NET, "-k", "k2").count("def kernel(") == 1
    assert "define " in cli("dump", *NET, "--llvm", "-k", "2")
    assert ".globl" in cli("dump", *NET, "--asm", "-k", "2")


def test_a_terminal_gets_colour(cli, monkeypatch):
    plain = cli("dump", *NET)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = cli("dump", *NET)
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert cli("dump", *NET) == plain


def test_opt(cli, tmp_path, monkeypatch):
    model = "net.py:long_constant", "-i", "f32[300]", "--after", "traced"
    (tmp_path / "short.ir").write_text(cli("dump", *model))
    assert re.search(r"short.ir: line 4, column \d+: this constant was left out", cli("opt", "short.ir", fails=True))
    (tmp_path / "long.ir").write_text(whole := cli("dump", *model, "--constants"))
    assert cli("opt", "long.ir", "--constants") == whole.partition("\n")[2]
    assert "elided(" in cli("opt", "long.ir")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(cli("dump", *NET, "--after", "traced").encode())))
    fused = cli("opt", "-", "--passes", "fold_tiles, FUSE")
    assert "fused(" in fused and " tile(" not in fused
    (tmp_path / "wrong.ir").write_text("graph(%x: f32[2]):\n    %0: f32[3] = neg(%x)\n    return %0")
    assert "wrong.ir: line 2, column 18: neg gives f32[2], not f32[3]" in cli("opt", "wrong.ir", fails=True)


def test_a_programs_graph_is_a_networkx_graph():
    graph = cellc.compile(lambda x: (x @ x).sum(0), "f32[9,9]").graph
    assert isinstance(graph, nx.DiGraph) and nx.is_isomorphic(graph, graph.copy())
    path = [node.prim.name for node in nx.dag_longest_path(graph)]
    assert (path[0], set(path[1:-1]), path[-1]) == ("input", {"fused"}, "return")


def test_profile(cli, tmp_path):
    cli("compile", *NET, "-o", "net.cellc")
    (tmp_path / "net.ir").write_text(cli("dump", *NET))
    for model in (NET, ["net.cellc"], ["net.ir"], (*NET, "--target", "cuda")):
        table = cli("profile", *model, "--runs", "3", "--trace", "trace.json")
        assert re.search(r"%  k0_matmul\S+( +[\d.,]+){3}  Dense in first \(net.py:10\)", table)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        assert len(events) % 3 == 0 and all(event["ph"] == "X" and event["dur"] > 0 for event in events)
        assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_a_kernels_work():
    (kernel,) = cellc.compile(lambda x, row: (x * row).sum(1), "f32[50,40]", "f32[40]").kernels
    assert (kernel.flops, kernel.traffic) == (2 * 2000, 4 * (2000 + 40 + 50))


def test_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLC_CACHE_DIR", str(tmp_path))
    cellc.compile(lambda x: x * 123.25, "f32[77]")
    (tmp_path / "mine.o").touch()
    assert re.search(r": [13] entries", cli("cache"))  # the executor's two may be compiled already
    assert "removed" in cli("cache", "clear")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.o", "net.py"]


def test_a_terminal_sees_a_long_compile_progress(monkeypatch):
    import tqdm

    seen = []
    monkeypatch.setattr(tqdm, "tqdm", lambda items, *_, **__: (seen.append(each) or each for each in items))
    cellc.compile(lambda x: (x @ x).sum(0), "f32[9,9]")
    assert not seen
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert len(cellc.compile(lambda x: (x @ x).sum(0), "f32[9,9]").kernels) == len(seen) > 1


def test_the_log_says_why_a_cell_is_traced_again(graph_mode, caplog):
    scale, options = 2, [1]
    cell, x = Call(lambda x, n: x * scale * options[0] * n), Tensor([1.0])
    with caplog.at_level(logging.INFO, "cellc"):
        cell(x, 1)
        cell(x, 1)
        cell(x[:0], 2.5)
        scale = 3
        cell(x, 1)
        options[0] = 4
        cell(x, 1)
        cell.set_train()(x, 1)
    assert [
        re.fullmatch(r"Tracing Call again, because (.*) \(test_tools.py:\d+\)", each)[1] for each in caplog.messages
    ] == [
        "its arguments went from (f32[1], int 1) to (f32[0], float 2.5)",
        "'scale' changed",
        "an item of a list changed",
        "Call.training changed",
    ]
    script = "import mindspore as ms; f = ms.jit(lambda x: x); f(1); f(2)"
    assert python("-c", script, CELLC_LOG=" Info").stderr.startswith("cellc: Tracing <lambda> again")


@pytest.mark.parametrize("target", [host, cuda_target])
@pytest.mark.parametrize("name", data.KERNELS + data.MODELS)
def test_text_survives_parsing_at_every_stage(name, target):
    def check(_, graph):
        text, constants = freeze(graph)
        assert freeze(parse(text, constants)).text == text

    inputs, weights = data.make(name)
    graph = trace_whole(getattr(cells, name.capitalize())(weights), inputs)[0].graph
    check("traced", graph)
    run_passes(graph, passes_for(target()), check)


TEMPERED = """from mindspore import Parameter, Tensor, nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.temperature = Parameter(Tensor(0.0), "temperature", requires_grad=False)
        self.register_buffer("mean", Tensor([0.0, 0.0]))
        self.register_buffer("spare", Tensor([1.0, 1.0]))
        self.shift = Tensor([10.0, 20.0])

    def construct(self, x):
        return (x - self.mean) * self.spare * (1 / float(self.temperature)) + self.shift + 0 * ops.rand(2)


net, gain = Net(), Parameter(Tensor(1.0), "gain")


def wrapped(x):
    return net(x) * float(gain)
"""


def test_a_checkpoint_sets_buffers_and_what_python_reads_but_no_random_state(cli, tmp_path):
    def compiled(*model, temperature=2.0, mean=1.0, fails=False):
        values = {"temperature": Tensor(temperature), "mean": Tensor([mean, mean]), "gain": Tensor(3.0)}
        ms.save_checkpoint(values, "w.ckpt")
        printed = cli("compile", *model, "--checkpoint", "w.ckpt", "-o", "new.cellc", fails=fails)
        return printed if fails else cellc.load("new.cellc")(np.float32([5, 7])).tolist()

    (tmp_path / "tempered.py").write_text(TEMPERED)
    assert compiled("tempered.py:wrapped", "-i", "f32[2]") == [36, 69]
    assert compiled("tempered.py:Net", "-i", "f32[2]") == [12, 23]
    (tmp_path / "new.cellc").rename(tmp_path / "old.cellc")
    assert compiled("old.cellc", mean=3.0) == [11, 22]
    assert "changes temperature, whose value Python read" in compiled("old.cellc", temperature=4.0, fails=True)


def test_the_commands_take_a_function_that_writes_to_its_argument(cli, tmp_path):
    (tmp_path / "log.py").write_text("def log(x, rows):\n    rows[1] += x\n    return x * 2\n")
    np.save("x.npy", np.float32([1, 2]))
    np.save("rows.npy", np.ones((2, 2), np.float32))
    cli("compile", "log.py:log", "-i", "x.npy", "-i", "rows.npy", "-o", "first.cellc")
    assert "-> f32[2]" in cli("compile", "first.cellc", "-o", "log.cellc")
    cli("predict", "log.cellc", "x.npy", "rows.npy", "-o", "y.npy")
    cli("predict", "log.cellc", "x.npy", "rows.npy", "-o", "y.npy", "-o", "new.npy")
    found = [np.load(f"{name}.npy").tolist() for name in ("y", "new", "rows")]
    assert found == [[2, 4], [[1, 1], [2, 3]], [[1, 1], [1, 1]]]
    assert "assign(" in cli("dump", "log.cellc") and "medians of 2 calls" in cli("profile", "log.cellc", "--runs", "2")
    with pytest.raises(NotImplementedError, match="assigns to its argument"):
        ms.export(nn.GraphCell(cellc.load("log.cellc")), "f32[2]", "f32[2,2]", file_name="log", file_format="MINDIR")


def test_compile_says_when_no_checkpoint_was_loaded(cli, tmp_path, capsys):
    (tmp_path / "saved.py").write_text(MODEL + "import mindspore as ms\nms.save_checkpoint(net := Net(), 'net.ckpt')")
    (tmp_path / "loaded.py").write_text(MODEL + "import mindspore as ms\nms.load_checkpoint('net.ckpt', net := Net())")

    def warns(model, *options):
        assert main(["compile", model, "-i", "f32[8,20]", "-o", "net.cellc", *options]) == 0
        return "the constructor's own" in capsys.readouterr().err

    assert [warns("saved.py:net"), warns("loaded.py:net"), warns("net.py:Net")] == [True, False, True]
    assert not warns("net.py:Net", "--checkpoint", "net.ckpt")
