"""Multi-head attention, and the Transformer. In a boolean mask, True hides; a mask of floats is added to the scores."""

import copy
import math
from typing import Any

from ...ir.types import BOOL, FLOATS
from ..cell import Cell
from ..control.calls import callee
from ..dtype import Type, bool_, float32
from ..initializer import XavierNormal, XavierUniform, initializer
from ..ops.arguments import need_rank, need_shape, one_of, positive, require
from ..ops.arithmetic import select
from ..ops.linalg import products
from ..ops.nn import activations
from ..ops.operator import Operator
from ..ops.random import distributions
from ..ops.shape import shapes, slices
from ..parameter import Parameter
from ..tensor import Tensor
from .basic import Dense, Dropout
from .containers import CellList
from .layer import Layer
from .normalization import LayerNorm


class MultiheadAttention(Layer):
    embed_dim: int
    num_heads: int
    dropout: float = 0.0
    has_bias: bool = True
    add_bias_kv: bool = False
    add_zero_attn: bool = False
    kdim: Any = None
    vdim: Any = None
    batch_first: bool = False
    dtype: Type = float32

    def __post_init__(self) -> None:
        def new(init: Any, *shape: int) -> Parameter:
            return Parameter(initializer(init, shape, self.dtype))

        width, heads = positive(self.embed_dim, "embed_dim"), positive(self.num_heads, "num_heads")
        require(not width % heads, f"an embed_dim that divides into {heads} heads, but got {width}")
        self.kdim, self.vdim, self.head_dim = self.kdim or width, self.vdim or width, width // heads
        if self.kdim == self.vdim == width:
            self.in_proj_weight = new(XavierUniform(), 3 * width, width)
            self.q_proj_weight = self.k_proj_weight = self.v_proj_weight = None
        else:
            separate = (new(XavierUniform(), width, size) for size in (width, self.kdim, self.vdim))
            self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = None, *separate
        self.in_proj_bias = new("zeros", 3 * width) if self.has_bias else None
        self.out_proj = Dense(width, width, has_bias=self.has_bias, dtype=self.dtype)
        self.bias_k, self.bias_v = (new(XavierNormal(), 1, 1, width) if self.add_bias_kv else None for _ in "kv")

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> tuple[Tensor, ...]:
        joint, separate = self.in_proj_weight, (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        heads, *weights = _attend.run(
            (query, key, value),
            separate if joint is None else joint,
            self.in_proj_bias,
            (None, self.bias_k, self.bias_v),
            key_padding_mask,
            attn_mask,
            heads=self.num_heads,
            batch_first=self.batch_first,
            adds_zeros=self.add_zero_attn,
            dropout=self.dropout if self.training else 0,
            weights="none" if not need_weights else "mean" if average_attn_weights else "each",
        )
        return _laid_like(query, self.out_proj(heads), self.batch_first), *weights


def _attention(
    inputs: Any,
    projections: Any,
    bias: Any,
    extras: Any,
    key_mask: Any,
    mask: Any,
    *,
    heads: Any,
    batch_first: Any,
    adds_zeros: Any,
    dropout: Any,
    weights: str,
) -> tuple[Tensor, ...]:
    """Returns the heads' results as [batch, position, feature], and then the weights if they are asked for."""
    query, key, value = inputs
    projections = slices.chunk(projections, 3) if isinstance(projections, Tensor) else projections
    need_rank(query, 2, 3)
    need_rank(key, query.ndim)
    need_shape(value, (*key.shape[:-1], projections[2].shape[1]), "a value")
    biases, projected = [None] * 3 if bias is None else slices.chunk(bias, 3), []
    for x, projection, each, extra in zip(inputs, projections, biases, extras, strict=True):
        x = products.dense(x[None] if x.ndim == 2 else x if batch_first else shapes.swapaxes(x, 0, 1), projection, each)
        if extra is not None:
            x = shapes.concat([x, shapes.broadcast_to(extra, (x.shape[0], 1, x.shape[2]))], 1)
        if adds_zeros and projected:
            x = slices.pad(x, (0, 0, 0, 1))
        projected.append(shapes.swapaxes(x.reshape(*x.shape[:2], heads, x.shape[2] // heads), 1, 2))
    q, k, v = projected
    scores = products.matmul(q * q.shape[3] ** -0.5, shapes.swapaxes(k, 2, 3))
    for each in _masks(scores, key_mask, mask, added=(extras[1] is not None) + bool(adds_zeros)):
        scores = select(each, -math.inf, scores) if each.dtype == bool_ else scores + each.astype(scores.dtype)
    shares = activations.softmax(scores)
    shares = distributions.dropout(shares, dropout) if dropout else shares
    result = shapes.swapaxes(products.matmul(shares, v), 1, 2).flatten(start_dim=2)
    if weights == "none":
        return (result,)
    shares = shares.mean(1) if weights == "mean" else shares
    return result, shares[0] if query.ndim == 2 else shares


_attend = Operator("MultiheadAttention", _attention)  # so that eagerly, too, its steps fuse


def _laid_like(query: Tensor, x: Tensor, batch_first: bool) -> Tensor:
    return x[0] if query.ndim == 2 else x if batch_first else shapes.swapaxes(x, 0, 1)


def _masks(scores: Tensor, padding: Tensor | None, pairs: Tensor | None, added: int) -> list[Tensor]:
    """Shaped for the scores. The keys that the layer has `added` are never hidden."""
    (batch, heads, queries, keys), masks = scores.shape, []
    if padding is not None:
        need_shape(padding := padding[None] if padding.ndim == 1 else padding, (batch, keys - added), "a key mask")
        masks.append(padding[:, None, None])
    if pairs is not None:
        leading = () if pairs.ndim == 2 else (batch * heads,)
        need_shape(pairs, (*leading, queries, keys - added), "an attn_mask")
        masks.append(pairs if pairs.ndim == 2 else pairs.reshape(batch, heads, *pairs.shape[1:]))
    require(all(each.ir_type.dtype in (BOOL, *FLOATS) for each in masks), "masks of bools or floats")
    return [slices.pad(mask, (0, added)) if added else mask for mask in masks]


class _Block(Layer):
    """Steps that each add to their input, with a LayerNorm before or after: attentions, then two Dense layers."""

    attentions = ("self_attn",)

    d_model: int
    nhead: int
    dim_feedforward: int = 2048
    dropout: Any = 0.1
    activation: Any = "relu"
    layer_norm_eps: float = 1e-5
    batch_first: bool = False
    norm_first: bool = False
    dtype: Type = float32

    def __post_init__(self, dropout: float, activation: Any) -> None:
        width, dtype = self.d_model, self.dtype
        for name in self.attentions:
            attention = MultiheadAttention(width, self.nhead, dropout, batch_first=self.batch_first, dtype=dtype)
            setattr(self, name, attention)
        self.dense1 = Dense(width, self.dim_feedforward, dtype=dtype)
        self.dense2 = Dense(self.dim_feedforward, width, dtype=dtype)
        for number in range(1, len(self.attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm((width,), epsilon=self.layer_norm_eps, dtype=dtype))
        named = {"relu": activations.relu, "gelu": activations.gelu}
        self.activation = activation if callable(activation) else named[one_of(activation, list(named), "activation")]
        for number in ("", *range(1, len(self.attentions) + 2)):
            setattr(self, f"dropout{number}", Dropout(p=dropout))

    def _run(self, x: Tensor, *attentions: tuple[Tensor | None, Any, Any]) -> Tensor:
        """Each attention has what it attends to, or None for its own input, and its two masks."""
        for number, (memory, mask, padding) in enumerate([*attentions, (None, None, None)]):
            norm, dropout = getattr(self, f"norm{number + 1}"), getattr(self, f"dropout{number + 1}")
            y = norm(x) if self.norm_first else x
            if number < len(attentions):
                seen = y if memory is None else memory
                y = getattr(self, self.attentions[number])(y, seen, seen, padding, False, mask)[0]
            else:
                y = self.dense2(self.dropout(callee(self.activation)(self.dense1(y))))
            x = x + dropout(y) if self.norm_first else norm(x + dropout(y))
        return x


class TransformerEncoderLayer(_Block):
    def construct(self, src: Tensor, src_mask: Any = None, src_key_padding_mask: Any = None) -> Tensor:
        return self._run(src, (None, src_mask, src_key_padding_mask))


class TransformerDecoderLayer(_Block):
    attentions = ("self_attn", "multihead_attn")

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
    ) -> Tensor:
        return self._run(tgt, (None, tgt_mask, tgt_key_padding_mask), (memory, memory_mask, memory_key_padding_mask))


class _Stack(Layer):
    """Copies of a layer, each with Parameters of its own. A call's further arguments go to each."""

    def _stack(self, layer: Cell, count: int, norm: Cell | None) -> None:
        self.layers, self.norm = CellList(copy.deepcopy(layer) for _ in range(count)), norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    encoder_layer: Cell
    num_layers: int
    norm: Any = None

    def __post_init__(self, encoder_layer: Cell, norm: Cell | None) -> None:
        self._stack(encoder_layer, self.num_layers, norm)

    def construct(self, src: Tensor, *masks: Any, **named_masks: Any) -> Tensor:
        return self._run(src, *masks, **named_masks)


class TransformerDecoder(_Stack):
    decoder_layer: Cell
    num_layers: int
    norm: Any = None

    def __post_init__(self, decoder_layer: Cell, norm: Cell | None) -> None:
        self._stack(decoder_layer, self.num_layers, norm)

    def construct(self, tgt: Tensor, memory: Tensor, *masks: Any, **named_masks: Any) -> Tensor:
        return self._run(tgt, memory, *masks, **named_masks)


class Transformer(Layer):
    d_model: int = 512
    nhead: int = 8
    num_encoder_layers: int = 6
    num_decoder_layers: int = 6
    dim_feedforward: int = 2048
    dropout: float = 0.1
    activation: Any = "relu"
    custom_encoder: Any = None
    custom_decoder: Any = None
    layer_norm_eps: float = 1e-5
    batch_first: bool = False
    norm_first: bool = False
    dtype: Type = float32

    def __post_init__(self, activation: Any, custom_encoder: Any, custom_decoder: Any) -> None:
        def stack(kind: type[_Stack], block: type[_Block], count: int) -> _Stack:
            options = {name: getattr(self, name) for name in block._settings} | {"activation": activation}
            norm = LayerNorm((self.d_model,), epsilon=self.layer_norm_eps, dtype=self.dtype)
            return kind(block(**options), count, norm)

        self.encoder = custom_encoder or stack(TransformerEncoder, TransformerEncoderLayer, self.num_encoder_layers)
        self.decoder = custom_decoder or stack(TransformerDecoder, TransformerDecoderLayer, self.num_decoder_layers)
        for each in self.get_parameters():
            if each.ndim > 1:
                each.set_data(initializer(XavierUniform(), each.shape, each.dtype))

    def construct(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask)
        return self.decoder(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
