"""Functions that make a function of a function: its gradient, or its map over an axis."""
