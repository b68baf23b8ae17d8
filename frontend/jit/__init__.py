"""Compiles functions as they are called, and decides when a compiled graph may be used again."""
