"""MindSpore's operators, by family. Importing this package defines them all; `operator` has the record."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    indexing,
    losses,
    normalization,
    products,
    reductions,
    sampling,
    shapes,
    state,
    subscripts,
    windows,
)
