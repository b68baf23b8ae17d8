"""Reads and writes MINDIR, MindSpore's model format."""
