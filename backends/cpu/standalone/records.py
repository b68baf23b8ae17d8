"""The records that `description` writes into an object file, and that its `runtime` reads. Each field is 8 bytes.

A list is its length, and then its items. An entry's *plan* is a block of words of which each context has a copy: the
table of steps, and all else that depends on sizes or on the call. A field that ends in _AT is an offset in the plan.
"""

# What the functions of the interface return, with the header's comment for each.
OK, BAD_ARGUMENT, BAD_SIZE, BAD_VALUE, TOO_SMALL, NO_RESOURCES, UNSUPPORTED_CPU, BUSY = range(8)
STATUSES = {
    "OK": "",
    "BAD_ARGUMENT": "a null, misaligned or overlapping pointer, or a number out of range",
    "BAD_SIZE": "sizes that the model was not compiled for",
    "BAD_VALUE": "the model has refused its data, such as an index out of range",
    "TOO_SMALL": "a result does not fit its buffer; the shapes have been set",
    "NO_RESOURCES": "the system has refused memory or a thread",
    "UNSUPPORTED_CPU": "this CPU lacks instructions that the model uses",
    "BUSY": "another call is using the context; this sets no message",
}
MOST_THREADS = 1024


class ModelRecord:
    """Lists of the records of features, arrays, entries and faults, and the most that a kernel needs of a workspace."""

    FEATURES, ARRAYS, ENTRIES, FAULTS, WORKSPACE_BYTES = range(0, 40, 8)


class FeatureRecord:
    """A bit that the CPU reports. On x86 the system must also have turned on the registers that are `SAVED`."""

    NAME, LEAF, SUBLEAF, REGISTER, BIT, SAVED = range(0, 48, 8)


class ArrayRecord:
    """One that outlives a call. Its `CONTENT` is 0 for zeros. A stream without content follows a context's seed."""

    KIND, CONTENT, BYTES, BRANCH = range(0, 32, 8)
    CONSTANT, STATE, STREAM = range(3)


class EntryRecord:
    """
    FORMULAS      a list of words, of which each four are a `FormulaRecord`
    GIVEN         the `SymbolRecord`s that start the struct of inputs
    PERSISTENT    the number of each `ArrayRecord` that the table reads; their pointers are due at PERSISTENT_AT
    SHARED        for each step that threads share, where its shares, its tasks, and the most and best shares lie
    ORIGINS       for each step, the texts before and after the message of a fault
    LOGGED        the `LoggedRecord` arrays
    """

    PLAN, PLAN_BYTES, FORMULAS, GIVEN, MEASURES, CONDITIONS, TENSORS, PERSISTENT = range(0, 64, 8)
    SHARED, ORIGINS, LOGGED, TAIL_AT, TAIL_BYTES, PASSED_AT, PERSISTENT_AT, IS_PLANNED_AT = range(64, 128, 8)


class FormulaRecord:
    OPERATION, RESULT_AT, LEFT_AT, RIGHT_AT, BYTES = range(0, 40, 8)
    ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM = range(5)


class SymbolRecord:
    """A size that is still to be measured is not known, and counts as 0."""

    NAME, VALUE_AT, IS_KNOWN_AT = range(0, 24, 8)


class MeasureRecord:
    """`FOUND_AT` has the value that it has found in this call, or -1."""

    STEP, SYMBOL, OFFSET_AT, FOUND_AT = range(0, 32, 8)


class ConditionRecord:
    """Its message has the values of its `SYMBOLS` between two texts."""

    RELATION, GAP_AT, SYMBOLS, BEFORE, AFTER = range(0, 40, 8)
    AT_MOST, EQUAL, UNEQUAL = range(3)


class TensorRecord:
    """An input or a result. `FIELD` is its offset in the caller's struct, and `SHAPE` lists offsets in the plan.

    `OWNED_AT` has the size of a result's memory if this call has allocated that, and otherwise 0.
    """

    KIND, NAME, FIELD, ALIGNMENT, BYTES_AT, SHAPE, OWNED_AT = range(0, 56, 8)
    READ, WRITTEN, RESULT, MEASURED = range(4)  # the last is a result whose size depends on data


class ResultRecord:
    """In the caller's struct."""

    DATA, CAPACITY, SHAPE = range(0, 24, 8)


class LoggedRecord:
    """An array that a call may have to restore. `ROOM_AT` has how many more bytes are worth logging as windows."""

    BYTES_AT, ROOM_AT = range(0, 16, 8)


class SaveRecord:
    """The numbers of such a step. `ITEMSIZE` is 0 if it saves a whole array. `AXES` has sizes and strides."""

    LOGGED, ITEMSIZE, REPEATS, RANK, AXES = range(0, 40, 8)


class FaultRecord:
    """What a check means by an `INDEX` that is none."""

    INDEX, MESSAGE = range(0, 16, 8)
