"""The MindSpore API and the tracer. `modules` lists the public names."""

from . import ops  # noqa: F401  (the operators give Tensor its arithmetic and its methods)
