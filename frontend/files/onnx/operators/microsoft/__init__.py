"""The commonest of ONNX Runtime's own operators, which its optimizers and quantizers write into models."""

from . import attention, layers, quantized  # noqa: F401
