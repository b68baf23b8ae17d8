"""`cellc compile`."""

import os
import sys
from argparse import Namespace

from ..backends.program import save
from ..ir.primitives import FUSED, PREPARE
from .main import UsageError
from .models import ModelSource, read_entries
from .paths import check_outputs
from .terminal import counted


def main(options: Namespace) -> None:
    check_outputs([options.output], [".cellc", ".o"], [options.checkpoint])
    is_object = os.path.splitext(options.output)[1].lower() == ".o"
    sources = _for_object_file(options) if is_object else read_entries(options)
    nodes = (node for source in sources.values() for node in source.traced.graph.operations())
    if any(node.prim in (FUSED, PREPARE) or node.attrs.get("panel") for node in nodes):
        raise UsageError(f"{options.model} is already shaped for one target. Dump it with --after traced.")
    programs = {name: source.build() for name, source in sources.items()}
    save(options.output, programs)
    for name, program in programs.items():
        inputs = ", ".join(f"{argument}: {type}" for argument, type in program.inputs.items())
        entry = name if len(programs) > 1 else ""
        print(f"{options.output}: {entry}({inputs}) -> {', '.join(map(str, program.outputs))}")
    size, first = os.path.getsize(options.output), next(iter(programs.values()))
    kernels = counted(sum(len(program.kernels) for program in programs.values()), "kernel")
    print(f"{kernels} for {first.target} ({first.arch}), {size:,} bytes")
    if is_object:
        print(f"{options.output[:-2]}.h has the interface, and the command to link with")
    if any(source.has_initial_weights for source in sources.values()):
        note = "no checkpoint was loaded, so the weights are the constructor's own, or what the script has set"
        print(f"cellc compile: {note}. --checkpoint FILE loads trained ones.", file=sys.stderr)


def _for_object_file(options: Namespace) -> dict[str, ModelSource]:
    from ..backends.object_files import check_request, object_target  # it imports Numba

    check_request(options.output, options.target)
    sources = read_entries(options)
    return {name: source._replace(target=object_target(source.target)) for name, source in sources.items()}
