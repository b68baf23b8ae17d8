"""MindSpore's spellings on NumPy arrays. Nothing here uses cellc: all that shares memory does so by NumPy's rules.

Where cellc differs from NumPy on purpose, a comment says so.
"""

import operator
from collections import Counter
from types import SimpleNamespace

import numpy as np

LARGEST = 1 << 14  # of a value, so that sums of them are exact in float32, in any order
MOST_TESTS = 500  # of branches and loops, in one call


seen = Counter()  # what the present call has done


class Unsuitable(Exception):
    """The script would round, or would never end."""


def plain(value):
    return value.array if isinstance(value, Array) else value


def computed(values):
    """A result has its own memory, in row-major order. NumPy would keep the order of the operands."""
    array = np.array(values, order="C")
    if array.size and abs(array).max() > LARGEST:
        raise Unsuitable("a value is too large")
    return Array(array)


def _whole(value):
    """A value without the imaginary step that measures its derivative."""
    return np.round(np.real(plain(value)))


def _arithmetic(function):
    return lambda a, b: computed(function(a.array, plain(b)))


def _comparison(function):
    return lambda a, b: computed(function(_whole(a), _whole(b)))


def _in_place(function):
    def method(x, other):
        result = computed(function(x.array, plain(other)))
        if result.shape != x.shape:
            raise ValueError("the result has another shape")
        x[...] = result
        return x

    return method


def _subscript(index):
    """A tensor without axes counts as a number. With the ellipsis, one element is a view as well."""
    items = [plain(item) for item in (index if isinstance(index, tuple) else [index])]
    items = [
        int(item) if isinstance(item, np.ndarray) and not item.ndim and item.dtype != bool else item for item in items
    ]
    if any(isinstance(item, np.ndarray) and item.dtype == bool and not item.size for item in items):
        raise Unsuitable("NumPy does not check the shape of an empty mask")
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


class Array:
    """It has no `__iadd__`, as `x += v` only rebinds the name. `is_weight` says that it lies in a Parameter."""

    def __init__(self, array, is_weight=False):
        self.array, self.is_weight = array, is_weight

    def _view(self, array):
        return Array(array, self.is_weight)

    @property
    def shape(self):
        return self.array.shape

    def __array__(self, dtype=None, copy=None):
        return self.array.copy()

    def __bool__(self):
        seen["tests"] += 1
        if seen["tests"] > MOST_TESTS:
            raise Unsuitable("a loop does not end")
        return bool(self.array.item())

    def __float__(self):
        return float(_whole(self).item())

    def __int__(self):
        return int(_whole(self).item())

    def __index__(self):
        seen["run-time sizes"] += 1  # it may be the bound of a slice
        return operator.index(self.array)

    def __len__(self):
        return len(self.array)

    # Views

    def __getitem__(self, index):
        index = _subscript(index)
        if any(isinstance(item, list | np.ndarray) for item in index):
            return computed(self.array[index])
        return self._view(self.array[index])

    def __iter__(self):
        return (self[place] for place in range(len(self)))

    def reshape(self, shape):
        array = self.array.reshape(shape)
        return self._view(array) if not array.size or np.may_share_memory(array, self.array) else computed(array)

    @property
    def T(self):
        return self._view(self.array.T)

    def transpose(self, axes):
        return self._view(self.array.transpose(axes))

    def swapaxes(self, first, second):
        return self._view(self.array.swapaxes(first, second))

    def squeeze(self, axis):
        return self._view(self.array.squeeze(axis))

    def expand_dims(self, axis):
        return self._view(np.expand_dims(self.array, axis))

    def split(self, size, axis):
        return tuple(map(self._view, np.split(self.array, range(size, self.shape[axis], size), axis)))

    def narrow(self, axis, start, length):
        if start + length > self.shape[axis]:
            raise ValueError("the part is too long")
        return self[(slice(None),) * axis + (slice(start, start + length),)]

    def diagonal(self, offset, first, second):
        """Unlike NumPy's, it can be written to."""
        return self._view_as_writable(self.array.diagonal(offset, first, second))

    def broadcast_to(self, shape):
        """Unlike NumPy's, it can be written to if it repeats nothing."""
        array = np.broadcast_to(self.array, shape)
        seen["writable broadcasts"] += array.size == self.array.size  # which a run-time size does not show
        return self._view_as_writable(array) if array.size == self.array.size else self._view(array)

    def _view_as_writable(self, array):
        array.flags.writeable = self.array.flags.writeable
        return self._view(array)

    # New values

    __add__ = __radd__ = _arithmetic(np.add)
    __mul__ = __rmul__ = _arithmetic(np.multiply)
    __sub__, __mod__, __matmul__ = map(_arithmetic, (np.subtract, np.remainder, np.matmul))
    __gt__, __lt__ = map(_comparison, (np.greater, np.less))

    def __neg__(self):
        return computed(-self.array)

    def sum(self, axis=None):
        return computed(self.array.sum(axis))

    def cumsum(self, axis):
        return computed(self.array.cumsum(axis))

    def flip(self, axes):
        """Unlike NumPy's, it is a copy."""
        return computed(np.flip(self.array, axes))

    # Writes

    def __setitem__(self, index, value):
        """The value is read in full first. Left to itself, NumPy misses some overlaps of vectors."""
        self.array[_subscript(index)] = np.array(plain(value), order="C")

    add_, sub_, mul_ = map(_in_place, (np.add, np.subtract, np.multiply))
    copy_ = fill_ = _in_place(lambda x, value: np.broadcast_to(value, x.shape))

    def zero_(self):
        return self.fill_(0)

    def masked_fill_(self, mask, value):
        return self.copy_(np.where(mask.array, value, self.array))

    def index_copy_(self, axis, positions, values):
        return _scatter(self, axis, positions, values, adds=False)

    def index_add_(self, axis, positions, values):
        return _scatter(self, axis, positions, values, adds=True)


class Parameter(Array):
    def __init__(self, array):
        super().__init__(array, is_weight=True)

    def value(self):
        return computed(self.array)


def _scatter(x, axis, positions, values, adds):
    """Of two values for one position, the later wins."""
    result = x.array.copy()
    if values.shape != np.take(result, positions.array, axis).shape:
        raise ValueError("the values have another shape")
    for number, position in enumerate(positions.array):
        target = np.moveaxis(result, axis, 0)[position, ...]
        target[...] = np.take(values.array, number, axis) + (target if adds else 0)
    return x.copy_(result)


def returned(x):
    """A Parameter, or a view of one, is returned as a copy."""
    return computed(x.array) if x.is_weight else x


def _new_value(x):
    """What an operator that assigns returns: a view of x, but a copy if that is a Parameter."""
    return computed(x.array) if isinstance(x, Parameter) else x


def _assignment(method):
    def assign(x, value):
        if value.shape != x.shape:
            raise ValueError("the value has another shape")
        return _new_value(method(x, value))

    return assign


def _scatter_rows(adds):
    def scatter(x, rows, values):
        if (rows.array < 0).any():  # these operators do not count from the end
            raise IndexError("a row is negative")
        return _new_value(_scatter(x, 0, rows, values, adds))

    return scatter


def copy(x):
    return computed(x.array)


ops = SimpleNamespace(
    assign=_assignment(Array.copy_),
    assign_add=_assignment(Array.add_),
    assign_sub=_assignment(Array.sub_),
    scatter_update=_scatter_rows(adds=False),
    scatter_add=_scatter_rows(adds=True),
    where=lambda mask, a, b: computed(np.where(mask.array, a.array, b.array)),
    concat=lambda parts, axis: computed(np.concatenate([each.array for each in parts], axis)),
)
