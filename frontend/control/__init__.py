"""Converts the functions that a trace runs, so that it sees what they read and can stage their control flow.

`rewriting` changes a function's syntax tree so that it calls `hooks` at each read, call and decision. On a traced
value, `staging` traces every way on, speculatively, and makes a `cond` or a `while` node. A speculative trace must
leave no mark on Python's state. It is given up before it would, and the statement then runs as plain Python.
"""

from . import hooks  # noqa: F401 (it hands its functions to the converter)
