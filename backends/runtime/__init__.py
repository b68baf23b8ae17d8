"""All that a saved program needs. Nothing here imports Numba or networkx."""
