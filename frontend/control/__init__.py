"""Python's control flow on a tensor's value, as `cond` and `while` nodes.

`rewriting` changes a function's syntax tree so that it asks `hooks` at each decision. On a traced value, `staging` then
tries out every way on. A trial must leave no mark on Python's state, so it is given up before it would, and the
statement runs as plain Python instead, on a value that the trace computes first.
"""
