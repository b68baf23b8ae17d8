"""`cellc stubs`."""

import ast

from cellc.cli.main import main


def definitions(node):
    return {each.name: each for each in node.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}


def test_stubs_have_the_names_that_are_made_at_run_time(tmp_path):
    assert main(["stubs", str(tmp_path)]) == 0
    modules = {
        ".".join(file.parent.relative_to(tmp_path).parts): definitions(ast.parse(file.read_text("utf-8")))
        for file in tmp_path.rglob("*.pyi")
    }
    total = definitions(modules["mindspore"]["Tensor"])["sum"]
    assert [each.arg for each in total.args.args[:2]] == ["self", "axis"]
    assert "cellc.frontend.ops.reduce.reductions" in ast.get_docstring(total)
    assert ast.unparse(modules["mindspore.ops"]["relu"].returns) == "_ms.Tensor"
    assert "transpose_b" in ast.unparse(definitions(modules["mindspore.ops"]["MatMul"])["__init__"].args)
    assert "has_bias" in ast.unparse(definitions(modules["mindspore.nn"]["Dense"])["__init__"].args)


def test_stubs_leave_other_files_alone(tmp_path, capsys):
    (own := tmp_path / "mindspore" / "ops" / "__init__.pyi").parent.mkdir(parents=True)
    own.write_text("def relu(x): ...")
    assert main(["stubs", str(tmp_path)]) == 2
    assert "not one of cellc's stubs" in capsys.readouterr().err
    assert list(tmp_path.rglob("*.pyi")) == [own]
    assert own.read_text() == "def relu(x): ..."
