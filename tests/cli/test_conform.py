"""`cellc conform`, on small suites that go wrong in every way."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from support import ROOT

from cellc.cli import supported
from cellc.cli.conform import baseline, page
from cellc.cli.conform.results import ERROR, Result, of_error
from cellc.cli.main import main

MIXED = """
import os, time
import numpy as np, pytest
from mindspore import Tensor, context, ops

context.set_context(mode=context.PYNATIVE_MODE, device_target="GPU")

@pytest.mark.level0
def test_passes():
    print("loss <0.25>")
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
    assert suite.find("testcase/system-out").text == tests["test_passes"]["output"] == "loss <0.25>"
    assert "Add cannot broadcast i64[2] and i64[3]: sizes 2 and 3 differ." in printed  # no other test has that cause
    assert "&lt;b&gt;" in (tmp_path / "r.html").read_text()
    assert {path.name for path in (tmp_path / "suite").iterdir()} == {"test_mixed.py", "test_unimportable.py"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_filters_as_one_types(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    errors = [of_error(f"test_b.py::size{n}", ValueError(f"got f32[{n}]"), "trace") for n in (2, 3)]
    results = [Result("test_a.py::quiet"), Result("test_a.py::loud", output="<img src=x> loss 0.25"), *errors]
    (tmp_path / "r.html").write_text(page.as_html(results), "utf-8")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        tab.goto((tmp_path / "r.html").as_uri())
        tab.keyboard.press("Tab")
        tab.keyboard.type("LOSS test_a\n")
        tab.reload()
        tab.locator(".test:visible > summary").click()
        expect(tab.locator("pre:visible")).to_have_text("<img src=x> loss 0.25")
        tab.get_by_label("Filter").click(click_count=3)
        tab.keyboard.type("f32[3]")
        expect(tab.locator(".test:visible")).to_contain_text(["size3"])
        expect(tab.locator("output")).to_have_text("1 of 4 shown")
        tab.keyboard.press("Control+A")
        for key in ("Delete", "Tab", "Space"):  # the box for the passed tests
            tab.keyboard.press(key)
        expect(tab.locator("h2:visible")).to_have_text(["Error"])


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


def test_a_gradient_that_was_not_checked_is_no_pass(conform):
    status, printed = conform("-k", "logicalxor", "--target", "cpu")
    assert (status, "1 passed" in printed, "2 skipped" in printed) == (0, True, True)
    assert re.search(r"float64.*\n +LogicalXor::gradients", printed)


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
