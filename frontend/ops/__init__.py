"""MindSpore's operators, by family. Importing this package defines them all; `operator` has the record."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    indexing,
    normalization,
    products,
    reductions,
    shapes,
    state,
    subscripts,
    windows,
)
