"""Branches and loops on tensors: for converted statements, and as functions for cellc's own operators."""

from collections.abc import Callable, Iterator
from typing import Any

from ..origins import is_ours, user_origin
from .branches import branch
from .joining import UNSET
from .jumps import RESULT
from .loops import loop
from .speculation import Statement, Turn, Variables, is_traced, truth

__all__ = ["Statement", "Turn", "branch", "choose", "is_traced", "loop", "repeat", "truth"]


def _drive(turns: Iterator[Turn], state: Variables, first: Callable[[], Any], second: Callable[[Turn], Any]) -> Any:
    for turn in turns:
        state.update(turn.variables or {})
        with turn:
            if turn.first:
                state[RESULT] = first()
            if turn.second:
                second(turn)
    return state[RESULT]


def choose(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if test else no()`."""
    if not is_traced(test):
        return yes() if test else no()
    state = {RESULT: UNSET}
    site = user_origin(), getattr(yes, "__code__", None)
    turns = branch(test, Statement(site if _is_users(yes) else object(), state.copy, [RESULT]))
    return _drive(turns, state, yes, lambda _: state.update({RESULT: no()}))


def _is_users(function: Any) -> bool:
    return not is_ours(getattr(function, "__globals__", {}))


def repeat(test: Callable[[Any], Any], step: Callable[[Any], Any], value: Any) -> Any:
    """`while test(value): value = step(value)`."""
    state = {RESULT: value}
    turns = loop(Statement(object(), state.copy, [RESULT]))
    return _drive(turns, state, lambda: step(state[RESULT]), lambda turn: setattr(turn, "test", test(state[RESULT])))
