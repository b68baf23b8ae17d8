"""Elementwise functions beyond arithmetic, complex numbers and Fourier transforms."""
