"""Graph to graph: folding, fusion, layout, schedule and memory plan. `pipeline` gives their order."""
