"""Which variables a branch or loop assigns, and which of those may be read afterwards."""

import ast
from collections.abc import Sequence

from .jumps import SCOPES, own_nodes

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def assigned_in(*roots: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in own_nodes(*roots, stop=SCOPES + _COMPREHENSIONS):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.AsyncFunctionDef(name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case _ if isinstance(node, _COMPREHENSIONS):
                names.update(each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr))
    return names


def _read_in(*roots: ast.AST) -> set[str]:
    nodes = [node for root in roots for node in ast.walk(root)]
    targets = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    updated = {target.id for target in targets if isinstance(target, ast.Name)}
    return updated | {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}


def live_after(body: list[ast.stmt]) -> dict[ast.stmt, set[str]]:
    """For a body without jumps: what may be read after each `if`, and after each test of a `while`."""
    found: dict[ast.stmt, set[str]] = {}
    closures = [node for node in own_nodes(*body) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
    always = _read_in(*closures)  # these may run at any time

    def before(block: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for node in reversed(block):
            match node:
                case ast.If(test, yes, no):
                    found[node] = live | always
                    live = _read_in(test) | before(yes, live) | before(no, live)
                case ast.While(test, inner):
                    found[node] = live | before(inner, live | _read_in(test)) | always
                    live = found[node] | _read_in(test)
                    before(inner, live)
                case ast.For(target, source, inner):
                    live = live | (before(inner, live) - assigned_in(target)) | _read_in(source, target)
                    before(inner, live)
                case ast.With(items, inner):  # it may swallow an exception, and so skip any assignment
                    live = live | before(inner, live) | _read_in(*items)
                case ast.Assign(targets):
                    live = (live - assigned_in(*targets)) | _read_in(node)
                case _:
                    live = live | _read_in(node)
        return live

    before(body, set())
    return found
