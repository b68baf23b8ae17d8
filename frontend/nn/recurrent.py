"""Recurrent layers, and their single steps."""

from typing import Any, ClassVar

from ...ir.errors import ArgumentTypeError
from ...ir.types import FLOATS, Shape
from ..dtype import Type, float32
from ..initializer import Uniform, initializer
from ..ops.arguments import need_shape, one_of, positive, require
from ..ops.nn.recurrent import State, Weights, lstm, one_step, through_layers
from ..ops.shape import creation, shapes
from ..origins import blaming
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor, converted
from .layer import Layer


class _Recurrent(Layer):
    kind: ClassVar[str] = ""  # of a step that has gates
    gates, parts, nonlinearity = 1, 1, "tanh"  # `parts` counts the tensors of a State

    input_size: int
    hidden_size: int
    has_bias: bool = True
    dtype: Type = float32

    def _check_sizes(self) -> None:
        positive(self.input_size, "input_size")
        positive(self.hidden_size, "hidden_size")
        self.nonlinearity = one_of(self.nonlinearity, ("tanh", "relu"), "nonlinearity")

    def _kind(self) -> str:
        return self.kind or self.nonlinearity

    def _new(self, name: str, *columns: int) -> Parameter:
        return Parameter(self._drawn((self.gates * self.hidden_size, *columns)), name)

    def _drawn(self, shape: Shape) -> Tensor:
        return initializer(Uniform(self.hidden_size**-0.5), shape, self.dtype)

    def _state(self, hx: Any, *lead: int) -> State:
        state = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        if len(state) != self.parts or not all(isinstance(each, Tensor) for each in state):
            raise ArgumentTypeError("needs a pair of Tensors as hx." if self.parts == 2 else "needs a Tensor as hx.")
        for each in state:
            need_shape(each, (*lead, self.hidden_size), "hx")
        return state


class _Step(_Recurrent):
    def __post_init__(self) -> None:
        self._check_sizes()
        self.weight_ih = self._new("weight_ih", self.input_size)
        self.weight_hh = self._new("weight_hh", self.hidden_size)
        self.bias_ih, self.bias_hh = (self._new(name) if self.has_bias else None for name in ("bias_ih", "bias_hh"))

    def reset_parameters(self) -> None:
        for each in self.get_parameters():
            each.set_data(self._drawn(each.shape))

    def construct(self, x: Tensor, hx: Any) -> Any:
        with blaming(type(self).__name__):
            need_shape(x, (None, self.input_size), "an input")
            state = self._state(hx, x.shape[0])
            state = one_step(x, state, (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh), kind=self._kind())
        return state if self.parts == 2 else state[0]


class RNNCell(_Step):
    input_size: int
    hidden_size: int
    has_bias: bool = True
    nonlinearity: str = "tanh"
    dtype: Type = float32


class GRUCell(_Step):
    kind, gates = "gru", 3


class LSTMCell(_Step):
    """Given one of the options of MindSpore 1.x, it is that release's: a whole layer, called with (x, h, c, w)."""

    kind, gates, parts = "lstm", 4, 2

    def __init__(self, input_size: int, hidden_size: int, has_bias: bool = True, *args: Any, **options: Any) -> None:
        self.is_whole_layer = not options.keys().isdisjoint(["batch_first", "dropout", "bidirectional"])
        if not self.is_whole_layer:
            super().__init__(input_size, hidden_size, has_bias, *args, **options)
            return
        Layer.__init__(self)
        self.batch_first = options.pop("batch_first", False)
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": 1}
        self.options = sizes | {"has_bias": has_bias, "bidirectional": False} | options

    def construct(self, x: Tensor, hx: Any, *c_and_w: Tensor) -> Any:
        if not self.is_whole_layer:
            return super().construct(x, hx, *c_and_w)
        y, *rest = lstm(shapes.swapaxes(x, 0, 1) if self.batch_first else x, hx, *c_and_w, **self.options)
        return shapes.swapaxes(y, 0, 1) if self.batch_first else y, *rest


class _Sequence(_Recurrent):
    input_size: int
    hidden_size: int
    num_layers: int = 1
    has_bias: bool = True
    batch_first: bool = False
    dropout: float = 0.0
    bidirectional: bool = False
    dtype: Type = float32

    def __post_init__(self) -> None:
        self._check_sizes()
        require(0 <= self.dropout <= 1, f"a dropout from 0 to 1, but got {self.dropout}")
        ways = ("", "_reverse")[: 1 + bool(self.bidirectional)]
        widths = [self.input_size] + [self.hidden_size * len(ways)] * (positive(self.num_layers, "num_layers") - 1)
        passes = {f"l{number}{way}": width for number, width in enumerate(widths) for way in ways}
        self.w_ih_list = ParameterTuple(self._new(f"weight_ih_{name}", width) for name, width in passes.items())
        self.w_hh_list = ParameterTuple(self._new(f"weight_hh_{name}", self.hidden_size) for name in passes)
        self.b_ih_list = ParameterTuple(self._new(f"bias_ih_{name}") for name in passes if self.has_bias)
        self.b_hh_list = ParameterTuple(self._new(f"bias_hh_{name}") for name in passes if self.has_bias)
        for each in (*self.w_ih_list, *self.w_hh_list, *self.b_ih_list, *self.b_hh_list):
            setattr(self, each.name, each)

    def construct(self, x: Tensor, hx: Any = None, seq_length: Tensor | None = None) -> tuple[Tensor, Any]:
        passes, ways = len(self.w_ih_list), 1 + bool(self.bidirectional)
        with blaming(type(self).__name__):
            need_shape(x, (None, None, self.input_size), "an input")
            require(x.ir_type.dtype in FLOATS, f"an input of floats, but got {x.ir_type}")
            x = shapes.swapaxes(x, 0, 1) if self.batch_first else x
            blank = (creation.zeros((passes, x.shape[1], self.hidden_size), x.dtype),) * self.parts
            starts = self._state(blank if hx is None else hx, passes, x.shape[1])
            if seq_length is not None:
                need_shape(seq_length, x.shape[1:2], "a seq_length")
        lists = self.w_ih_list, self.w_hh_list, self.b_ih_list, self.b_hh_list
        weights = [
            Weights._make(converted(each[n], x.ir_type.dtype) if each else None for each in lists)
            for n in range(passes)
        ]
        x, final = through_layers(
            self._kind(), x, starts, weights, ways, self.dropout if self.training else 0, seq_length
        )
        return shapes.swapaxes(x, 0, 1) if self.batch_first else x, final if self.parts == 2 else final[0]


class RNN(_Sequence):
    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(*args, **kwargs)


class GRU(_Sequence):
    kind, gates = "gru", 3


class LSTM(_Sequence):
    kind, gates, parts = "lstm", 4, 2
