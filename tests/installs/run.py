"""Installs the last commit into new environments, outside the checkout, and runs `smoke.py` in each.

Between them, the environments cover each source, both ends of Python and of the dependencies, each extra and its
absence, and a real MindSpore. This needs a package registry, and only the standard library.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Environment(NamedTuple):
    source: str  # "wheel" or "git"
    python: str  # "oldest" or "newest"
    dependencies: str  # the same
    extras: tuple[str, ...] = ()
    mindspore: bool = False


ENVIRONMENTS = {
    "oldest": Environment("wheel", "oldest", "oldest", ("conform", "onnx")),
    "newest": Environment("git", "newest", "newest"),
    "extras": Environment("wheel", "oldest", "newest", ("conform", "cuda", "onnx")),
    "mindspore": Environment("git", "oldest", "newest", mindspore=True),
}


def lower_bounds(extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + [each for extra in extras for each in project["optional-dependencies"][extra]]
    return [f"{found[1]}=={found[2]}" for each in declared if (found := re.match(r"([\w-]+)>=([\d.]+)", each))]


def run(*command, cwd=None):
    """Neither the checkout nor the user's settings may show through."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CELLC_"))}
    subprocess.run(command, cwd=cwd, env=env, check=True)


def check(environment, interpreter, wheel, folder):
    python = folder / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    run(interpreter, "-m", "venv", folder / "env")
    url = wheel.as_uri() if environment.source == "wheel" else f"git+{ROOT.as_uri()}"
    wanted = [f"cellc[{','.join(environment.extras)}] @ {url}" if environment.extras else url]
    if environment.dependencies == "oldest":
        wanted += lower_bounds(environment.extras)
    if environment.mindspore:
        wanted += ["-r", ROOT / "benchmarks" / "requirements-mindspore.txt"]
    run(python, "-m", "pip", "install", "-q", "--no-compile", *wanted)
    (work := folder / "a user's café").mkdir()
    shutil.copy(Path(__file__).with_name("smoke.py"), work)
    run(python, "smoke.py", *environment.extras, *["mindspore"] * environment.mindspore, cwd=work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oldest", default="python3.11", metavar="PYTHON", help="default: python3.11")
    parser.add_argument("--newest", default="python3.15", metavar="PYTHON", help="default: python3.15")
    parser.add_argument("--only", nargs="+", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    options, failed = parser.parse_args(), []
    for age in {ENVIRONMENTS[name].python for name in options.only}:
        if not shutil.which(getattr(options, age)):
            parser.error(f"there is no {getattr(options, age)}. Name an interpreter with --{age}.")
    with tempfile.TemporaryDirectory(prefix="cellc-installs-") as top:
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", top, f"git+{ROOT.as_uri()}")
        (wheel,) = Path(top).glob("*.whl")
        for name in options.only:
            print(f"{name}: {(environment := ENVIRONMENTS[name])}", flush=True)
            try:
                with tempfile.TemporaryDirectory(dir=top) as folder:
                    check(environment, getattr(options, environment.python), wheel, Path(folder))
            except subprocess.CalledProcessError:
                failed.append(name)
    print(f"Failed: {', '.join(failed)}." if failed else f"All {len(options.only)} passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
