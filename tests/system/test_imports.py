"""import-linter holds the order of the layers. This holds what it cannot state: no circle among modules."""

import grimp
import networkx as nx

# An index is made of scalars and the reverse, and a graph prints itself.
ALLOWED = [{"cellc.ir.index", "cellc.ir.scalar"}, {"cellc.ir.graph", "cellc.ir.printer"}]
LAYERS = ("cellc.ir", "cellc.passes", "cellc.backends", "cellc.frontend", "cellc.cli")


def test_no_modules_import_each_other_even_inside_functions():
    imports = grimp.build_graph("cellc", cache_dir=None)
    modules = [each for each in imports.modules if each.startswith(LAYERS)]
    graph = nx.DiGraph((each, other) for each in modules for other in imports.find_modules_directly_imported_by(each))
    circles = [each for each in nx.strongly_connected_components(graph) if len(each) > 1]
    assert sorted(circles, key=min) == sorted(ALLOWED, key=min)
