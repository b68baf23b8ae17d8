"""Matmul and convolution on the CPU, round one microkernel."""
