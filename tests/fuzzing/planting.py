"""Puts faults into cellc, to show that a fuzzer finds them."""

import inspect
import textwrap
from contextlib import contextmanager
from unittest import mock

from cellc.backends.cache import programs

from .checks import Failure


@contextmanager
def planted(function, right, wrong):
    """While this lasts, the function has a slip in its source."""
    source, original = textwrap.dedent(inspect.getsource(function)), function.__code__
    assert source.count(right) == 1, f"{function.__name__} has changed"
    module = compile(source.replace(right, wrong), original.co_filename, "exec")
    (function.__code__,) = [each for each in module.co_consts if getattr(each, "co_name", "") == function.__name__]
    try:
        with mock.patch.object(programs, "key_for", return_value=None):  # which would keep a faulty program
            yield
    finally:
        function.__code__ = original


def is_found(check, seeds):
    """Whether a fuzzer's check fails for one of these seeds."""
    try:
        for seed in seeds:
            check(seed)
    except AssertionError:
        return True
    return False


def failure_of(case, way):
    """The stage that fails, or an empty string."""
    try:
        case.check(way)
    except Failure as failure:
        return failure.stage
    return ""
