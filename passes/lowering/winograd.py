"""Chooses the 3x3 convolutions, and the gradients for their weights, that go by Winograd's transforms."""

import math

import numpy as np

from ...ir.builder import Term
from ...ir.graph import INPUT, Node
from ...ir.primitive import Kind
from ...ir.primitives import COPY, PAD, WINOGRAD, WINOGRAD_GRADIENT
from ...ir.sizes import divides, size_hint, symbols_in
from ...ir.types import F32, Shape
from ..simplify.constant_folding import constant
from .panels import LINE, PanelWidth, in_panels

CHANNELS = 24  # with fewer, or less than two registers, the transforms cost what they save

# The patches that pay for fetching the larger weights, for transforming them on each call, and for a gradient's sums.
STEADY_PATCHES, CHANGING_PATCHES, GRADIENT_PATCHES = 32, 128, 64

ENOUGH_TASKS, TASK_SIDE = 16, 64  # of a gradient, and about how many channels and filters one has
_WINOGRAD_TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def suits_winograd(conv: Node, is_steady: bool, panel_width: PanelWidth) -> bool:
    fewest = STEADY_PATCHES if is_steady else CHANGING_PATCHES
    return _pays(conv, conv.operands[1].shape, conv.result.shape, fewest, panel_width)


def _pays(conv: Node, weights: Shape, result: Shape, fewest_patches: int, panel_width: PanelWidth) -> bool:
    (filters, channels, *window), attrs = weights, conv.attrs
    if conv.result.dtype != F32 or window != [3, 3] or {*attrs["strides"], *attrs["dilations"], attrs["groups"]} != {1}:
        return False
    batch = size_hint(result[0], 1)  # if it varies: a small one would lose more than a large one gains
    height, width = map(size_hint, result[2:])
    patches = -(-height // 2) * -(-width // 2)
    saves = 16 * patches <= 0.65 * 9 * height * width and batch * patches >= fewest_patches
    fewest_channels = min(CHANNELS, max(LINE, 2 * panel_width(F32, 1)))
    return saves and not symbols_in(weights) and min(filters, channels) >= fewest_channels


def winograd_conv(node: Node, x: Term, w: Term, width: int, is_steady: bool) -> Term:
    """The weights are packed first, so that their transform reads and writes whole vectors."""
    (filters, channels), panels = w.shape[:2], -(-w.shape[0] // width)
    packed = in_panels(w.pad_along(0, (0, -filters % width)), 0, width, [2, 3, 1])
    taps = packed.reshape((panels, width, channels, 9)).transpose([0, 3, 2, 1])
    matrix = w.constant(np.kron(_WINOGRAD_TAPS, _WINOGRAD_TAPS))
    if is_steady:  # NumPy does it at each load. Small products wake no threads, whose number would change the last bits
        transformed = (matrix @ taps.move_axes(2, 1)).move_axes(1, 2).apply(COPY)
    else:
        transformed = (matrix @ taps.reshape((panels, 9, channels * width))).apply(COPY)
    transformed = transformed.reshape((panels, 16, channels, width)).transpose([0, 3, 2, 1])
    weights = (each.along(0, 0, filters) for each in (packed, transformed.reshape((panels * width, channels, 16))))
    return stored_for_itself(x).apply(WINOGRAD, *weights, padding=node.attrs["padding"], panel=width)


def winograd_gradient(conv: Node, x: Term, g: Term, panel_width: PanelWidth) -> Term | None:
    """From the input and the result's gradient, each with its batch first. None if the direct sum is better."""
    (batch, filters, *space), channels = g.shape, x.shape[1]
    weights = (filters, channels, *conv.result.shape[2:])
    if symbols_in((x.shape, g.shape)) or not _pays(conv, weights, g.shape, GRADIENT_PATCHES, panel_width):
        return None
    blocks = -(-channels // TASK_SIDE) * -(-filters // TASK_SIDE)
    parts = equal_parts(batch, min(-(-ENOUGH_TASKS // blocks), batch * math.prod(space) // (4 * GRADIENT_PATCHES)))
    width = panel_width(F32, filters)
    if filters % width or channels % (LINE // 2) or blocks * parts == 1:  # it has no ragged blocks
        return None
    pad, padding = x.value.node, conv.attrs["padding"]
    if pad.prim is PAD and not any(map(any, pad.attrs["padding"][:2])) and constant(pad.operands[1]) == 0:
        x, padding = x.of(pad.operands[0]), pad.attrs["padding"][2:]
    terms = stored_for_itself(x).apply(
        WINOGRAD_GRADIENT, stored_for_itself(g), padding=padding, parts=parts, panel=width
    )
    return terms.reduce([0]) if parts > 1 else terms.reshape(weights)


def equal_parts(batch: int, most: int) -> int:
    return next((count for count in range(most, 1, -1) if divides(count, batch)), 1)


def stored_for_itself(x: Term) -> Term:
    """The same, stored where its channels can go innermost."""
    is_given = x.value.node.prim is INPUT or x.value.node.prim.kind is Kind.VIEW or x.value in x.graph.outputs
    return x.apply(COPY) if is_given else x
