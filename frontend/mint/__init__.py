"""`mindspore.mint`: the operators, under PyTorch's names and signatures."""

from . import functional, functions, random

__all__ = ["functional", "functions", "random"]
