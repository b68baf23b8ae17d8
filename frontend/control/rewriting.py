"""Rewrites a function so that it calls `hooks` at each read of Python's state, each call and each decision.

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
_COMPILED_SPECIALLY = {"super", "__class__", "__debug__"}
_OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitOr: "or", ast.BitXor: "xor", ast.BitAnd: "and", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def copied(tree: Any) -> Any:
    """Copies a syntax tree, many times faster than `copy.deepcopy`."""
    if isinstance(tree, list):
        return list(map(copied, tree))
    if not isinstance(tree, ast.AST):
        return tree
    node = type(tree).__new__(type(tree))
    vars(node).update({name: copied(value) for name, value in vars(tree).items()})
    return node


def _through(name: str, value: ast.expr, *others: Any) -> ast.expr:
    """Passes a value through a hook, unless it is a constant."""
    if isinstance(value, ast.Constant):
        return value
    return ast.copy_location(hook(name, value, *map(ast.Constant, others)), value)


def _is_generated(node: ast.expr) -> bool:
    """Whether this is a hook, or a variable that `jumps` has added, or an attribute of one."""
    match node:
        case ast.Attribute(value):
            return _is_generated(value)
        case ast.Name(name):
            return name.startswith(".")
    return isinstance(node, ast.Constant) and node.value == HOOKS


def _pattern(target: ast.expr | None) -> Any:
    """Returns the `protocols.Pattern` of a target that unpacks, and None for any other."""
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    count = len(target.elts)
    star = next((place for place, each in enumerate(target.elts) if isinstance(each, ast.Starred)), count)
    nested = [(place if place < star else place - count, _pattern(each)) for place, each in enumerate(target.elts)]
    return count if star == count else None, tuple((place, inner) for place, inner in nested if inner)


def _iterated(source: ast.expr, target: ast.expr) -> ast.expr:
    pattern = _pattern(target)
    return _through("each_unpacked", source, pattern) if pattern else _through("iterable", source)


def _before_import(*given: Any) -> ast.stmt:
    return ast.Expr(hook("imports", *map(ast.Constant, given)))


def _parameters(node: ast.FunctionDef | ast.Lambda) -> list[ast.arg]:
    given = node.args
    return [each for each in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if each]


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
    """Rewrites one statement of a module, and so all functions in it."""

    def __init__(self, own_names: set[str] | None = None) -> None:
        self.in_function, self.own_names = own_names is not None, own_names or set()
        self.outer_names: set[str] = set()  # those that are declared `global` or `nonlocal`
        self.live: dict[ast.stmt, set[str]] = {}  # of the statements that may be staged
        self.depth = 0

    def visit(self, node: ast.AST) -> Any:
        if not self.in_function and not isinstance(node, ast.FunctionDef | ast.Lambda):
            return self.generic_visit(node)
        before = self._rebindings(node) if self.outer_names and isinstance(node, ast.stmt) else []
        result = super().visit(node)
        if before or isinstance(result, list):
            return placed([*before, *(result if isinstance(result, list) else [result])], node)
        return result if result is node else ast.copy_location(result, node)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, statements)
        return [each for result in results for each in (result if isinstance(result, list) else [result])]

    # Scopes.

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        nodes = list(own_nodes(*node.body))
        declarations = [each for each in nodes if isinstance(each, ast.Global | ast.Nonlocal)]
        outer_names, assigned = {name for each in declarations for name in each.names}, assigned_in(*node.body)
        inner = Rewriter(({each.arg for each in _parameters(node)} | assigned) - outer_names)
        inner.outer_names = outer_names
        names = {each.id for each in nodes if isinstance(each, ast.Name)}
        is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes)
        if not is_generator and not names & _READS_THE_FRAME and can_lower(node.body):
            node.body = lower_jumps(node.body)
            inner.live = live_after(node.body)
        start = [hook("new", load(node.args.kwarg.arg))] if node.args.kwarg else []
        if rebound := sorted(outer_names & assigned):
            start.append(hook("assigns", *(_later(load(name)) for name in rebound)))
        opening = placed([ast.Expr(each) for each in start], node.body[0])
        node.body = [*map(copy.copy, declarations), *opening, *inner.block(node.body)]
        self._visit_parameters(node)
        node.returns = node.returns and Rewriter().visit(node.returns)
        node.decorator_list = list(map(self.visit, node.decorator_list))
        if self.in_function:
            node.decorator_list = [_through("callee", each) for each in node.decorator_list]
            node.decorator_list.append(ast.copy_location(hook_value("new"), node))
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        node.body = Rewriter({each.arg for each in _parameters(node)} | assigned_in(node.body)).visit(node.body)
        self._visit_parameters(node)
        return hook("new", node) if self.in_function else node

    def _visit_parameters(self, node: ast.FunctionDef | ast.Lambda) -> None:
        """Defaults are evaluated in the scope around the function. Of an annotation, only the lambdas are rewritten."""
        for each in _parameters(node):
            each.annotation = each.annotation and Rewriter().visit(each.annotation)
        node.args.defaults = [self.visit(each) for each in node.args.defaults]
        node.args.kw_defaults = [each and self.visit(each) for each in node.args.kw_defaults]

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> Any:
        what = "a class" if isinstance(node, ast.ClassDef) else "a coroutine"
        return [ast.Expr(hook("unconverted", ast.Constant(what))), Rewriter().generic_visit(node)]

    visit_AsyncFunctionDef = visit_ClassDef  # pyright: ignore[reportAssignmentType]

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> Any:
        outer = self.own_names
        for each in node.generators:
            each.iter = _iterated(self.visit(each.iter), each.target)
            self.own_names = self.own_names | assigned_in(each.target)
            each.target = self.visit(each.target)
            each.ifs = [_through("tested", self.visit(test)) for test in each.ifs]
        if isinstance(node, ast.DictComp):
            node.key, node.value = _through("hashed", self.visit(node.key)), self.visit(node.value)
        else:
            node.elt = self.visit(node.elt)
            node.elt = _through("hashed", node.elt) if isinstance(node, ast.SetComp) else node.elt
        self.own_names = outer
        return hook("new", node)

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.Pass()  # it has moved to the top

    visit_Nonlocal = visit_Global

    # Variables.

    def visit_Name(self, node: ast.Name) -> Any:
        is_outer = node.id not in self.own_names and node.id not in _COMPILED_SPECIALLY and not _is_generated(node)
        return hook("variable", _later(node)) if is_outer and isinstance(node.ctx, ast.Load) else node

    def _rebindings(self, node: ast.stmt) -> list[ast.stmt]:
        names = assigned_in(node.test if isinstance(node, ast.If | ast.While) else node) & self.outer_names
        return [ast.Expr(hook("rebinds", ast.Constant(name))) for name in sorted(names)]

    def visit_Import(self, node: ast.Import) -> Any:
        return [*(_before_import(each.name, 0, ()) for each in node.names), node]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        return [_before_import(node.module or "", node.level, tuple(each.name for each in node.names)), node]

    # Assignments.

    def visit_Assign(self, node: ast.Assign) -> Any:
        if len(node.targets) > 1 and any(map(_pattern, node.targets)):  # each unpacks the value in its own way
            parts = [assign(".value", node.value), *(ast.Assign([each], load(".value")) for each in node.targets)]
            return self.block(placed([*parts, ast.Delete([ast.Name(".value", ast.Del())])], node))
        if assigned_in(*node.targets) & self.outer_names:
            node.value = _through("real", node.value)
        is_display = isinstance(node.value, ast.Tuple) and not (_pattern(node.targets[0]) or (0, ()))[1]
        self.generic_visit(node)
        if (pattern := _pattern(node.targets[0])) and not is_display:
            node.value = _through("unpacked", node.value, pattern)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value:
            node.target, node.value = self.visit(node.target), self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """The parts of the target are evaluated once, into variables."""
        target, parts = node.target, dict[str, ast.expr]()
        if not isinstance(target, ast.Name):
            target = self.visit(target)
            parts[".owner"], target.value = target.value, load(".owner")
        if isinstance(target, ast.Subscript):
            parts[".key"], target.slice = target.slice, load(".key")
        old = copy.copy(target)
        old.ctx = ast.Load()
        name = ast.Constant(f"i{_OPERATORS[type(node.op)]}")
        value = hook("operate", name, old if parts else self.visit(old), self.visit(node.value))
        if assigned_in(node.target) & self.outer_names:
            value = hook("real", value)
        ending = [ast.Delete([ast.Name(each, ast.Del()) for each in parts])] if parts else []
        return [*(assign(*each) for each in parts.items()), ast.Assign([target], hook("result", value)), *ending]

    # Expressions.

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if _is_generated(node.func):
            return node
        node.func = ast.copy_location(hook("callee", node.func), node.func)
        return hook("result", node)

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _through("iterable", node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> Any:
        self.generic_visit(node)
        if node.arg is None:
            node.value = _through("keywords", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if not _is_generated(node):
            node.value = _through("attributes", self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = ast.copy_location(hook("items", node.value), node.value)
        return node

    def visit_List(self, node: ast.List) -> Any:
        self.generic_visit(node)
        return hook("new", node) if isinstance(node.ctx, ast.Load) else node

    def visit_Set(self, node: ast.Set) -> Any:
        self.generic_visit(node)
        node.elts = [each if isinstance(each, ast.Starred) else _through("hashed", each) for each in node.elts]
        return hook("new", node)

    def visit_Dict(self, node: ast.Dict) -> Any:
        self.generic_visit(node)
        pairs = list(zip(node.keys, node.values, strict=True))
        node.values = [value if key else _through("keywords", value) for key, value in pairs]
        node.keys = [key and _through("hashed", key) for key in node.keys]
        return hook("new", node)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        self.generic_visit(node)
        node.value = _through("formatted", node.value)
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        node.value = _through("delegate", self.visit(node.value))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        return hook("result", hook("operate", ast.Constant(_OPERATORS[type(node.op)]), node.left, node.right))

    # Statements that read a value in a way of their own.

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        node.iter = _iterated(node.iter, node.target)
        return node

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = _through("managed", node.context_expr, _pattern(node.optional_vars))
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        node.test = _through("tested", node.test)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        """A pattern cannot hold a hook, so the subject is watched for all that the patterns name."""
        patterns = [each for case in node.cases for each in ast.walk(case.pattern)]
        names = {name for each in patterns if isinstance(each, ast.MatchClass) for name in each.kwd_attrs}
        named = [each.cls for each in patterns if isinstance(each, ast.MatchClass)]
        named += [each.value for each in patterns if isinstance(each, ast.MatchValue)]
        named += [key for each in patterns if isinstance(each, ast.MatchMapping) for key in each.keys]
        reads = [_later(self.visit(copied(each))) for each in named if not isinstance(each, ast.Constant)]
        node.subject = ast.copy_location(hook("matched", self.visit(node.subject), _strings(names), *reads), node)
        for case in node.cases:
            case.guard = case.guard and _through("tested", self.visit(case.guard))
            case.body = self.block(case.body)
        return node

    # Decisions.

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return hook("none_of", self.visit(_as_truth(node.operand)))
        if isinstance(node.operand, ast.Constant):
            return node
        return hook("result", hook("operate", ast.Constant(_OPERATORS[type(node.op)]), self.visit(node.operand)))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        can_wait = _can_wait(*node.values[1:])
        first, *others = self.generic_visit(node).values  # pyright: ignore[reportAttributeAccessIssue]
        if can_wait:
            return hook("logic", ast.Constant(isinstance(node.op, ast.And)), first, *map(_later, others))
        node.values[:-1] = [_through("operand", each) for each in node.values[:-1]]
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        can_wait, node.test = _can_wait(node.body, node.orelse), _as_truth(node.test)
        self.generic_visit(node)
        if can_wait:
            return hook("choose", node.test, _later(node.body), _later(node.orelse))
        node.test = _through("tested", node.test)
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self._comparison(node)
        read_twice = (each for middle in node.comparators[:-1] for each in ast.walk(middle))
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in read_twice):
            node.left, *node.comparators = (_through("operand", self.visit(x)) for x in (node.left, *node.comparators))
            return node
        lefts = [node.left, *copied(node.comparators[:-1])]
        links = [ast.Compare(a, [op], [b]) for a, op, b in zip(lefts, node.ops, node.comparators, strict=True)]
        chain = ast.BoolOp(ast.And(), [ast.copy_location(each, node) for each in links])
        return self.visit(ast.copy_location(chain, node))

    def _comparison(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(bool())]):
                node.left = _through("plain", left)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                found = ast.copy_location(hook("is_in", left, right), node)
                return found if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), found)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return hook("result", hook("operate", ast.Constant(_OPERATORS[type(op)]), left, right))
        return node

    def _decision(self, node: ast.If | ast.While) -> Any:
        """See `staging.Turn`, which the loop that is written here takes."""
        if node not in self.live or self.depth >= DEEPEST:
            self.generic_visit(node)
            node.test = _through("tested", node.test)
            return node
        tests = [node.test] if isinstance(node, ast.While) else []
        names = assigned_in(*node.body, *node.orelse, *tests) - self.outer_names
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
            second = [ast.Assign([field("test", ast.Store)], _through("tested", test))]
        restore: list[ast.stmt] = [] if names else [ast.Pass()]
        for name in sorted(names):
            is_unbound = ast.Compare(load(name), [ast.Is()], [hook_value("UNBOUND")])
            restore.append(assign(name, ast.Subscript(field("variables"), ast.Constant(name), ast.Load())))
            restore.append(ast.If(is_unbound, [ast.Delete([ast.Name(name, ast.Del())])], []))
        parts: list[ast.stmt] = [ast.If(field("first"), body, []), ast.If(field("second"), second, [])]
        steps = [ast.If(field("variables"), restore, []), ast.With([ast.withitem(load(turn))], parts)]
        return ast.For(ast.Name(turn, ast.Store()), source, steps, [])

    visit_If = visit_While = _decision
