"""Writes the CPU's loop kernels."""
