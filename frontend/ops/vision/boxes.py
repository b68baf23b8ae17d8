"""Bounding boxes: rows of (left, top, right, bottom). Except in suppression, both edges count as pixels."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.types import FLOATS, I32, NUMBERS
from ...control.staging import repeat
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_ints, need_shape, one_of, require
from ..arithmetic import clamp, exp, log, maximum, minimum
from ..calling import Matching
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_all, reduce_any
from ..shape.creation import positions
from ..shape.shapes import concat

BOXES = Random(5, 4, low=1, high=1.5)
UNROLLED = 4


def _corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    need_shape(boxes, (None, 4), "boxes")
    return boxes[:, :2], boxes[:, 2:]


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = _corners(boxes)
    return (low + high) * 0.5, high - low + 1


def _four(numbers: Any, like: Tensor) -> Tensor:
    require(len(numbers) == 4, f"4 means and 4 stds, but got {numbers}")
    return constant(numbers, like.dtype.numpy)


@operator("BoundingBoxEncode bounding_box_encode", Sample(BOXES, BOXES), dtypes=FLOATS, wide=True)
def bounding_box_encode(
    anchor_box: Tensor, groundtruth_box: Matching, *, means: Any = (0.0,) * 4, stds: Any = (1.0,) * 4
) -> Tensor:
    (centre, size), (true_centre, true_size) = _centres_and_sizes(anchor_box), _centres_and_sizes(groundtruth_box)
    deltas = concat([(true_centre - centre) / size, log(true_size / size)], axis=1)
    return (deltas - _four(means, deltas)) / _four(stds, deltas)


@operator("BoundingBoxDecode bounding_box_decode", Sample(BOXES, BOXES, max_shape=(9, 4)), dtypes=FLOATS, wide=True)
def bounding_box_decode(
    anchor_box: Tensor,
    deltas: Matching,
    *,
    max_shape: Any,
    means: Any = (0.0,) * 4,
    stds: Any = (1.0,) * 4,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    (centre, size), limit = _centres_and_sizes(anchor_box), abs(math.log(wh_ratio_clip))
    shift, growth = _corners(deltas * _four(stds, deltas) + _four(means, deltas))
    centre, reach = centre + size * shift, size * exp(clamp(growth, -limit, limit)) * 0.5 - 0.5
    height, width = as_ints(max_shape, "max_shape")
    return clamp(concat([centre - reach, centre + reach], axis=1), 0, _four([width, height] * 2, deltas))


@operator("CheckValid check_valid", Sample(Random(9, 4, low=-1), Random(3, low=2)), dtypes=NUMBERS, wide=True)
def check_valid(bboxes: Tensor, img_metas: Matching) -> Tensor:
    """Which boxes lie inside an image of (height, width, scale)."""
    need_shape(img_metas, (3,), "img_metas")
    low, high = _corners(bboxes)
    return reduce_all((low >= 0) & (high + 1 <= img_metas[1::-1] * img_metas[2]), 1)


def _overlaps(rows: Tensor, columns: Tensor, edge: int, of_union: bool = True) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high[:, 0] - low[:, 0] + edge) * (high[:, 1] - low[:, 1] + edge)

    (low, high), (other_low, other_high) = _corners(rows), _corners(columns)
    width, height = (
        maximum(minimum(high[:, n, None], other_high[:, n]) - maximum(low[:, n, None], other_low[:, n]) + edge, 0)
        for n in (0, 1)
    )
    shared, whole = width * height, area(low, high)[:, None]
    return shared / (whole + area(other_low, other_high) - shared if of_union else whole)


@operator("IOU iou", Sample(BOXES, BOXES), dtypes=FLOATS, wide=True)
def iou(anchor_boxes: Tensor, gt_boxes: Matching, *, mode: str = "iou") -> Tensor:
    """A row for each true box. "iof" divides by its area, instead of the union's."""
    return _overlaps(gt_boxes, anchor_boxes, 1, one_of(mode, ("iou", "iof"), "mode") == "iou")


def _survivors(clashes: Tensor) -> Tensor:
    """Greedy suppression, best first. A box's fate depends on earlier ones alone, so each round settles one or more."""
    count = clashes.shape[0]
    beaten_by = clashes & (positions(count, 1, 2) < positions(count, 0, 2))

    def settle(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return ~reduce_any(beaten_by & state[0], 1), state[0]

    state = settle((positions(count, 0, 1) >= 0,) * 2)
    for _ in range(min(count, UNROLLED) - 2):  # most inputs need these, and so few boxes then need no loop
        state = settle(state)
    return state[0] if count <= UNROLLED else repeat(lambda state: reduce_any(state[0] != state[1]), settle, state)[0]


@operator("NMSWithMask", Sample(Random(UNROLLED, 5)), dtypes=FLOATS, wide=True)
def nms_with_mask(bboxes: Tensor, *, iou_threshold: float = 0.5) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes by falling score, which is their fifth number; their numbers in that order; and which of them stay."""
    need_shape(bboxes, (None, 5), "boxes")
    ranked = apply(prims.GATHER, bboxes, apply(prims.ARGSORT, -bboxes[:, 4], axis=0), axis=0)
    stays = _survivors(_overlaps(ranked[:, :4], ranked[:, :4], 0) > iou_threshold)
    return ranked, as_dtype(positions(bboxes.shape[0], 0, 1), I32), stays
