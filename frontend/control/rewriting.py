"""Gives a user's function a twin that calls `hooks` at each decision, call and change of Python's state.

All statements stay in the function's own frame and on their own lines, so closures, `super()` and tracebacks are as
they were.
"""

import ast
import copy
from typing import Any

from .jumps import HOOKS, RETURNED, assign, can_lower, hook, hook_value, load, lower_jumps, own_nodes, placed
from .liveness import assigned_in, live_after

GENERATED = ".generated"  # a parameter of each lambda that is made here
DEEPEST = 8  # branches and loops. Each takes two of the 20 blocks that Python can nest
_READS_THE_FRAME = {"locals", "vars", "eval", "exec"}


def _strings(names: set[str]) -> ast.expr:
    return ast.Tuple([ast.Constant(name) for name in sorted(names)], ast.Load())


def _later(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [ast.arg(GENERATED)], [ast.Constant(None)], None, []), value)


def _can_wait(*values: ast.expr) -> bool:
    """Whether these mean the same inside a lambda."""
    nodes = [node for value in values for node in ast.walk(value)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    unfit = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return not names & {"super", *_READS_THE_FRAME} and not any(isinstance(node, unfit) for node in nodes)


def _as_truth(test: ast.expr) -> ast.expr:
    """Only the truth of `a and b` counts here, so a and b need not have one type."""
    if isinstance(test, ast.BoolOp):
        test.values = [ast.copy_location(hook("truth", _as_truth(each)), each) for each in test.values]
    return test


class Rewriter(ast.NodeTransformer):
    """For one statement of a module, and so for all functions in it."""

    def __init__(self) -> None:
        self.live: dict[ast.stmt, set[str]] = {}  # of the statements that may be staged
        self.outer_names: set[str] = set()
        self.depth, self.in_function = 0, False

    def visit(self, node: ast.AST) -> Any:
        if not self.in_function and not isinstance(node, ast.FunctionDef | ast.Lambda):
            return self.generic_visit(node)
        result = super().visit(node)
        if isinstance(result, list):
            return placed(result, node)
        return result if result is node else ast.copy_location(result, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        inner, nodes = Rewriter(), list(own_nodes(*node.body))
        inner.in_function = True
        declarations = [each for each in nodes if isinstance(each, ast.Global | ast.Nonlocal)]
        inner.outer_names = {name for each in declarations for name in each.names}
        names = {each.id for each in nodes if isinstance(each, ast.Name)}
        is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes)
        if not is_generator and not names & _READS_THE_FRAME and can_lower(node.body):
            node.body = lower_jumps(node.body)
            inner.live = live_after(node.body)
        node.body = [*map(copy.copy, declarations), *inner.block(node.body)]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        inner = Rewriter()
        inner.in_function = True
        node.body = inner.visit(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return Rewriter().generic_visit(node)

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.Pass()  # it has moved to the top

    visit_Nonlocal = visit_Global

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, statements)
        return [each for result in results for each in (result if isinstance(result, list) else [result])]

    # Calls, and changes to Python's state.

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        owner = ast.unparse(node.func.value) if isinstance(node.func, ast.Attribute) else ""
        is_ours = owner.startswith((".", repr(HOOKS)))
        node.func = node.func if is_ours else ast.copy_location(hook("callee", node.func), node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(hook("owner", node.value, ast.Constant(node.attr)), node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(hook("container", node.value), node.value)
        elif not isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple):
            node.value = ast.copy_location(hook("indexed", node.value), node.value)
        return node

    def _assignment(self, node: ast.stmt) -> Any:
        checks = [hook("changes", ast.Constant(repr(name))) for name in assigned_in(node) & self.outer_names]
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            checks.append(hook("updated", load(node.target.id)))
        return [*map(ast.Expr, checks), self.generic_visit(node)]

    visit_Assign = visit_AugAssign = visit_AnnAssign = visit_Delete = _assignment

    def visit_With(self, node: ast.With) -> Any:
        return [ast.Expr(hook("changes", ast.Constant("what a `with` statement manages"))), self.generic_visit(node)]

    # Decisions.

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return hook("none_of", self.visit(_as_truth(node.operand)))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        can_wait = _can_wait(*node.values[1:])
        first, *others = self.generic_visit(node).values  # pyright: ignore[reportAttributeAccessIssue]
        is_and = ast.Constant(isinstance(node.op, ast.And))
        return hook("logic", is_and, first, *map(_later, others)) if can_wait else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        can_wait, node.test = _can_wait(node.body, node.orelse), _as_truth(node.test)
        self.generic_visit(node)
        return hook("choose", node.test, _later(node.body), _later(node.orelse)) if can_wait else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(bool())]):
                node.left = ast.copy_location(hook("plain", left), left)
        read_twice = (each for middle in node.comparators[:-1] for each in ast.walk(middle))
        if len(node.ops) == 1 or any(isinstance(each, ast.Call | ast.NamedExpr) for each in read_twice):
            return self.generic_visit(node)
        lefts = [node.left, *copy.deepcopy(node.comparators[:-1])]
        links = [ast.Compare(a, [op], [b]) for a, op, b in zip(lefts, node.ops, node.comparators, strict=True)]
        chain = ast.BoolOp(ast.And(), [ast.copy_location(each, node) for each in links])
        return self.visit(ast.copy_location(chain, node))

    def _decision(self, node: ast.If | ast.While) -> Any:
        """See `staging.Turn`, which the loop that is written here takes."""
        if node not in self.live or self.depth >= DEEPEST:
            return self.generic_visit(node)
        names = assigned_in(*node.body, *node.orelse, *[node.test] * isinstance(node, ast.While)) - self.outer_names
        variables = _strings(names), _strings(names & (self.live[node] | {RETURNED}))
        turn = f".turn{self.depth}"

        def field(name: str, context: Any = ast.Load) -> Any:
            return ast.Attribute(load(turn), name, context())

        self.depth += 1
        test, body, orelse = self.visit(_as_truth(node.test)), self.block(node.body), self.block(node.orelse)
        self.depth -= 1
        second: list[ast.stmt]
        if isinstance(node, ast.If):
            source, second = hook("branch", test, *variables), orelse or [ast.Pass()]
        else:
            source = hook("loop", *variables)
            second = [ast.Assign([field("test", ast.Store)], test)]
        restore: list[ast.stmt] = [ast.Pass()]
        for name in sorted(names):
            is_unbound = ast.Compare(load(name), [ast.Is()], [hook_value("UNBOUND")])
            restore.append(assign(name, ast.Subscript(field("variables"), ast.Constant(name), ast.Load())))
            restore.append(ast.If(is_unbound, [ast.Delete([ast.Name(name, ast.Del())])], []))
        parts: list[ast.stmt] = [ast.If(field("first"), body, []), ast.If(field("second"), second, [])]
        steps = [ast.If(field("variables"), restore, []), ast.With([ast.withitem(load(turn))], parts)]
        return ast.For(ast.Name(turn, ast.Store()), source, steps, [])

    visit_If = visit_While = _decision
