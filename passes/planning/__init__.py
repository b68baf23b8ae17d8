"""Decides what is stored, in which layout, in which order and where."""
