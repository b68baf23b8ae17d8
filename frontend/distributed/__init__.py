"""Data-parallel training: ranks, their groups, and what keeps their models alike."""
