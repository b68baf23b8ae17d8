"""`cellc opt`."""

from argparse import Namespace

from ..backends.build import passes_for
from ..backends.targets import find_target
from ..ir.printer import to_file_text
from ..passes.pipeline import Pass, run_passes
from .main import UsageError
from .models import find_in_script, read_ir
from .terminal import show


def main(options: Namespace) -> None:
    known = passes_for(find_target(options.target or "cpu", options.arch))
    passes = [(name, _find(name, known)) for name in map(str.strip, options.passes.split(",")) if name]
    graph = read_ir(options.file)
    for name, run in passes:
        run_passes(graph, {name: run})
    show(to_file_text(graph, constants=options.constants), "ir")


def _find(name: str, known: dict[str, Pass]) -> Pass:
    if ".py:" in name.lower():
        path, _, function = name.rpartition(":")
        return find_in_script(path, function)
    if (found := known.get(name.lower().replace("-", "_"))) is None:
        raise UsageError(f"there is no pass {name!r}. This target's passes are {', '.join(known)}.")
    return found
