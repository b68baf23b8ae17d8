"""Second spellings of the operators: Tensor's remaining methods, and what `mint` and `numpy` build theirs with.

Nothing here computes. Each name is an operator's record, or a few lines that hand their arguments to some.
"""
