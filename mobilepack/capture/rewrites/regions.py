"""torchvision's box operators in stock operators. All of this can be scripted, traced and exported."""

import torch
from torch import Tensor


def overlaps(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """Whether each box of `first` (rows) and of `second` (columns) have an IoU above the threshold."""
    a = [side.unsqueeze(-1) for side in first.unbind(-1)]
    b = [side.unsqueeze(-2) for side in second.unbind(-1)]
    width = torch.relu(torch.minimum(a[2], b[2]) - torch.maximum(a[0], b[0]))
    height = torch.relu(torch.minimum(a[3], b[3]) - torch.maximum(a[1], b[1]))
    shared = width * height
    both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return shared / (both - shared).clamp(min=1e-30) > threshold


def suppressions(boxes: Tensor, threshold: float) -> Tensor:
    """For boxes in order of score: 1 where the row's box, if kept, removes the column's."""
    rank = torch.ones_like(boxes[:, 0]).cumsum(0)  # not a constant, which converters would square and store
    return (overlaps(boxes, boxes, threshold) & (rank[:, None] < rank[None])).to(boxes.dtype)


def survivors(candidates: Tensor, kept: Tensor, removes: Tensor) -> Tensor:
    """One round of NMS on rows of 0 and 1. Repeated from `candidates` until nothing changes, it is exact."""
    return torch.relu(candidates - kept @ removes)


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """For TorchScript, which has loops. Blocks keep both the loop and the matrices small."""
    waiting = torch.sort(scores, dim=0, descending=True, stable=True)[1]
    chosen = [waiting[:0]]
    while waiting.numel() > 0:
        block, waiting = waiting[:256], waiting[256:]
        removes = suppressions(boxes[block], threshold)
        candidates = torch.ones_like(removes[:1])
        previous, kept = candidates, survivors(candidates, candidates, removes)
        while not torch.equal(previous, kept):
            previous, kept = kept, survivors(candidates, kept, removes)
        block = block[kept[0] > 0]
        chosen.append(block)
        waiting = waiting[~overlaps(boxes[block], boxes[waiting], threshold).any(0)]
    return torch.cat(chosen)


def roi_align(
    features: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    boxes = rois[:, 1:] * scale - (0.5 if aligned else 0.0)
    images = rois[:, 0].clamp(0, features.shape[0] - 1)
    rows, columns = features.shape[2], features.shape[3]
    if samples > 0:
        ones = torch.ones_like(images)
        first = images.long() * (rows * columns)
        return sample(
            as_table(features), first, ones * rows, ones * columns, boxes, height, width, samples, aligned
        )
    down = _adaptive_weights(boxes[:, 1], boxes[:, 3], height, rows, aligned)
    across = _adaptive_weights(boxes[:, 0], boxes[:, 2], width, columns, aligned)
    # One product serves all regions: each has zero weights for the images that are not its own.
    batch, channels = features.shape[0], features.shape[1]
    own = (images[:, None] == torch.arange(batch)).to(features.dtype)
    down = (down[:, :, None] * own[:, None, :, None]).reshape(-1, batch * rows)
    strips = down @ features.permute(0, 2, 1, 3).reshape(batch * rows, channels * columns)
    pooled = strips.reshape(-1, height * channels, columns) @ across.transpose(1, 2)
    return pooled.reshape(-1, height, channels, width).transpose(1, 2).contiguous()


def as_table(features: Tensor) -> Tensor:
    """One row for each pixel of each image."""
    return features.permute(0, 2, 3, 1).reshape(-1, features.shape[1])


def sample(
    table: Tensor,
    first: Tensor,
    rows: Tensor,
    columns: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    samples: int,
    aligned: bool,
) -> Tensor:
    """roi_align from a table of pixels, in which each box's map starts at `first` and has a size of its own."""
    down = _taps(boxes[:, 1], boxes[:, 3], height, samples, rows[:, None], aligned)
    across = _taps(boxes[:, 0], boxes[:, 2], width, samples, columns[:, None], aligned)
    pooled = table.new_zeros(1)
    for y, y_weight in down:
        starts = (first[:, None] + y * columns.long()[:, None])[:, :, None]
        for x, x_weight in across:
            weight = (y_weight[:, :, None] * x_weight[:, None]).reshape(-1, 1)
            pooled = pooled + table.index_select(0, (starts + x[:, None]).reshape(-1)) * weight
    return pooled.reshape(-1, height, width, table.shape[1]).permute(0, 3, 1, 2).contiguous()


def _taps(
    start: Tensor, end: Tensor, bins: int, samples: int, size: Tensor, aligned: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels that each bin reads and their weights."""
    step = _bin_size(start, end, bins, aligned)[:, None]
    edges = start[:, None] + torch.arange(bins).to(start.dtype) * step
    taps: list[tuple[Tensor, Tensor]] = []
    for index in range(samples):
        at = edges + step * ((index + 0.5) / samples)
        inside = ((at >= -1) & (at <= size)).to(at.dtype) / samples
        # Written so that NaN, which the padding of a list of boxes may hold, gives pixel 0.
        at = torch.minimum(torch.where(at > 0, at, torch.zeros_like(at)), size - 1)
        low = at.floor()
        taps.append((low.long(), (1 - (at - low)) * inside))
        taps.append((torch.minimum(low + 1, size - 1).long(), (at - low) * inside))
    return taps


def _adaptive_weights(start: Tensor, end: Tensor, bins: int, size: int, aligned: bool) -> Tensor:
    """Boxes x bins x pixels, where a bin takes as many samples as it is pixels long."""
    step = _bin_size(start, end, bins, aligned)[:, None, None]
    edges = start[:, None, None] + torch.arange(bins).to(start.dtype)[:, None] * step
    count = step.ceil()
    gap = step / count.clamp(min=1)
    # Samples are over half a pixel apart, so this many from the first that may be inside cover the image.
    skipped = torch.relu((-1 - edges) / gap.clamp(min=0.5) - 1).floor() * (count > 1).to(start.dtype)
    index = skipped + torch.arange(2 * size + 6).to(start.dtype)
    at = edges + (index + 0.5) * gap
    used = ((index < count) & (at >= -1) & (at <= size)).to(at.dtype) / count.clamp(min=1)
    return (bilinear_weights(at, size) * used[:, :, :, None]).sum(2)


def bilinear_weights(at: Tensor, size: int) -> Tensor:
    """With one more axis: how much each pixel counts at these positions."""
    return torch.relu(1 - (at.clamp(0, size - 1).unsqueeze(-1) - torch.arange(size).to(at.dtype)).abs())


def _bin_size(start: Tensor, end: Tensor, bins: int, aligned: bool) -> Tensor:
    return (end - start if aligned else (end - start).clamp(min=1)) / bins
