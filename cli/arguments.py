"""The arguments of each subcommand. `cellc NAME` runs `main` in the module of that name."""

import argparse

from .. import __version__


def _path(text: str) -> str:
    """An empty one mostly comes from a shell's variable that is not set."""
    if not text:
        raise argparse.ArgumentTypeError("the file's name is empty")
    return text


def _add_target(parser: argparse.ArgumentParser) -> None:
    default = "default: cpu, or a .cellc file's own"
    parser.add_argument("--target", type=str.lower, choices=["cpu", "cuda"], help=default)
    parser.add_argument("--arch", help="such as x86-64-v3, aarch64 or sm_90 (default: this machine's)")


def _add_model(parser: argparse.ArgumentParser) -> None:
    sources = (
        "FILE.py:NAME, where NAME is a Cell, a Cell class or a function; an .onnx, .mindir or .cellc file; or IR text"
    )
    parser.add_argument("model", type=_path, help=sources)
    inputs = "one for each argument: a type such as 'f32[1,784]', or a .npy file"
    parser.add_argument("-i", "--input", action="append", default=[], metavar="TYPE", help=inputs)
    parser.add_argument(
        "--checkpoint", type=_path, metavar="FILE", help="a .ckpt or .safetensors file with the weights"
    )
    widths = ["bf16", "f16", "int8", "int4"]
    parser.add_argument("--weights", type=str.lower, choices=widths, help="store the weight matrices in this width")
    _add_entry(parser)
    _add_target(parser)


def _add_sizes(parser: argparse.ArgumentParser) -> None:
    values = "values for the symbols in the inputs' types, such as N=32,T=128"
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help=values)


def _add_only(parser: argparse.ArgumentParser, action: str) -> None:
    words = f"{action} only the operators, Cells or FILE:LINE with all these words"
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="WORD", help=words)


def _add_entry(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--entry", metavar="NAME", help="one entry of a .cellc file that has several")


def _add_conform(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a folder, a file or FILE::TEST (default: the operators' samples)")
    add("--onnx", action="store_true", help="run ONNX's own tests of its operators, by default in GRAPH_MODE")
    add("-k", "--keyword", default="", metavar="TEXT", help="as pytest's -k; with no PATH, part of an operator's name")
    add("--mode", type=str.lower, choices=["graph", "pynative"], help="default: what each test sets")
    add("--target", type=str.lower, choices=["cpu", "cuda", "emulate"], help="default: what each test sets")
    add("--all-dtypes", action="store_true", help="with no PATH, compile each sample in all its dtypes")
    add("-j", "--jobs", type=int, metavar="N", help="processes (default: one for each CPU)")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for one test (default: 300)")
    add("-v", "--verbose", action="count", default=0, help="list every cause and test; twice, with tracebacks")
    add("--json", type=_path, metavar="FILE", help="also write the results as JSON")
    add("--junit", dest="xml", type=_path, metavar="FILE", help="as JUnit XML")
    add("--html", type=_path, metavar="FILE", help="as a page")
    add("--baseline", type=_path, metavar="FILE", help="the known failures; only others make the exit status 1")
    add("--update-baseline", action="store_true", help="write this run's failures to the baseline")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cellc", description="Compile, inspect and run MindSpore programs.")
    parser.add_argument("--version", action="version", version=f"cellc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.")

    run = command("run", "run a script, with cellc as `mindspore`")
    run.add_argument("script", type=_path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")

    _add_model(compile := command("compile", "compile a model ahead of time, to a .cellc file or an object file for C"))
    outputs = "NAME.cellc, or NAME.o, beside which NAME.h is written"
    compile.add_argument("-o", "--output", required=True, type=_path, metavar="FILE", help=outputs)

    predict = command("predict", "run a compiled model on arrays from files")
    predict.add_argument("program", type=_path, help="a .cellc, .onnx or .mindir file")
    predict.add_argument(
        "arrays", nargs="*", type=_path, help="a .npy file for each argument, or one .npz with them all"
    )
    outputs = "a .npy file for each result, or one .npz for all (default: print them)"
    predict.add_argument("-o", "--output", action="append", default=[], type=_path, metavar="FILE", help=outputs)
    _add_entry(predict)
    predict.add_argument("--target", type=str.lower, choices=["cpu", "cuda"], help="default: the program's own")

    _add_model(dump := command("dump", "print a model's IR, schedule or kernels"))
    shown = dump.add_mutually_exclusive_group()
    shown.add_argument("--after", metavar="STAGE", help="'traced', the name of a pass, or 'all' (default: the last)")
    shown.add_argument("--diff", metavar="PASS", help="what that pass changed, or 'all'")
    shown.add_argument("--passes", action="store_true", help="what each pass does, and what it changed, in short")
    shown.add_argument("--schedule", action="store_true", help="the kernels in order, with the memory plan")
    words = "why values are stored or copied rather than fused; only for operators, Cells or FILE:LINE with these words"
    shown.add_argument("--why", nargs="*", metavar="WORD", help=words)
    forms = {"--kernels": ("source", "Python"), "--llvm": ("llvm", "LLVM IR"), "--asm": ("assembly", "assembly")}
    for flag, (form, what) in (forms | {"--ptx": ("ptx", "PTX")}).items():
        shown.add_argument(flag, dest="form", action="store_const", const=form, help=f"each kernel's {what}")
    _add_only(dump, "with --diff or --passes, show")
    dump.add_argument("-k", "--kernel", metavar="NAME", help="one kernel only, by its name or number")

    opt = command("opt", "parse and verify IR text, run passes on it, and print it")
    opt.add_argument("file", type=_path, help="or - for standard input")
    opt.add_argument("--passes", default="", metavar="A,B", help="names of passes, or FILE.py:FUNCTION (default: none)")
    _add_target(opt)
    for each in (dump, opt):
        each.add_argument("--constants", action="store_true", help="write out long constants, so that the text parses")

    _add_model(view := command("view", "draw a model's graph"))
    drawings = "a .html page of all stages, or a .svg or .dot picture of one (default: NAME.html)"
    view.add_argument("-o", "--output", type=_path, metavar="FILE", help=drawings)
    stage = "the stage of a picture, or that a page opens at (default: the last)"
    view.add_argument("--after", metavar="STAGE", help=stage)
    view.add_argument("--profile", action="store_true", help="also run the model, and show each kernel's time")
    _add_sizes(view)

    _add_model(profile := command("profile", "time a model by operator, Cell, line and kernel"))
    _add_sizes(profile)
    tables = ["operator", "cell", "line", "kernel"]
    profile.add_argument("--by", type=str.lower, choices=tables, help="one whole table (default: the top of each)")
    _add_only(profile, "count")
    profile.add_argument("--runs", type=int, default=20, help="calls to time (default: 20)")
    profile.add_argument(
        "--trace", type=_path, metavar="FILE", help="also write a Chrome trace, for Perfetto or chrome://tracing"
    )

    _add_model(memory := command("memory", "show how much memory a call of a model takes, and for what"))
    _add_sizes(memory)
    memory.add_argument("--all", action="store_true", help="list every value that is alive at the peak")

    _add_model(check := command("check", "find the first NaN, or where a compiled model leaves the interpreter"))
    saved = "write the results of a Cell or an ONNX node to a .npy or .npz file"
    check.add_argument("--save", action="append", nargs=2, default=[], type=_path, metavar=("CELL", "FILE"), help=saved)

    _add_conform(command("conform", "run MindSpore-style pytest files under cellc, or check every operator"))

    command("supported", "list every operator, layer and other name that cellc provides, as Markdown")
    stubs = command("stubs", "write type stubs, so that an editor completes MindSpore's names")
    stubs.add_argument("folder", nargs="?", type=_path, default="typings", help="default: typings")

    cache = command("cache", "show or clear the kernel cache")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser
