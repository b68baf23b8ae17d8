"""The operators that only MindSpore 1.x has. Importing this package defines them."""

from . import gradient_operators, quantization, vjp_operators

__all__ = ["gradient_operators", "quantization", "vjp_operators"]
