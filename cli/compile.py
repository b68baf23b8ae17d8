"""`cellc compile`."""

import os
from argparse import Namespace

from ..ir.primitives import FUSED, PREPARE
from .main import UsageError
from .models import read_model
from .paths import check_outputs
from .terminal import counted


def main(options: Namespace) -> None:
    check_outputs([options.output], [".cellc"], [options.checkpoint])
    source = read_model(options)
    if any(node.prim in (FUSED, PREPARE) or node.attrs.get("panel") for node in source.traced.graph.operations()):
        raise UsageError(f"{options.model} is already shaped for one target. Dump it with --after traced.")
    program = source.build()
    program.save(options.output)
    inputs = ", ".join(f"{name}: {type}" for name, type in program.inputs.items())
    print(f"{options.output}: ({inputs}) -> {', '.join(map(str, program.outputs))}")
    size = os.path.getsize(options.output)
    print(f"{counted(len(program.kernels), 'kernel')} for {program.target} ({program.arch}), {size:,} bytes")
