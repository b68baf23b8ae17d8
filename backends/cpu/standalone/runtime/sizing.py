"""Works out a plan for the sizes of a call, as `runners.Varying` and `table.Table` do in Python."""

from ...runtime.pool import THREADS
from ...runtime.table import EVEN_ENOUGH, MOST_SHARES
from ..records import BAD_SIZE, OK, ConditionRecord, EntryRecord, FormulaRecord, MeasureRecord, SymbolRecord
from .basics import AS_IT_IS, Context, say
from .language import get, item, native, product_overflows, put, sum_overflows, text

_VALUE, _NEXT_VALUE = text("%s is %lld"), text(" and %s is %lld")
_TOO_LARGE, _STOP = text("This call's sizes would overflow 64 bits: "), text(".")
_MEASURED = text("one depends on its data")


@native
def evaluate(formulas: int, plan: int) -> int:
    """Returns 0 if a number overflows."""
    for formula in range(formulas + 8, formulas + 8 + 8 * get(formulas), FormulaRecord.BYTES):
        operation = get(formula + FormulaRecord.OPERATION)
        a, b = get(plan + get(formula + FormulaRecord.LEFT_AT)), get(plan + get(formula + FormulaRecord.RIGHT_AT))
        if operation == FormulaRecord.ADD:
            if sum_overflows(a, b):
                return 0
            result = a + b
        elif operation == FormulaRecord.MULTIPLY:
            if product_overflows(a, b):
                return 0
            result = a * b
        elif operation == FormulaRecord.DIVIDE:
            if b < 0 and (product_overflows(a, -1) or product_overflows(b, -1)):
                return 0
            result = a // b if b > 0 else -a // -b if b < 0 else 0
        elif operation == FormulaRecord.MINIMUM:
            result = a if a < b else b
        else:
            result = a if a > b else b
        put(plan + get(formula + FormulaRecord.RESULT_AT), result)
    return 1


@native
def say_values(context: int, symbols: int, plan: int) -> None:
    for number in range(get(symbols)):
        symbol = item(symbols, number)
        value = get(plan + get(symbol + SymbolRecord.VALUE_AT))
        say(context, _NEXT_VALUE() if number else _VALUE(), get(symbol + SymbolRecord.NAME), value, 0)


@native
def is_broken(condition: int, plan: int) -> int:
    """One that has a size which is still to be measured is not."""
    relation, gap = get(condition + ConditionRecord.RELATION), get(plan + get(condition + ConditionRecord.GAP_AT))
    if gap >= 0 if relation == ConditionRecord.AT_MOST else (gap == 0) == (relation == ConditionRecord.EQUAL):
        return 0
    symbols = get(condition + ConditionRecord.SYMBOLS)
    for number in range(get(symbols)):
        if get(plan + get(item(symbols, number) + SymbolRecord.IS_KNOWN_AT)) == 0:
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
    put(plan + get(entry + EntryRecord.IS_PLANNED_AT), 0)
    if not evaluate(get(entry + EntryRecord.FORMULAS), plan):
        say(context, _TOO_LARGE(), 0, 0, 0)
        say_values(context, get(entry + EntryRecord.GIVEN), plan)
        say(context, _STOP() if get(get(entry + EntryRecord.GIVEN)) else _MEASURED(), 0, 0, 0)
        return BAD_SIZE
    conditions = get(entry + EntryRecord.CONDITIONS)
    for number in range(get(conditions)):
        condition = item(conditions, number)
        if is_broken(condition, plan):
            say(context, AS_IT_IS(), get(condition + ConditionRecord.BEFORE), 0, 0)
            say_values(context, get(condition + ConditionRecord.SYMBOLS), plan)
            say(context, AS_IT_IS(), get(condition + ConditionRecord.AFTER), 0, 0)
            return BAD_SIZE
    share_out(get(entry + EntryRecord.SHARED), plan, get(get(context + Context.POOL) + THREADS))
    put(plan + get(entry + EntryRecord.IS_PLANNED_AT), 1)
    return OK


@native
def set_symbol(symbol: int, plan: int, value: int, is_known: int) -> None:
    put(plan + get(symbol + SymbolRecord.VALUE_AT), value)
    put(plan + get(symbol + SymbolRecord.IS_KNOWN_AT), is_known)


@native
def set_measured(measures: int, plan: int, step: int, arena: int) -> None:
    """Takes the size that this step has found. Those of later steps are forgotten, as a loop has come round."""
    for number in range(get(measures)):
        measure = item(measures, number)
        set_symbol(get(measure + MeasureRecord.SYMBOL), plan, 0, 0)
        if get(measure + MeasureRecord.STEP) == step:
            value = get(arena + get(plan + get(measure + MeasureRecord.OFFSET_AT)))
            put(plan + get(measure + MeasureRecord.FOUND_AT), value if value > 0 else 0)
        elif get(measure + MeasureRecord.STEP) > step:
            put(plan + get(measure + MeasureRecord.FOUND_AT), -1)
    for number in range(get(measures)):
        measure = item(measures, number)
        found = get(plan + get(measure + MeasureRecord.FOUND_AT))
        if found >= 0:
            set_symbol(get(measure + MeasureRecord.SYMBOL), plan, found, 1)


@native
def plan_call(context: int, entry: int, plan: int, inputs: int) -> int:
    """The last call's plan serves if the sizes are the same."""
    given, measures = get(entry + EntryRecord.GIVEN), get(entry + EntryRecord.MEASURES)
    is_planned = 0 if get(measures) else get(plan + get(entry + EntryRecord.IS_PLANNED_AT))
    for number in range(get(given)):
        symbol, value = item(given, number), get(inputs + 8 * number)
        if value != get(plan + get(symbol + SymbolRecord.VALUE_AT)):
            is_planned = 0
        set_symbol(symbol, plan, value, 1)
    if is_planned:
        return OK
    set_measured(measures, plan, -1, 0)
    return make_plan(context, entry, plan)
