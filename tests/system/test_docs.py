"""The examples in the README and the tutorials, as a reader would follow them: each page in an empty folder.

A block that follows "Save this as `NAME`:" becomes that file. A `pycon` or `console` session must print what it shows,
where `...` is any text. A command must succeed, unless `echo $?` follows it. A target of `make` must exist.
"""

import contextlib
import doctest
import importlib
import io
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT, python

from cellc.cli.main import main

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [page for page in MANUAL if page.name.startswith(("README", "tutorial-", "extending", "storage"))]
BLOCK = re.compile(r"(?:[Ss]ave[^\n`]* as `(?P<file>\S+)`:\n\n)?^```(?P<kind>\w+)\n(?P<text>.*?)^```$", re.M | re.S)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_command(line):
    """The exit status and the output. Commands share this process, since each new one would import Numba again."""
    line, _, file = line.partition(" > ")
    name, *arguments = shlex.split(line, comments=True)
    assert name == "cellc", line
    with contextlib.redirect_stdout(printed := io.StringIO()):
        status = main(arguments)
    if file:
        Path(file).write_text(printed.getvalue(), "utf-8")
    return status, "" if file else printed.getvalue()


def run_console(text):
    status = 0
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        assert line == "echo $?" or not status, f"The command before {line} failed."
        status, printed = (0, f"{status}\n") if line == "echo $?" else run_command(line)
        assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), f"$ {line}\n{printed}"
    assert not status, text


def run_shell(text):
    for line in text.splitlines():
        if line.startswith("make "):
            assert f"\n{line.split()[1]}:" in (ROOT / "Makefile").read_text("utf-8"), line
        else:
            assert run_command(line)[0] == 0, line


def follow(page):
    sys.path.insert(0, str(Path.cwd()))
    blocks, names = list(BLOCK.finditer(page.read_text("utf-8"))), {}
    assert blocks
    for file, kind, text in (block.groups() for block in blocks):
        if file:
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(text, "utf-8")
            importlib.invalidate_caches()
        elif kind == "pycon":
            session = doctest.DocTestParser().get_doctest(text, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=LOOSELY).run(session, clear_globs=False).failed
            names = session.globs
        else:
            {"console": run_console, "sh": run_shell}[kind](text)


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_do_what_the_page_says(page, tmp_path):
    result = python(__file__, page, cwd=tmp_path, PYTHONPATH=str(ROOT / "tests"))
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
