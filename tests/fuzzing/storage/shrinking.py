"""Makes a failing script small, by edits of its syntax tree, and keeps it as a Python file."""

import ast
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from ..shrinking import descend
from .checks import Script


def shrink(script, still_fails):
    return descend(Script(_text(ast.parse(script.text))), _smaller, still_fails)


def _text(tree):
    return ast.unparse(tree).replace("\n\n", "\n") + "\n"


def _smaller(script):
    """NumPy cannot run most of these, so they fail no check. An edit is a list of nodes, fields and new values."""
    tree, tried = ast.parse(script.text), set()
    for edits in (_fewer_statements, _fewer_parameters, _smaller_expressions):
        for edit in edits(tree):
            with ExitStack() as stack:
                for change in edit:
                    stack.enter_context(mock.patch.object(*change))
                text = _text(tree)
            if text not in tried and len(text) < len(script.text):
                tried.add(text)
                yield Script(text)


def _fields(tree, kind):
    """Each list of such nodes, and each single one, with the node that holds it and its name there."""
    for node in ast.walk(tree):
        for name, value in ast.iter_fields(node):
            if isinstance(value[0] if isinstance(value, list) and value else value, kind):
                yield node, name, value


def _replaced(items, place, new):
    return [*items[:place], *new, *items[place + 1 :]]


def _fewer_statements(tree):
    for node, name, block in _fields(tree, ast.stmt):
        for place, statement in reversed(list(enumerate(block))):
            if isinstance(statement, ast.Return | ast.FunctionDef):
                continue
            inner = [vars(statement).get(each) for each in ("body", "orelse")]
            for new in ([], *filter(None, inner)):
                yield [(node, name, _replaced(block, place, new) or ([] if name == "orelse" else [ast.Pass()]))]


def _fewer_parameters(tree):
    (function,) = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    calls = [node.value for node in tree.body if ast.unparse(node).startswith("call(")]
    for place in range(len(parameters := function.args.args)):
        of_calls = [(call, "args", _replaced(call.args, place + 1, [])) for call in calls]
        yield [(function.args, "args", _replaced(parameters, place, [])), *of_calls]


def _smaller_expressions(tree):
    """In the program alone. One gives way to a part of itself, or leaves its tuple."""
    (function,) = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for node, name, value in _fields(function, ast.expr):
        if not isinstance(value, list):
            yield from ([(node, name, part)] for part in _parts(node, name, value))
            continue
        for place, item in enumerate(value):
            if isinstance(node, ast.Tuple):
                yield [(node, name, _replaced(value, place, []))]
            yield from ([(node, name, _replaced(value, place, [part]))] for part in _parts(node, name, item))


def _parts(holder, name, expression):
    """Those that are of its own kind: a tensor stays a tensor, so that cellc and NumPy still mean the same by it."""
    if isinstance(holder, ast.Assign) and name == "value" and isinstance(holder.targets[0], ast.Subscript):
        return [ast.Constant(9), *_parts(None, name, expression)]
    match expression:
        case _ if isinstance(holder, ast.Return) or name == "func":
            return []
        case ast.Subscript(value=ast.Call(func=ast.Attribute(value=part, attr="split"))):
            return [part]
        case ast.Subscript(value=part) if name not in ("targets", "target") or isinstance(part, ast.Subscript):
            return [part]
        case ast.Attribute(value=part) | ast.BinOp(left=part) | ast.UnaryOp(operand=part):
            return [part]
        case ast.Call(func=ast.Attribute(value=part)) if ast.unparse(part) != "ops":
            return [part]
        case ast.Call(args=parts) | ast.BoolOp(values=parts):
            return parts
        case ast.IfExp():
            return [expression.body, expression.orelse]
    return []


def save(script, path, note):
    path.write_text("".join(f"# {line}\n" for line in note.splitlines()) + script.text)


def load(path):
    return Script(Path(path).read_text())
