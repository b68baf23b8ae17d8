"""Passes that change what a graph computes: its gradient, or its map over an axis."""
