"""Data-parallel training, as a group of one process."""
