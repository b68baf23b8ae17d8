"""Rewrites that turn a node into the form that a target's kernels, or another framework, need."""
