"""`mindspore.numpy`: the operators, under NumPy's names and signatures."""

from . import arrays, math

__all__ = ["arrays", "math"]
