"""Other spellings of the operators: Tensor's remaining methods, `mindspore.mint` and `mindspore.numpy`.

Nothing here computes. Each name is an operator's record, or a few lines that hand their arguments to some.
"""

from . import functions, methods, mint, mint_functional, numpy_arrays, numpy_math, random

__all__ = ["functions", "methods", "mint", "mint_functional", "numpy_arrays", "numpy_math", "random"]
