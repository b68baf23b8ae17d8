"""Writes CUDA kernels and compiles them to cubins."""
