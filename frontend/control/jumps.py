"""Turns `return`, `break` and `continue` into flags, since a flag can be a tensor and a jump cannot.

Names that start with a dot are no Python identifiers, so they cannot meet the user's.
"""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

HOOKS = "<the hooks of cellc>"  # a constant, which is replaced in the compiled code
RESULT, RETURNED = ".result", ".returned"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


def hook(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(hook_value(name), list(args), [])


def hook_value(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(HOOKS), name, ast.Load())


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: Any) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value))


def placed(statements: list[ast.stmt], like: ast.AST) -> list[ast.stmt]:
    return [each if hasattr(each, "lineno") else ast.copy_location(each, like) for each in statements]


def own_nodes(*roots: ast.AST, stop: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """Like `ast.walk`, but without what is inside the nodes in `stop`."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        stack += [] if isinstance(node, stop) else ast.iter_child_nodes(node)


def _contains(statements: Sequence[ast.AST], kind: Any) -> bool:
    """A loop's own jumps do not count, but those in its `else` do."""
    if kind is ast.Return:
        return any(isinstance(node, kind) for node in own_nodes(*statements))
    nodes = list(own_nodes(*statements, stop=SCOPES + LOOPS))
    return any(isinstance(node, kind) or (isinstance(node, LOOPS) and _contains(node.orelse, kind)) for node in nodes)


def can_lower(body: list[ast.stmt]) -> bool:
    others = [node for node in own_nodes(*body) if isinstance(node, ast.Try | ast.TryStar | ast.Match)]
    return not any(_contains(others, kind) for kind in (ast.Return, ast.Break, ast.Continue))


def _never_ends(block: Sequence[ast.stmt]) -> bool:
    match block[-1] if block else None:
        case ast.If(body=body, orelse=orelse):
            return _never_ends(body) and _never_ends(orelse)
        case ast.While(test=ast.Constant(value=value), body=body):
            return bool(value) and not _contains(body, ast.Break)
        case last:
            return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body. Its `for` loops become `while` loops where they jump, or may count up to a tensor."""
    lowering = _Lowering(_contains([each for each in body if not isinstance(each, ast.Return)], ast.Return))
    if not lowering.returns:
        return lowering.block(body, ("", ""))
    ending = [] if _never_ends(body) else placed([ast.Return(None)], body[-1])
    start = placed([assign(RETURNED, False), assign(RESULT, hook_value("UNSET"))], body[0])
    return start + lowering.block(body + ending, ("", "")) + placed([ast.Return(load(RESULT))], body[-1])


def _none_of(flags: Sequence[str]) -> ast.expr:
    return hook("none_of", *map(load, flags))


class _Lowering:
    def __init__(self, returns: bool) -> None:
        self.returns, self.numbers = returns, itertools.count()

    def flags(self, statements: Sequence[ast.stmt], loop: tuple[str, str]) -> list[str]:
        """Those that these statements may set. `loop` names the flags of `break` and of `continue`."""
        kinds = zip((RETURNED * self.returns, *loop), (ast.Return, ast.Break, ast.Continue), strict=True)
        return [flag for flag, kind in kinds if flag and _contains(statements, kind)]

    def block(self, statements: list[ast.stmt], loop: tuple[str, str]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for number, statement in enumerate(statements):
            flags, rest = self.flags([statement], loop), statements[number + 1 :]
            if flags and isinstance(statement, ast.If) and _never_ends(statement.body):  # one branch, rather than two
                statement.orelse, rest = statement.orelse + rest, []
            lowered += placed(self.statement(statement, loop), statement)
            if flags:
                if rest and not _never_ends([statement]):
                    lowered += placed([ast.If(_none_of(flags), self.block(rest, loop), [])], statement)
                break
        return lowered

    def statement(self, node: ast.stmt, loop: tuple[str, str]) -> list[ast.stmt]:
        match node:
            case ast.Return(value) if self.returns:
                return [assign(RESULT, value), assign(RETURNED, True)]
            case ast.Break() | ast.Continue():
                return [assign(loop[isinstance(node, ast.Continue)], True)]
            case ast.For() | ast.While():
                return self.loop(node, loop)
            case ast.If():
                return [ast.If(node.test, self.block(node.body, loop), self.block(node.orelse, loop))]
            case ast.With():
                return [ast.With(node.items, self.block(node.body, loop))]
        return [node]

    def loop(self, node: ast.For | ast.While, outer: tuple[str, str]) -> list[ast.stmt]:
        number = next(self.numbers)
        broke, skipped, items, count = (f".{name}{number}" for name in ("broke", "skipped", "items", "count"))
        flags = self.flags(node.body, (broke, skipped))
        stops = [flag for flag in flags if flag != skipped]
        before = [assign(broke, False)] if broke in flags else []
        reset = [assign(skipped, False)] if skipped in flags else []
        body = placed(reset, node) + self.block(node.body, (broke, skipped))
        if after := self.block(node.orelse, outer):
            after = [ast.If(_none_of(stops), after, [])] if stops else after
        if isinstance(node, ast.While):
            test = ast.BoolOp(ast.And(), [_none_of(stops), node.test]) if stops else node.test
            return [*before, ast.While(ast.copy_location(test, node.test), body, []), *after]
        match node.iter:
            case ast.Call(ast.Name("range") as function, args, []):
                source = hook("counting", function, *args)
            case _ if stops:
                source = hook("LoopItems", node.iter)
            case _:
                return [ast.For(node.target, node.iter, body, []), *after]
        step = ast.Assign([node.target], ast.Call(ast.Attribute(load(items), "at", ast.Load()), [load(count)], []))
        body = placed([step], node) + body
        advance = assign(count, hook("following", load(count)))
        body = [ast.If(_none_of(stops), body, []), advance] if stops else [*body, advance]
        test = ast.Call(ast.Attribute(load(items), "has", ast.Load()), [load(count), _none_of(stops)], [])
        return [*before, assign(items, source), assign(count, 0), ast.While(test, placed(body, node), []), *after]
