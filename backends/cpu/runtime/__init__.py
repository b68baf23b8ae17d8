"""Loads object code and runs it on a pool of threads."""
