"""The plugin stays out of the way of projects that do not use it."""

import sys

import pytest

from cellc.cli import pytest_plugin

CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--on-gpu", action="store_true")
"""
TEST = """
def test_whose_option_it_is(request):
    assert request.config.getoption("--on-gpu") and not request.config.getoption("--cellc-on-gpu")
"""


def test_a_project_keeps_its_own_option(tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_of_another_project.py").write_text(TEST)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", sys.path[:])
    arguments = [str(tmp_path), "--on-gpu", "--import-mode=importlib", "-p", "no:cacheprovider"]
    monkeypatch.setitem(sys.modules, "conftest", sys.modules.get("conftest"))  # pytest replaces it
    assert pytest.main(arguments, plugins=[pytest_plugin]) == 0


def test_no_hook_needs_a_new_pluggy():
    hooks = [hook.pytest_impl for hook in vars(pytest_plugin).values() if hasattr(hook, "pytest_impl")]
    assert hooks and not any(options["wrapper"] or options["specname"] for options in hooks)
