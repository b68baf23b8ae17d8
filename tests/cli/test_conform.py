"""`cellc conform`, on small suites that go wrong in every way."""

import json
import re
from xml.etree import ElementTree

import pytest
from support import ROOT, normal

import cellc
from cellc.backends.cpu.codegen.loop_writer import LoopWriter
from cellc.cli import supported
from cellc.cli.conform import baseline
from cellc.cli.conform.culprit import first_difference
from cellc.cli.conform.results import ERROR, Result
from cellc.cli.main import main
from cellc.ir.primitives import ADD, SUB
from cellc.passes import pipeline
from mindspore import ops

MIXED = """
import os, time
import numpy as np, pytest
from mindspore import Tensor, context, ops

context.set_context(mode=context.PYNATIVE_MODE, device_target="GPU")

@pytest.mark.level0
def test_passes():
    assert ops.add(Tensor(np.ones(2, np.float)), 1).tolist() == [2, 2]

def test_crashes():
    os._exit(7)

@pytest.mark.parametrize("n", [1, 2])
def test_wrong(n):
    assert Tensor(n) == 0, "<b>\\x1b"

def test_no_error():
    with pytest.raises(ValueError):
        pass

def test_missing():
    ops.NoSuchOperator()

def test_missing_method():
    Tensor(1).no_such_method()

def test_raises():
    Tensor([1, 2]) + Tensor([1, 2, 3])

def test_skipped():
    pytest.skip("not today")

def test_gives_up():
    pytest.exit("enough")

def test_never_reached(): ...
"""
UNIMPORTABLE = """
from mindspore.ops.operations import NoSuchOperator

def test_one(): ...

class TestMore:
    def test_two(self): ...
"""


@pytest.fixture
def conform(tmp_path, monkeypatch, capsys):
    """The command's exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: (main(["conform", *args]), "".join(capsys.readouterr()))


def test_outcomes_and_reports(conform, tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite" / "test_mixed.py").write_text(MIXED)
    (tmp_path / "suite" / "test_unimportable.py").write_text(UNIMPORTABLE)
    files = "--json", "r.json", "--junit", "r.xml", "--html", "r.html"
    status, printed = conform("suite", "--mode", "graph", "--target", "cpu", *files)
    assert status == 1
    assert "13 tests: 1 passed, 3 wrong value, 4 unsupported, 4 error, 1 skipped." in printed
    assert re.search(r"Missing names\n +3  ops.NoSuchOperator\n.*\n +1  Tensor.no_such_method", printed)

    report = json.loads((tmp_path / "r.json").read_text())
    tests = {each["id"].rpartition("::")[2]: each for each in report["tests"]}
    assert tests["test_passes"]["ran_on"] == ["CPU"]  # neither the mode nor the target that the file sets
    assert tests["test_crashes"]["cause"] == "the process ended with the status 7"
    assert tests["test_raises"]["cause"].endswith(": Add cannot broadcast i64# and i64#: sizes # and # differ.")
    assert tests["test_two"]["id"] == "suite/test_unimportable.py::TestMore::test_two"

    (suite,) = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["13", "3", "8", "1"]
    assert "&lt;b&gt;" in (tmp_path / "r.html").read_text()
    assert {path.name for path in (tmp_path / "suite").iterdir()} == {"test_mixed.py", "test_unimportable.py"}


def test_a_hang_costs_one_test_and_a_baseline_excuses_it(conform, tmp_path):
    (tmp_path / "test_hang.py").write_text("def test_hang():\n    while True: pass\n\ndef test_after(): ...")
    (tmp_path / "known.txt").write_text("test_hang.py::test_hang\ntest_hang.py::test_after\n")
    status, printed = conform("test_hang.py", "--timeout", "1", "--baseline", "known.txt")
    assert status == 0
    assert "no result within 1 s" in printed
    assert "0 newly failing, 1 newly passing" in printed


def test_a_baseline_holds_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baseline.write(path := str(tmp_path / "ci.txt"), ["a/test_x.py::old", "a/test_y.py::not_run"])
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    results = [Result("test_x.py::old", ERROR), Result("test_x.py::new", ERROR), Result("Add::cuda", ERROR)]
    assert baseline.compare(path, baseline.read(path, False), results) == (["a/test_x.py::new", "Add::cuda"], [])


@pytest.mark.cuda
def test_with_no_path_it_checks_operators(conform, tmp_path):
    status, printed = conform("-k", "addn", "--baseline", "known.txt", "--update-baseline")
    assert (status, "100% passed" in printed, "GPU:0" in printed) == (0, True, True)
    assert baseline.read(tmp_path / "known.txt", False) == set()


def two_kernels(x, w):
    return ops.conv2d(ops.conv2d(x, w) + 0.25, w).exp()


def test_it_names_the_pass_or_kernel_that_goes_wrong(monkeypatch):
    inputs = normal(1, 3, 5, 4), normal(3, 3, 2, 2) / 8
    assert first_difference(cellc.compile(two_kernels, *inputs), inputs) == ""

    def wrong_rule(graph):
        for node in graph.ordered(ADD):
            graph.rewrite(node, SUB, node.operands)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "simplify", wrong_rule)
        assert first_difference(cellc.compile(two_kernels, *inputs), inputs) == "the pass 'simplify' changes the result"

    source = LoopWriter.source
    monkeypatch.setattr(LoopWriter, "source", lambda *args: re.sub(r"= exp(_by_scaling)?\(", "= tanh(", source(*args)))
    found = first_difference(cellc.compile(two_kernels, *inputs), inputs)
    assert re.match(r"the kernel k\d_conv_exp\w+ on CPU differs from NumPy, for .*test_conform.py", found)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere"], "there is no file or folder 'nowhere'"),
        (["."], "found no tests"),
        (["--update-baseline"], "needs --baseline"),
        (["--baseline", "known.txt"], "there is no baseline"),
        (["--json", "test_x.py"], "should not end in .py"),
        (["--html", "a/b.html"], "no such folder"),
        (["-j", "0"], "needs a positive"),
    ],
)
def test_mistakes_in_the_command(args, message, conform):
    status, printed = conform(*args)
    assert (status, message in printed) == (2, True)


def test_the_page_of_supported_names_is_current():
    page = supported.page()
    assert re.search(r"\| `ReLU` \| `relu` \|.*floats, integers", page)
    is_current = (ROOT / "docs" / "supported.md").read_text("utf-8") == page
    assert is_current, "Run: cellc supported > docs/supported.md"
