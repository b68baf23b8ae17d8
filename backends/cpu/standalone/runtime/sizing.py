"""Works out a plan for the sizes of a call, as `runners.Varying` and `table.Table` do in Python."""

from ...runtime.pool import THREADS
from ...runtime.table import EVEN_ENOUGH, MOST_SHARES
from ..records import BAD_SIZE, OK, Condition, Entry, Formula, Measure, Symbol
from .basics import AS_IT_IS, Context, say
from .language import get, item, native, product_overflows, put, sum_overflows, text

_VALUE, _NEXT_VALUE = text("%s is %lld"), text(" and %s is %lld")
_TOO_LARGE, _STOP = text("This call's sizes would overflow 64 bits: "), text(".")
_MEASURED = text("one depends on its data")


@native
def evaluate(formulas: int, plan: int) -> int:
    """Returns 0 if a number overflows."""
    for formula in range(formulas + 8, formulas + 8 + 8 * get(formulas), Formula.BYTES):
        operation = get(formula + Formula.OPERATION)
        a, b = get(plan + get(formula + Formula.LEFT_AT)), get(plan + get(formula + Formula.RIGHT_AT))
        if operation == Formula.ADD:
            if sum_overflows(a, b):
                return 0
            result = a + b
        elif operation == Formula.MULTIPLY:
            if product_overflows(a, b):
                return 0
            result = a * b
        elif operation == Formula.DIVIDE:
            if b < 0 and (product_overflows(a, -1) or product_overflows(b, -1)):
                return 0
            result = a // b if b > 0 else -a // -b if b < 0 else 0
        elif operation == Formula.MINIMUM:
            result = a if a < b else b
        else:
            result = a if a > b else b
        put(plan + get(formula + Formula.RESULT_AT), result)
    return 1


@native
def say_values(context: int, symbols: int, plan: int) -> None:
    for number in range(get(symbols)):
        symbol = item(symbols, number)
        value = get(plan + get(symbol + Symbol.VALUE_AT))
        say(context, _NEXT_VALUE() if number else _VALUE(), get(symbol + Symbol.NAME), value, 0)


@native
def is_broken(condition: int, plan: int) -> int:
    """One that has a size which is still to be measured is not."""
    relation, gap = get(condition + Condition.RELATION), get(plan + get(condition + Condition.GAP_AT))
    if gap >= 0 if relation == Condition.AT_MOST else (gap == 0) == (relation == Condition.EQUAL):
        return 0
    symbols = get(condition + Condition.SYMBOLS)
    for number in range(get(symbols)):
        if get(plan + get(item(symbols, number) + Symbol.IS_KNOWN_AT)) == 0:
            return 0
    return 1


@native
def share_out(shared: int, plan: int, threads: int) -> None:
    for number in range(get(shared)):
        step = item(shared, number)
        tasks, most, shares = get(plan + get(step + 8)), get(plan + get(step + 16)), get(plan + get(step + 24))
        if shares < EVEN_ENOUGH * threads:
            shares += -shares % threads
        shares = tasks if tasks < shares else shares
        shares = most if most < shares else shares
        put(plan + get(step), MOST_SHARES if shares > MOST_SHARES else shares)


@native
def make_plan(context: int, entry: int, plan: int) -> int:
    """For the values that its symbols have now."""
    put(plan + get(entry + Entry.IS_PLANNED_AT), 0)
    if not evaluate(get(entry + Entry.FORMULAS), plan):
        say(context, _TOO_LARGE(), 0, 0, 0)
        say_values(context, get(entry + Entry.GIVEN), plan)
        say(context, _STOP() if get(get(entry + Entry.GIVEN)) else _MEASURED(), 0, 0, 0)
        return BAD_SIZE
    conditions = get(entry + Entry.CONDITIONS)
    for number in range(get(conditions)):
        condition = item(conditions, number)
        if is_broken(condition, plan):
            say(context, AS_IT_IS(), get(condition + Condition.BEFORE), 0, 0)
            say_values(context, get(condition + Condition.SYMBOLS), plan)
            say(context, AS_IT_IS(), get(condition + Condition.AFTER), 0, 0)
            return BAD_SIZE
    share_out(get(entry + Entry.SHARED), plan, get(get(context + Context.POOL) + THREADS))
    put(plan + get(entry + Entry.IS_PLANNED_AT), 1)
    return OK


@native
def set_symbol(symbol: int, plan: int, value: int, is_known: int) -> None:
    put(plan + get(symbol + Symbol.VALUE_AT), value)
    put(plan + get(symbol + Symbol.IS_KNOWN_AT), is_known)


@native
def set_measured(measures: int, plan: int, step: int, arena: int) -> None:
    """Takes the size that this step has found. Those of later steps are forgotten, as a loop has come round."""
    for number in range(get(measures)):
        measure = item(measures, number)
        set_symbol(get(measure + Measure.SYMBOL), plan, 0, 0)
        if get(measure + Measure.STEP) == step:
            value = get(arena + get(plan + get(measure + Measure.OFFSET_AT)))
            put(plan + get(measure + Measure.FOUND_AT), value if value > 0 else 0)
        elif get(measure + Measure.STEP) > step:
            put(plan + get(measure + Measure.FOUND_AT), -1)
    for number in range(get(measures)):
        measure = item(measures, number)
        found = get(plan + get(measure + Measure.FOUND_AT))
        if found >= 0:
            set_symbol(get(measure + Measure.SYMBOL), plan, found, 1)


@native
def plan_call(context: int, entry: int, plan: int, inputs: int) -> int:
    """The last call's plan serves if the sizes are the same."""
    given, measures = get(entry + Entry.GIVEN), get(entry + Entry.MEASURES)
    is_planned = 0 if get(measures) else get(plan + get(entry + Entry.IS_PLANNED_AT))
    for number in range(get(given)):
        symbol, value = item(given, number), get(inputs + 8 * number)
        if value != get(plan + get(symbol + Symbol.VALUE_AT)):
            is_planned = 0
        set_symbol(symbol, plan, value, 1)
    if is_planned:
        return OK
    set_measured(measures, plan, -1, 0)
    return make_plan(context, entry, plan)
