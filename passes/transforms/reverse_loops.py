"""The gradient of a loop: the loop again, which stacks some values of each step, and then a loop the other way."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.builder import Term, terms
from ...ir.errors import Origin
from ...ir.graph import INPUT, Graph, Node, Value, extract, inline
from ...ir.loops import Loop, ancestors
from ...ir.primitives import CONCAT, CONST, MEASURE, WITH_GRADIENT
from ...ir.sizes import is_measured, symbol, symbols_in
from ...ir.types import BOOL, I64, TensorType
from ..simplify.loops import hoisted
from . import sums
from .residuals import choose_residuals

DEEP_ENOUGH = 8  # for a product in each step to run about as fast as one of all steps

PullBack = Callable[[Sequence[tuple[Value, Value]], Sequence[Value]], list[Value]]
"""Takes values with their gradients, and the values whose gradients are wanted."""

Totals = Mapping[int, Value | None]
"""By its number, each operand that needs a gradient, with what has been found of that so far."""


def count_steps(graph: Graph, loop: Loop, origin: Origin) -> Value:
    """How many steps a `while` takes."""
    body, _ = extract(loop.body.ordered(), loop.body.outputs, loop.body.inputs)
    count = Term(body, origin, body.add_input(TensorType(I64, ()), "count"))
    body.set_inputs([count.value, *body.inputs[:-1]])
    body.set_outputs([body.outputs[0], (count + 1).value, *body.outputs[1:]])
    zero = graph.add(CONST, like=origin, value=np.zeros((), I64))
    counting = loop._replace(body=body, state=[zero, *loop.state]).add_to(graph, origin)
    return graph.add(WITH_GRADIENT, counting.results[0], like=origin, count=1, rule=None)


def as_branches(loop: Loop, size_name: str, origin: Origin) -> dict[str, Graph]:
    """A `while` as a `cond` on whether it runs, which takes its operands and then the count of its steps.

    Where it runs, it is a `loop`. Its count is a run-time size, which nothing outside that branch knows of.
    """
    then, otherwise = branches = Graph(), Graph()
    for branch in branches:
        for number, type in enumerate([*(value.type for value in loop.operands), TensorType(I64, ())]):
            branch.add_input(type, f"in{number}")
    otherwise.set_outputs(otherwise.inputs[: len(loop.state)])
    then.append(MEASURE, then.inputs[-1:], {"name": size_name}, origin)
    body, _ = extract(loop.body.ordered(), loop.outputs, loop.body.inputs)
    body.sweep()
    counted = Loop(body, *loop.split(then.inputs[:-1]), symbol(size_name))
    then.set_outputs(hoisted(then, counted).add_to(then, origin).results)
    return {"then": then, "otherwise": otherwise}


def pull_through_loop(
    graph: Graph, loop: Loop, origin: Origin, gradients: Sequence[Value | None], totals: Totals, pull_back: PullBack
) -> Totals:
    """The totals, with what comes of these gradients of the loop's results."""
    active = loop.downstream(loop.body.inputs[number] for number in totals)
    active &= loop.upstream(output for output, gradient in zip(loop.outputs, gradients, strict=True) if gradient)
    # A state's gradient counts even if no later step depends on it, since the loop may take no step.
    active.update(
        state for state, gradient in zip(loop.split(loop.body.inputs)[0], gradients, strict=False) if gradient
    )
    if active.isdisjoint(loop.body.inputs[number] for number in totals):
        return totals
    reversal = _Reversal(graph, loop, origin)
    try:
        return {**totals, **reversal.run(active, gradients, totals, pull_back)}
    finally:
        graph.remove(reversal.scaffold)


class _Carry(NamedTuple):
    """Some state of the reverse loop: before a step, after it, and at the start, where None stands for zeros."""

    before: Value
    after: Value
    start: Value | None


class _Reversal:
    """One step and its gradient are first added to the graph itself, as a `scaffold`: a `bprop` is traced there."""

    def __init__(self, graph: Graph, loop: Loop, origin: Origin) -> None:
        self.graph, self.loop, self.origin, self.scaffold = graph, loop, origin, list[Node]()
        self.inputs, start = list(map(self._placeholder, loop.body.inputs)), graph.now()
        self.outputs = inline(graph, loop.body, self.inputs)
        self.step = graph.since(start)
        self.scaffold += self.step
        self.backward: list[Node] = []
        self.state, self.rows, _ = loop.split(self.inputs)
        self.of_step = {*self.inputs, *(value for node in self.step for value in node.results)}

    def _placeholder(self, like: Value) -> Value:
        value = self.graph.add(INPUT, type=like.type, name="step", weight=False)
        self.scaffold.append(value.node)
        return value

    def _term(self, value: Value) -> Term:
        return Term(self.graph, self.origin, value)

    def run(self, active: set[Value], gradients: Sequence[Value | None], totals: Totals, pull_back: PullBack) -> Totals:
        loop, inputs, carried, start = self.loop, self.inputs, len(self.state), self.graph.now()
        numbers = [n for n, value in enumerate(loop.body.inputs) if value in active and value.dtype != BOOL]
        state = [n for n in numbers if n < carried]
        rows = [n for n in numbers if n in totals and carried <= n < carried + len(self.rows)]
        fixed = [n for n in numbers if n in totals and n >= carried + len(self.rows)]
        seeded = {n: each for n, each in enumerate(gradients) if n >= carried and each and loop.outputs[n] in active}
        incoming = {n: self._placeholder(self.outputs[n]) for n in (*state, *seeded)}
        so_far = {n: self._placeholder(inputs[n]) for n in fixed}
        seeds = [*((inputs[n], so_far[n]) for n in fixed), *((self.outputs[n], incoming[n]) for n in incoming)]
        wanted = [*state, *rows, *fixed]
        pulled = dict(zip(wanted, pull_back(seeds, [inputs[n] for n in wanted]), strict=True))

        # A fixed operand's gradient is a sum over the steps. What cannot wait until after the loop is more state.
        stacked, addends = (
            dict.fromkeys(pulled[n] for n in rows),
            {n: sums.terms_of(pulled[n], so_far[n]) for n in fixed},
        )
        late = self._late_terms({n: each[1:] for n, each in addends.items()}, stacked)
        carries = {n: _Carry(incoming[n], pulled[n], gradients[n]) for n in state}
        for n, (first, *others) in addends.items():
            early = [first, *(term for term in others if term not in late[n])]
            if early != [so_far[n]]:
                carries[n] = _Carry(so_far[n], functools.reduce(Term.__add__, map(self._term, early)).value, totals[n])
        self.backward = self.graph.since(start)
        self.scaffold += self.backward
        ends, stacks = self._add_loops([*carries.values()], {incoming[n]: seeded[n] for n in seeded}, [*stacked])

        found = dict(zip(carries, ends, strict=True)) | {n: stacks[pulled[n]] for n in rows}
        for n in filter(totals.__contains__, wanted):
            parts = [found[n]] if n in found else []
            if (total := totals[n]) and not (n in fixed and n in carries):
                parts.append(self._term(total))
            parts += [sums.over_all_steps(term, stacks) for term in late.get(n, ())]
            if parts:
                found[n] = functools.reduce(sums.added, parts)
        return {n: each.value for n, each in found.items() if n in totals}

    def _late_terms(self, candidates: dict[int, list[Value]], stacked: dict[Value, None]) -> dict[int, list[Value]]:
        """Those to sum after the loop: products, whose factors join what is `stacked`, and whatever needs no more."""
        own_sizes = {node.attrs["name"] for node in self.step if node.prim is MEASURE}
        is_unbounded = any(map(is_measured, symbols_in(self.loop.count)))  # so that memory matters more than time
        for term in (term for each in candidates.values() for term in each):
            factors, depth = sums.sources(term, stacked), sums.depth_of_product(term)
            is_worth_stacks = depth and (depth < DEEP_ENOUGH or not is_unbounded)
            if is_worth_stacks and all(own_sizes.isdisjoint(each.node.symbols) for each in factors):
                stacked.update(dict.fromkeys(factors))
        return {
            n: [term for term in each if stacked.keys() >= set(sums.sources(term, stacked))]
            for n, each in candidates.items()
        }

    def _add_loops(
        self, carries: list[_Carry], given: dict[Value, Value], stacked: list[Value]
    ) -> tuple[list[Term], dict[Value, Term]]:
        """The last values of the `carries`, and the stacks of what is `stacked`. `given` has rows with their stacks."""
        new_rows, count = [value for value in stacked if value not in self.of_step], len(carries)
        nodes, residuals = self._needed([*(each.after for each in carries), *new_rows], stacked)
        # What a step ends with is what the next one starts from, which the way back has just read.
        pairs = enumerate(zip(self.state, self.outputs, strict=False))
        kept = set(residuals).difference(self.inputs, self.outputs[len(self.state) :], stacked)
        relayed = {output: n for n, (state, output) in pairs if state in residuals and output in kept}
        residuals = [value for value in residuals if value not in relayed]
        finals, stacks = self._stacks([*residuals, *(value for value in stacked if value in self.of_step)])
        carries = [*carries, *(_Carry(output, self.state[n], finals[n]) for output, n in relayed.items())]
        given = given | {value: stacks[value].value for value in residuals}

        first = [*(each.before for each in carries), *given]
        body, inputs = extract(nodes, [*(each.after for each in carries), *new_rows], first)
        starts = [each.start or self._zeros(each.before) for each in carries]
        operands = dict(zip(self.inputs, self.loop.operands, strict=True))
        fixed = [operands.get(value, value) for value in inputs[len(first) :]]
        back = Loop(body, starts, [*given.values()], fixed, self.loop.count, not self.loop.reverse)
        ends = terms(self.graph, self.origin, back.add_to(self.graph, self.origin).results)
        return ends[:count], stacks | dict(zip(new_rows, ends[len(carries) :], strict=True))

    def _zeros(self, like: Value) -> Value:
        return self._term(like).full(0).value

    def _needed(self, results: list[Value], stacked: list[Value]) -> tuple[list[Node], list[Value]]:
        """The nodes of the reverse loop's body, and the residuals that they start from."""
        effects = [*(node for node in self.step if node.prim is MEASURE), *(n for n in self.backward if n.has_effect)]
        roots = [*results, *(value for node in effects for value in node.operands)]
        own = set(self.scaffold)
        outer = {value for node in self.backward for value in node.operands if value.node not in own}  # a `bprop`'s
        read = {*roots, *(value for node in ancestors(roots, self.of_step | outer) for value in node.operands)}
        anyway = {*self.rows, *self.outputs[len(self.state) :], *stacked}
        anyway.update(state for state, output in zip(self.state, self.outputs, strict=False) if output in anyway)
        residuals = choose_residuals([*self.state, *self.rows], self.step, read & self.of_step, anyway)
        needed = ancestors(roots, [*residuals, *outer]).union(effects)
        return [node for node in (*self.step, *self.backward) if node in needed], residuals

    def _stacks(self, values: Sequence[Value]) -> tuple[Sequence[Value], dict[Value, Term]]:
        """These values of every step, from the loop's own stacks or from another run. Before them, its last state."""
        loop, carried, finals = self.loop, len(self.state), ()
        stacks = dict(zip(self.rows, map(self._term, loop.stacks), strict=True))
        # A state is what the step before has given, so the two need only one stack.
        at_hand = {*self.outputs[carried:], *values}.difference(self.inputs)
        earlier = {state: output for state, output in zip(self.state, self.outputs, strict=False) if output in at_hand}
        if rows := list(dict.fromkeys(earlier.get(value, value) for value in values if value not in stacks)):
            body, _ = extract(self.step, [*self.outputs[:carried], *rows], self.inputs)
            body.sweep()
            again = loop._replace(body=body).add_to(self.graph, self.origin)
            finals = again.results[:carried]
            stacks.update(zip(rows, map(self._term, again.results[carried:]), strict=True))
        for state, start in zip(self.state, map(self._term, loop.state), strict=True):
            if state in earlier and state in values:
                first, later = start.reshape((1, *start.shape)), stacks[earlier[state]]
                whole = later.apply(CONCAT, first, axis=0) if loop.reverse else first.apply(CONCAT, later, axis=0)
                stacks[state] = whole.along(0, 1 if loop.reverse else 0, loop.count)
        return finals, stacks
