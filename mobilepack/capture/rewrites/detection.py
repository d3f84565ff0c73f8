"""torchvision's detection helpers without their Python branches and loops on the number of boxes."""

from typing import Any

import torch
from torch import Tensor

from mobilepack.capture.rewrites import regions
from mobilepack.source import torchscript

_ONE_PASS_BOXES = 1000  # up to here, torchvision itself moves classes apart; past it, it loops over them


def replacements() -> list[tuple[Any, Any, str]]:
    from torchvision.models.detection import _utils, roi_heads
    from torchvision.ops import boxes, poolers

    note = "Detection post-processing is rewritten to hold for any number of boxes."
    return [
        (boxes.batched_nms, _batched_nms, note),
        (poolers._multiscale_roi_align, _multiscale_roi_align, note),
        (roi_heads.paste_masks_in_image, _paste_masks, note),
        (_utils.BoxCoder.decode, _decode, note),
    ]


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    """Boxes of different classes are moved apart, so that one NMS serves all."""
    if torch._C._is_tracing():
        return torchscript.script(_nms_by_class)(boxes, scores, idxs, iou_threshold)
    classes = idxs.to(boxes.dtype)
    top, bottom = _largest(boxes.amax(1)), -_largest(-boxes.amin(1))
    # On a square grid they move far less than on torchvision's diagonal, and lose less to rounding.
    side = (_largest(classes) + 1).sqrt().ceil()
    row = ((classes + 0.5) / side).floor()
    column = classes - row * side
    grid = torch.stack([column, row, column, row], 1) * (top - bottom + 1)
    few = torch.ones_like(scores).sum() <= _ONE_PASS_BOXES
    moved = boxes + torch.where(few, classes[:, None] * (top + 1), grid)
    return torch.ops.torchvision.nms(moved, scores, iou_threshold)


def classes_of(nms: Any) -> Any:
    """For an NMS node that `_batched_nms` made, the node of its classes; otherwise None."""
    node = nms.args[0]
    for name, argument in (("add", 1), ("where", 1), ("mul", 0), ("unsqueeze", 0), ("to _to_copy", 0)):
        if getattr(getattr(node, "target", None), "_opname", None) not in name.split():
            return None
        node = node.args[argument]
    return node


def _nms_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    kept = [classes[:0].long()]
    waiting = torch.arange(scores.shape[0])
    while waiting.numel() > 0:
        same = classes[waiting] == classes[waiting[0]]
        group, waiting = waiting[same], waiting[~same]
        kept.append(group[torch.ops.torchvision.nms(boxes[group], scores[group], threshold)])
    chosen = torch.cat(kept).sort()[0]
    return chosen[torch.sort(scores[chosen], dim=0, descending=True, stable=True)[1]]


def _largest(values: Tensor) -> Tensor:
    """At least 0, also of no values."""
    return torch.cat([values, values.new_zeros(1)]).amax(0)


def _multiscale_roi_align(
    x_filtered: list[Tensor],
    boxes: list[Tensor],
    output_size: Any,
    sampling_ratio: int,
    scales: Any,
    mapper: Any,
) -> Any:
    """All levels in one table, so that boxes need not be sorted by level and put back."""
    if len(x_filtered) == 1 or sampling_ratio <= 0:
        return NotImplemented
    levels = mapper(boxes).clamp(0, len(x_filtered) - 1)
    images = torch.cat([torch.full_like(group[:, 0], index) for index, group in enumerate(boxes)])
    tables = [regions.as_table(level) for level in x_filtered]

    def by_level(values: list[Any]) -> Tensor:
        known = [value if isinstance(value, Tensor) else torch.full((), value) for value in values]
        return torch.stack(known).index_select(0, levels)

    rows, columns = (by_level([level.shape[axis] for level in x_filtered]) for axis in (2, 3))
    first = by_level([sum(table.shape[0] for table in tables[:index]) for index in range(len(tables))])
    scaled = torch.cat(boxes) * by_level([float(scale) for scale in scales])[:, None]
    return regions.sample(
        torch.cat(tables),
        first + images.long() * rows * columns,
        rows.to(scaled.dtype),
        columns.to(scaled.dtype),
        scaled,
        output_size[0],
        output_size[1],
        sampling_ratio,
        False,
    )


def _paste_masks(masks: Tensor, boxes: Tensor, img_shape: Any, padding: int = 1) -> Tensor:
    """Resizing a mask into its box is a product with one matrix on each side."""
    side = masks.shape[-1] + 2 * padding
    growth = side / masks.shape[-1]

    def weights(low: Tensor, high: Tensor, size: int) -> Tensor:
        centre, half = (high + low) * 0.5, (high - low) * 0.5 * growth
        first, last = _whole(centre - half)[:, None], _whole(centre + half)[:, None]
        pixels = torch.arange(size).to(low.dtype)
        at = (pixels - first + 0.5) * (side / (last - first + 1).clamp(min=1)) - 0.5
        inside = ((pixels >= first) & (pixels <= last)).to(low.dtype)
        # The mask's border of zeros adds nothing, so its columns are left out.
        return regions.bilinear_weights(at, side)[:, :, padding : side - padding] * inside[:, :, None]

    down, across = (
        weights(boxes[:, 1], boxes[:, 3], img_shape[0]),
        weights(boxes[:, 0], boxes[:, 2], img_shape[1]),
    )
    return torch.bmm(torch.bmm(down, masks[:, 0]), across.transpose(1, 2))[:, None]


def _whole(values: Tensor) -> Tensor:
    """Rounded towards zero, which runtimes' casts do not agree on."""
    return torch.where(values < 0, values.ceil(), values.floor())


def _decode(self: Any, rel_codes: Tensor, boxes: list[Tensor]) -> Tensor:
    joined = torch.cat(boxes)
    codes = rel_codes.flatten(1)
    if not torch._C._is_tracing():
        torch._check(codes.shape[0] == joined.shape[0])
    decoded: Tensor = self.decode_single(codes, joined)
    return decoded.reshape(-1, codes.shape[1] // 4, 4)
