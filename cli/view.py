"""`cellc view`."""

from argparse import Namespace
from pathlib import Path

from ..backends.build import passes_for, write_kernels
from ..backends.formats.atomic import write_atomically
from ..backends.runtime.locks import collector_paused
from ..ir.drawing.dot import to_dot
from ..ir.drawing.svg import to_svg
from ..ir.graph import Graph
from .calls import with_sizes
from .main import UsageError
from .models import ModelSource, find_stage, read_model, with_slots
from .paths import check_outputs
from .profile import profile
from .viewer import Page

_PICTURES = {".svg": to_svg, ".dot": to_dot, ".gv": to_dot}


def main(options: Namespace) -> None:
    suffix = Path(options.output or "page.html").suffix.lower()
    if suffix not in (".html", ".htm", *_PICTURES):
        raise UsageError(f"cannot draw to {options.output}: its name must end in .html, .svg or .dot.")
    if options.profile and suffix in _PICTURES:
        raise UsageError("--profile needs a .html page to show its times.")
    if options.size and not options.profile:
        raise UsageError("--size goes with --profile. To draw one size, give it in --input.")
    source = read_model(options)
    path, wanted = options.output or f"{source.name}.html", find_stage(options.after, source.target)
    check_outputs([path], [suffix], [options.model])
    arguments = len(source.traced.graph.inputs) - len(source.traced.slots)

    def draw(stage: str, graph: Graph) -> None:
        if stage == wanted:
            write_atomically(path, _PICTURES[suffix](graph, arguments).encode())

    if suffix in _PICTURES:
        source.optimize(draw)
    else:
        write_atomically(path, _page(source, arguments, options).html(wanted).encode())
    print(path)


def _page(source: ModelSource, arguments: int, options: Namespace) -> Page:
    page, graph = Page(source.name, passes_for(source.target), arguments), source.traced.graph
    if options.profile:
        program = source._replace(traced=with_slots(source.traced)).build(page.add_stage)
        measured = profile(program, source.examples, options.size)
        page.add_kernels(graph, measured.kernels, f"on {program.memory}{with_sizes(measured.sizes)}", measured)
    else:
        source.optimize(page.add_stage)
        with collector_paused():
            kernels = [kernel for kernel, _, _ in write_kernels(graph, source.target)]
        page.add_kernels(graph, kernels, f"for {source.target.name}")
    return page
