"""Pictures of a graph: `boxes` groups its nodes, `placement` arranges them, and `svg` and `dot` write them."""
