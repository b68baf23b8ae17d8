"""Lays out a convolution's gradient for its weights.

Its sum is deep, since it runs over the images and their pixels, and its rows are few: the channels at each tap. So the
batch is cut into parts, for threads to share. Each part is a group of the convolution, and their results are added.
"""

import math

from ...ir.builder import Term
from ...ir.graph import Node
from ...ir.primitives import CONV, TRANSPOSE
from ...ir.primitives.movement import with_item
from ...ir.sizes import size_hint, symbols_in
from .panels import LINE, NARROWEST, PanelWidth, in_panels, packed_filters, stored_as
from .winograd import equal_parts, winograd_gradient

ENOUGH_ROWS = 1024  # of all panels of all parts
SHALLOWEST = 1024  # steps of a part's sum
SHORT_ROW = 8  # of an image: too few steps for a tile's innermost loop, which then runs over the images
LARGE = 1 << 13  # elements of a gradient


def is_weight_gradient(conv: Node) -> bool:
    """Whether batch and channels have changed places in both operands."""
    swap = (1, 0, *range(2, conv.result.type.rank))
    is_swapped = all(each.node.prim is TRANSPOSE and each.node.attrs["axes"] == swap for each in conv.operands)
    return is_swapped and not any(map(any, conv.attrs["padding"])) and not symbols_in(conv.result.shape)


def packed_weight_gradient(conv: Node, x: Term, g: Term, panel_width: PanelWidth) -> Term:
    groups, (channels, all_filters, *window) = conv.attrs["groups"], conv.result.shape
    if all_filters // groups < NARROWEST:
        return _by_plain_loops(conv, x, g)
    width = panel_width(g.dtype, all_filters // groups)
    if (joined := equal_parts(groups, width * groups // all_filters)) > 1:
        return _by_joined_groups(conv, x, g, joined, width)
    images, results = (x.of(each.node.operands[0]) for each in conv.operands)
    gradient = winograd_gradient(conv, images, results, panel_width)
    gradient = gradient.move_axes(1, 0) if gradient else _by_tiles(conv, x, g, groups, width)
    if groups > 1 or all_filters % width or channels * all_filters * math.prod(window) < LARGE:
        return gradient
    # Its reader wants the filters outermost. Panels are written, and then turned, in their order in memory.
    return in_panels(gradient, 1, width, [0, *range(2, len(gradient.shape))])


def _by_joined_groups(conv: Node, x: Term, g: Term, joined: int, width: int) -> Term:
    """That many small groups fill a register as one. What this pairs across two of them is dropped, NaN included."""
    (channels, all_filters, *window), batch, space = conv.result.shape, g.shape[1], x.shape[2:]
    groups = conv.attrs["groups"] // joined
    x = x.reshape((channels, groups, joined, batch, *space)).move_axes(2, 0)
    sums = _by_tiles(conv, x.reshape((joined * channels, groups * batch, *space)), g, groups, width)
    filters = all_filters // (groups * joined)
    pairs = sums.reshape((joined, channels, groups, joined, filters, *window)).move_axes(0, 2)
    pairs = pairs.reshape((channels, groups, joined * joined, filters, *window))
    steps = with_item([1] * len(pairs.shape), 2, joined + 1)
    return pairs.slice([0] * len(steps), with_item(pairs.shape, 2, joined), steps).reshape(conv.result.shape)


def _by_tiles(conv: Node, x: Term, g: Term, groups: int, width: int) -> Term:
    channels, (all_filters, batch), window = x.shape[0], g.shape[:2], conv.result.shape[2:]
    rows = -(-all_filters // width) * channels * math.prod(window)
    parts = equal_parts(batch, min(ENOUGH_ROWS // rows, size_hint(math.prod(g.shape[1:])) // SHALLOWEST))
    g, pixels = _in_parts(g, groups, parts), range(3, len(x.shape) + 1)
    by_images = size_hint(g.shape[-1]) >= min(SHORT_ROW, size_hint(g.shape[1]))
    if channels > LINE or groups > 1 or not by_images:  # or else the forward pass's input lies just so
        grouped = x.reshape((channels, groups * parts, g.shape[1], *x.shape[2:]))
        x = in_panels(grouped, 0, min(channels, LINE), [2, *pixels] if by_images else [*pixels, 2]).reshape(x.shape)
    g = packed_filters(g, groups * parts, width, channels_first=by_images)
    sums = x.apply(CONV, g, **conv.attrs | {"groups": groups * parts, "panel": width})
    if parts == 1:
        return sums
    sums = sums.reshape((channels, groups, parts, all_filters // groups, *window))
    return sums.reduce([2]).reshape((channels, all_filters, *window))


def _by_plain_loops(conv: Node, x: Term, g: Term) -> Term:
    """As for a depthwise convolution. Loops follow their stores, so one image meets all taps in turn."""
    groups, (channels, all_filters, *window) = conv.attrs["groups"], conv.result.shape
    if (parts := equal_parts(g.shape[1], size_hint(g.shape[1]))) == 1:
        return x.apply(CONV, g, **conv.attrs)
    sums = x.apply(CONV, _in_parts(g, groups, parts), **conv.attrs | {"groups": groups * parts})
    sums = sums.reshape((channels, groups, parts, all_filters // groups, *window))
    return stored_as(sums, [2, *range(4, len(sums.shape)), 0, 1, 3]).reduce([2]).reshape(conv.result.shape)


def _in_parts(g: Term, groups: int, parts: int) -> Term:
    """From [groups * filters, batch, ...] to [groups * parts * filters, batch / parts, ...]."""
    if parts == 1:
        return g
    (all_filters, batch), space = g.shape[:2], g.shape[2:]
    apart = g.reshape((groups, all_filters // groups, parts, batch // parts, *space)).move_axes(2, 1)
    return apart.reshape((parts * all_filters, batch // parts, *space))
