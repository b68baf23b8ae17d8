"""`cellc dump`."""

import difflib
from argparse import Namespace
from collections.abc import Sequence

from ..backends.build import compile_kernel, passes_for, write_kernels
from ..backends.runtime.executable import Kernel
from ..ir.graph import Graph
from ..ir.printer import Printer, to_file_text
from . import explain
from .main import UsageError
from .models import find_stage, read_model
from .terminal import show
from .words import Words

_LANGUAGES = {"source": "python", "llvm": "llvm", "assembly": "gas", "ptx": "ptx"}
_COMMENTS = {"python": "#", "llvm": ";", "gas": "#", "ptx": "//"}


def main(options: Namespace) -> None:
    options.target = options.target or ("cuda" if options.form == "ptx" else None)
    source = read_model(options)
    graph, target = source.traced.graph, source.target
    form = options.form or ("source" if options.kernel else None)
    form = "ptx" if form == "assembly" and target.name == "cuda" else form
    if form == "ptx" and target.name != "cuda":
        raise UsageError("--ptx needs the target cuda.")
    if options.kernel and (options.after or options.diff or options.schedule or options.why is not None):
        raise UsageError("--kernel goes with --kernels, --llvm, --asm or --ptx.")
    wanted, passes = find_stage(options.after or options.diff, target, "all"), passes_for(target)
    if options.diff and wanted == "traced":
        raise UsageError("--diff needs a pass, and nothing comes before 'traced'.")
    as_text = not (form or options.schedule or options.why is not None)
    if options.constants and not as_text:
        raise UsageError("--constants applies to IR text only.")
    printer, texts = Printer(constants=options.constants), []

    def observe(stage: str, graph: Graph) -> None:
        if options.diff:
            texts.append(printer.text(graph).splitlines())
            if wanted in (stage, "all") and stage != "traced":
                before, after = texts[-2:]
                lines = difflib.unified_diff(before, after, f"before {stage}", f"after {stage}", lineterm="", n=2)
                show("\n".join(lines) or f"# {stage} changed nothing", "diff")
        elif wanted in (stage, "all") and as_text:
            show(f"# {stage}\n{to_file_text(graph, constants=options.constants)}", "ir")
            print(end="\n" * (wanted == "all"))

    source.optimize(observe)
    if options.why is not None:
        print(explain.why(graph, Words(options.why)))
    elif not as_text or (target.name == "cuda" and not options.diff and wanted in (list(passes)[-1], "all")):
        codes = {kernel: code for kernel, code, _ in write_kernels(graph, target)}
        if options.schedule:
            return print(explain.schedule(graph, list(codes)))
        language, needs_compiler = _LANGUAGES[form or "source"], form != "source" or target.name == "cuda"
        for written in _chosen(list(codes), options.kernel):
            kernel = compile_kernel(written, codes[written], target) if needs_compiler else written
            show(f"{_COMMENTS[language]} {kernel}" + (f"\n{getattr(kernel, form)}" if form else ""), language)
            print(end="\n" * bool(form))


def _chosen(kernels: Sequence[Kernel], name: str | None) -> Sequence[Kernel]:
    if name is None:
        return kernels
    if not (found := [each for n, each in enumerate(kernels) if name.lower() in (each.name, str(n), f"k{n}")]):
        raise UsageError(f"there is no kernel {name!r}. There are {len(kernels)}, from 0: --schedule lists them.")
    return found
