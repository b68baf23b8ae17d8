"""Chooses the convolutions whose groups are too small for a register tile, so that a vector takes whole groups."""

import math

from ...ir.builder import Term
from ...ir.graph import Node
from ...ir.primitives import CONV
from ...ir.primitives.windows import reach
from ...ir.sizes import symbols_in
from .panels import in_panels
from .winograd import stored_for_itself

MOST_CHANNELS = 16  # of a group. The kernel has code for each

# Plain loops do as well on a depthwise window with fewer taps, or whose neighbours in a row share fewer of its pixels.
FEWEST_TAPS, FEWEST_USES = 10, 3.5

LONGEST_STRIDE, LONGEST_REACH = 2, 33  # so that a block of pixels fits in a thread's workspace


def has_small_groups(conv: Node, lanes: int) -> bool:
    shape, attrs = conv.operands[1].shape, conv.attrs
    if symbols_in(shape) or conv.result.type.rank > 4 or attrs["groups"] == 1 or shape[0] < lanes:
        return False
    filters, channels, window = shape[0] // attrs["groups"], shape[1], shape[2:]
    if max(attrs["strides"]) > LONGEST_STRIDE or max(map(reach, window, attrs["dilations"])) > LONGEST_REACH:
        return False
    if filters == 1 and (math.prod(window) < FEWEST_TAPS or window[-1] < FEWEST_USES * attrs["strides"][-1]):
        return False
    return filters <= lanes and channels <= min(2 * filters, MOST_CHANNELS)


def conv_across_groups(conv: Node, x: Term, w: Term, lanes: int) -> Term:
    """A panel has the filters of as many groups as fit in one register."""
    width = lanes - lanes % (w.shape[0] // conv.attrs["groups"])
    attrs = dict(conv.attrs)
    if len(x.shape) == 3:  # a sequence is an image of one row
        x, w = (each.reshape((*each.shape[:2], 1, each.shape[2])) for each in (x, w))
        attrs |= {name: (1, *attrs[name]) for name in ("strides", "dilations")}
        attrs["padding"] = ((0, 0), *attrs["padding"])
    packed = in_panels(w, 0, width, depth=[2, 1, 3])
    result = stored_for_itself(x).apply(CONV, packed, **attrs, panel=width, across_groups=True)
    return result.reshape(conv.result.shape)
