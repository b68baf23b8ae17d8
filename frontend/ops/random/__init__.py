"""Random operators and their state."""
