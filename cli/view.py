"""`cellc view`."""

from argparse import Namespace
from pathlib import Path

from ..backends.build import assigned_inputs, passes_for, write_kernels
from ..backends.formats.atomic import write_atomically
from ..ir.drawing.dot import to_dot
from ..ir.drawing.svg import to_svg
from ..ir.graph import Graph
from ..passes.pipeline import run_passes
from ..passes.planning.in_place import declare_state
from .main import UsageError
from .models import find_stage, read_model
from .viewer import Page

_PICTURES = {".svg": to_svg, ".dot": to_dot, ".gv": to_dot}


def main(options: Namespace) -> None:
    suffix = Path(options.output or "page.html").suffix.lower()
    if suffix not in (".html", ".htm", *_PICTURES):
        raise UsageError(f"cannot draw to {options.output}: its name must end in .html, .svg or .dot.")
    source = read_model(options)
    graph, path = source.traced.graph, options.output or f"{source.name}.html"
    wanted, page = find_stage(options.after, source.target), Page(source.name)

    def observe(stage: str, graph: Graph) -> None:
        if suffix not in _PICTURES:
            page.add_stage(stage, graph)
        elif stage == wanted:
            write_atomically(path, _PICTURES[suffix](graph).encode())

    observe("traced", graph)
    declare_state(graph, assigned_inputs(graph, *source.traced[1:]))
    run_passes(graph, passes_for(source.target), observe)
    if suffix not in _PICTURES:
        page.add_kernels(graph, [kernel for kernel, _, _ in write_kernels(graph, source.target)])
        write_atomically(path, page.html(wanted).encode())
    print(path)
