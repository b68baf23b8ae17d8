"""Training loops: `Model`, its callbacks and metrics, and datasets."""
