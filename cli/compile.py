"""`cellc compile`."""

import os
from argparse import Namespace

from ..backends.program import save
from ..ir.primitives import FUSED, PREPARE
from .main import UsageError
from .models import read_entries
from .paths import check_outputs
from .terminal import counted


def main(options: Namespace) -> None:
    check_outputs([options.output], [".cellc", ".o"], [options.checkpoint])
    sources = read_entries(options)
    if is_object := options.output.lower().endswith(".o"):
        from ..backends.object_files import object_target  # it imports Numba

        sources = {name: source._replace(target=object_target(source.target)) for name, source in sources.items()}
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
