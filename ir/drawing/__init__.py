"""Pictures of a graph.

`boxes` and `grouping` nest its nodes, `wiring` joins them, `placement` arranges them, and `svg` and `dot` write them.
"""
