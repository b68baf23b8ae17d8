"""The operators of object detectors."""

import math
from typing import Any

from .....ir import primitives as prims
from .....ir.types import I64
from ....control.staging import repeat
from ....ops.arguments import need_rank, need_shape
from ....ops.arithmetic import equal, maximum, minimum, select
from ....ops.index.gathers import take_along
from ....ops.index.selecting import true_positions
from ....ops.reduce.reductions import reduce, reduce_any
from ....ops.reduce.sorting import order
from ....ops.shape.creation import ones, positions
from ....ops.shape.shapes import concat, expand_dims, reshape, stack
from ....ops.shape.slices import unstack
from ....ops.vision import warping
from ....tensor import Tensor, apply, as_dtype, constant
from ..table import choice, entry
from .windows import Geometry


@entry("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each turn of a loop keeps the best box that is left, of each image and class, and drops those that overlap it."""
    need_rank(scores, 3)
    (batch, classes, count), places = scores.shape, positions(scores.shape[2], 2, 3)
    need_shape(boxes, (batch, count, 4), "boxes")
    a, b, c, d = (expand_dims(boxes[..., n], 1) for n in range(4))
    if choice("center_point_box", center_point_box, (0, 1)):
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    corners = minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)
    areas = (corners[2] - corners[0]) * (corners[3] - corners[1])
    limit, threshold = (0 if each is None else reshape(each, ()) for each in (most, iou_threshold))

    def keep_best(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        turn, is_left, turns = state
        ranked = select(is_left, scores, -math.inf)
        best = reduce(
            "minimum", select(is_left & equal(ranked, reduce("maximum", ranked, 2, True)), places, count), 2, True
        )
        at = minimum(best, count - 1) + positions(batch, 0, 3) * count
        own = [apply(prims.GATHER, reshape(each, (batch * count,)), at, axis=0) for each in (*corners, areas)]
        height, width = (maximum(minimum(own[n + 2], corners[n + 2]) - maximum(own[n], corners[n]), 0) for n in (0, 1))
        overlaps = height * width / (own[4] + areas - height * width) > threshold
        return turn + 1, is_left & ~overlaps & (places != best), select(equal(places, best), turn, turns)

    is_left = equal(scores, scores) if score_threshold is None else scores > reshape(score_threshold, ())
    turns = apply(prims.BROADCAST, constant(count, I64), shape=scores.shape)  # in which each box was kept
    turns = repeat(lambda now: (now[0] < limit) & reduce_any(now[1]), keep_best, (constant(0, I64), is_left, turns))[2]
    ranked = order(turns, 2)
    kept = true_positions(take_along(turns, ranked, 2) < count)
    chosen = apply(prims.GATHER, reshape(ranked, (ranked.size,)), kept, axis=0)
    return stack([kept // count // classes, kept // count % classes, chosen], axis=1)


@entry("RoiAlign", wide=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Any = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    choice("mode", mode, ["avg"])
    grid = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    is_shifted = choice("coordinate_transformation_mode", grid, {"half_pixel": 1, "output_half_pixel": 0})
    # With roi_end_mode=1, cellc's operator adds 1 to a region's end, and lets it be smaller than a pixel.
    corners = rois * spatial_scale
    if is_shifted:
        corners = corners - constant([0.5, 0.5, 1.5, 1.5], x.dtype.numpy)
    regions = concat([as_dtype(expand_dims(batch_indices, 1), x.dtype.numpy), corners], axis=1)
    bins = {"pooled_height": output_height, "pooled_width": output_width}
    return warping.roi_align(x, regions, **bins, spatial_scale=1.0, sample_num=sampling_ratio, roi_end_mode=is_shifted)


@entry("DeformConv", wide=True)
def deformable_convolution(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Any = None,
    mask: Any = None,
    *,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    need_rank(x, 4)
    padding, window, strides, dilations = Geometry.of(
        x, kernel_shape or w.shape[2:], strides, dilations, pads, "NOTSET"
    )
    batch, _, *space = offset.shape
    down, across = unstack(reshape(offset, (batch, offset_group * math.prod(window), 2, *space)), axis=2)
    offsets = concat([across, down, ones(down.shape, x.dtype) if mask is None else mask], axis=1)
    widths = [width for pair in padding for width in pair]
    return warping.deformable_conv2d(x, w, offsets, window, strides, widths, bias, dilations, group, offset_group)
