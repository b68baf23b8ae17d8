"""Operators that read and write at positions, which may come from data."""
