"""`cellc dump`."""

import difflib
import textwrap
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise

from ..backends.build import compile_kernel, passes_for, write_kernels
from ..backends.runtime.executable import Kernel
from ..ir.graph import Graph, Node
from ..ir.printer import Printer, to_file_text
from ..passes.pipeline import Observer, describe
from . import explain
from .changes import NodeSummary, snapshot, summary
from .main import UsageError
from .models import ModelSource, find_stage, read_model
from .terminal import shortened, show, table
from .words import Words

WIDEST = 200  # characters, for the line of a node that is shown only for its body. A `prepare` names every weight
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
    compares = options.diff or options.passes
    if options.kernel and (options.after or compares or options.schedule or options.why is not None):
        raise UsageError("--kernel goes with --kernels, --llvm, --asm or --ptx.")
    if options.only and not compares:
        raise UsageError("--only goes with --diff or --passes. --why takes its words itself.")
    wanted, passes = find_stage(options.after or options.diff, target, "all"), passes_for(target)
    if options.diff and wanted == "traced":
        raise UsageError("--diff needs a pass, and nothing comes before 'traced'.")
    as_text = not (form or options.passes or options.schedule or options.why is not None)
    if options.constants and not as_text:
        raise UsageError("--constants applies to IR text only.")
    if options.passes:
        return _show_passes(source, Words(options.only))
    if options.diff:
        return _show_diff(source, wanted, Words(options.only), Printer(constants=options.constants))

    def observe(stage: str, graph: Graph) -> None:
        if wanted in (stage, "all") and as_text:
            show(f"# {stage}\n{to_file_text(graph, constants=options.constants)}", "ir")
            if wanted == "all":
                print()

    source.optimize(observe)
    if options.why is not None:
        print(explain.why(graph, Words(options.why)))
    elif not as_text or (target.name == "cuda" and wanted in (list(passes)[-1], "all")):
        codes = {kernel: code for kernel, code, _ in write_kernels(graph, target)}
        if options.schedule:
            return print(explain.schedule(graph, list(codes)))
        language, needs_compiler = _LANGUAGES[form or "source"], form != "source" or target.name == "cuda"
        for written in _chosen(list(codes), options.kernel):
            kernel = compile_kernel(written, codes[written], target) if needs_compiler else written
            show(f"{_COMMENTS[language]} {kernel}" + (f"\n{getattr(kernel, form)}" if form else ""), language)
            if form:
                print()


def _snapshots(source: ModelSource, words: Words, observe: Observer | None = None) -> dict[str, list[NodeSummary]]:
    """Runs the passes. Returns the nodes of each stage that have the words."""
    found: dict[str, list[NodeSummary]] = {}

    def record(stage: str, graph: Graph) -> None:
        found[stage] = [each for each in snapshot(graph) if _has_words(each, words)]
        if observe:
            observe(stage, graph)

    source.optimize(record)
    if words and not any(found.values()):
        raise UsageError(f"no node has an operator, a Cell or a line with {words}.")
    return found


def _has_words(node: Node | NodeSummary, words: Words) -> bool:
    return not words or words.are_in([explain.mention(node.origin, node.prim)])


def _show_passes(source: ModelSource, words: Words) -> None:
    stages, rows, idle = _snapshots(source, words), [], []
    for (name, run), (before, after) in zip(passes_for(source.target).items(), pairwise(stages.values()), strict=True):
        if change := summary(before, after):
            rows += [[name, f"{len(after):,}", describe(run)], ["", "", f"  {change}"]]
        else:
            idle.append(name)
    print(
        table(
            ["Pass", "Nodes", "What it does, and what it changed"],
            [["traced", f"{len(stages['traced']):,}", ""], *rows],
            [1],
        )
    )
    if idle:
        print("\n" + textwrap.fill(f"These changed nothing: {', '.join(idle)}.", 120))


def _show_diff(source: ModelSource, wanted: str, words: Words, printer: Printer) -> None:
    passes, texts = passes_for(source.target), dict[str, list[str]]()

    def observe(stage: str, graph: Graph) -> None:
        text = printer.text(graph)  # this names the values
        texts[stage] = _lines_with(words, graph, printer) if words else text.splitlines()

    stages = _snapshots(source, words, observe)
    for earlier, stage in pairwise(stages):
        if wanted in (stage, "all"):
            names = f"before {stage}", f"after {stage}"
            if lines := list(difflib.unified_diff(texts[earlier], texts[stage], *names, lineterm="", n=2)):
                change = summary(stages[earlier], stages[stage]) or "changes operands"
                show("\n".join([f"# {stage}: {describe(passes[stage])}", f"# It {change}.", *lines]), "diff")
            else:
                show(f"# {stage} changed nothing" + (f" with {words}" if words else ""), "diff")


def _lines_with(words: Words, graph: Graph, printer: Printer) -> list[str]:
    """Returns the lines of the nodes that have the words, and of the kernels, branches and loops around those."""
    lines = []
    for node in graph.ordered():
        inner = []
        for name, body in zip(node.body_names(), node.bodies(), strict=True):
            if found := _lines_with(words, body, printer):
                inner += [f"{name}:", *found]
        if inner or _has_words(node, words):
            lines += [f"    {shortened(printer.line(node), WIDEST) if inner else printer.line(node)}"]
            lines += [f"        {line}" for line in inner]
    return lines


def _chosen(kernels: Sequence[Kernel], name: str | None) -> Sequence[Kernel]:
    if name is None:
        return kernels
    if not (found := [each for n, each in enumerate(kernels) if name.lower() in (each.name, str(n), f"k{n}")]):
        raise UsageError(f"there is no kernel {name!r}. There are {len(kernels)}, from 0: --schedule lists them.")
    return found
