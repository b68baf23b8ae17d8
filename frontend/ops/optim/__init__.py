"""The update rules of optimizers, and gradient clipping."""
