"""`mindspore.numpy`: the operators, under NumPy's names and signatures."""

from . import arrays, counting, math

__all__ = ["arrays", "counting", "math"]
