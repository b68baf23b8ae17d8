import shutil
import zipfile

from support import ROOT, python

SOURCES = ("ir", "passes", "backends", "frontend", "cli")


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    checkout = shutil.copytree(ROOT, tmp_path / "checkout", ignore=unwanted)
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    sources = [*ROOT.glob("*.py"), *(path for folder in SOURCES for path in (ROOT / folder).rglob("*.py"))]
    sources += ROOT.glob("cli/viewer/*.*")
    assert held == {"mindspore.py", *(f"cellc/{path.relative_to(ROOT).as_posix()}" for path in sources)}


def test_importing_a_layer_imports_none_above_it():
    code = "import sys, cellc.ir.parser; print(sorted({m.split('.')[1] for m in sys.modules if m[:6] == 'cellc.'}))"
    assert python("-c", code).stdout == "['ir', 'loading']\n"
