"""Runs CUDA kernels on the host, for machines without a GPU."""
