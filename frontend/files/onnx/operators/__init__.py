"""ONNX's operators, by subject. Importing this package fills the table."""

from . import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    indexing,
    layers,
    microsoft,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signal,
    windows,
)
