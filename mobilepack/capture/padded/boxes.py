"""Rules for torchvision's operators, which no fixed-shape runtime has."""

from typing import Any

import torch
from torch import Tensor

from mobilepack.capture.padded.arithmetic import ranked
from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import Padded, Positions, Rows, broadcast, least, lift, take
from mobilepack.capture.rewrites import detection, regions

aten = torch.ops.aten

_CANDIDATES = 2048
_CANDIDATES_PER_RESULT = 5
_ROUNDS = 48
_MATRIX_ENTRIES = 1 << 25


@rule("nms")
def nms(call: Call) -> Padded:
    """Greedy NMS as a fixed number of matrix rounds over the best candidates, which proves its own result.

    It is exact if every candidate took part and the last round changed nothing, or if enough results are final.
    """
    boxes, scores, threshold = call.arguments.values()
    pair = [lift(boxes), Padded(lift(scores).data[:, None], lift(scores).rows)]
    source = broadcast(pair).get(0)
    boxes, scores = pair[0].data, Padded(pair[1].data[:, 0], pair[1].rows)
    total, wanted = boxes.shape[0], _most_wanted(call.node)
    size = least(total, max(_CANDIDATES, _CANDIDATES_PER_RESULT * (wanted or 0)))
    classes = source and _class_blocks(call, source)
    if source and classes:
        # Every box can take part, since each class needs only a small matrix of its own.
        score, best = scores.data, torch.arange(total)
        by_class = [tensor.reshape(classes, -1) for tensor in (score, best, source.ones)]
        kept, changed = _suppress(threshold, boxes.reshape(classes, -1, 4), *by_class)
        complete = torch.ones((), dtype=torch.bool)
    else:
        count = source.count if source else torch.full((), total)
        best = ranked(scores, 0, size, largest=True)
        score, candidates = take(scores.data, 0, best), (torch.arange(size) < count).float()
        kept, changed = _suppress(threshold, take(boxes, 0, best), score, best, candidates)
        complete = count <= size

    rows = Rows(kept)
    if changed is not None:
        exact = (changed.float().sum() < 0.5) & complete
        if wanted:  # no box depends on a worse one, so what is above the first change is final
            final = score > torch.where(changed, score, -torch.inf).amax(0)
            exact = exact | ((kept & final).float().sum() >= wanted)
        call.shared.conditions.append(exact)
        call.shared.notes.append(f"NMS runs {_ROUNDS} rounds over up to {rows.bound} boxes.")
    if source and classes:
        size = min(total, wanted or total)
        best, rows = ranked(Padded(score, {0: rows}), 0, size, largest=True), Rows.first(rows.count, size)
    return Padded(best, {0: rows}, Positions(source))


def _suppress(
    threshold: float, boxes: Tensor, scores: Tensor, places: Tensor, candidates: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Flat masks of the boxes kept, and of those that the last round changed (None if it was sure to be enough)."""
    own, other, places = scores.unsqueeze(-1), scores.unsqueeze(-2), places.float()
    # Runtimes order equal scores as they like; torchvision takes the earlier box first.
    ahead = (own > other) | ((own == other) & (places.unsqueeze(-1) < places.unsqueeze(-2)))
    removes = (regions.overlaps(boxes, boxes, threshold) & ahead).float()
    size = scores.shape[-1]
    certain = isinstance(size, int) and size <= _ROUNDS  # each round settles at least one more box
    kept = previous = candidates = candidates.unsqueeze(-2)
    for _ in range(size if certain else _ROUNDS):
        previous, kept = kept, regions.survivors(candidates, kept, removes)
    return kept.reshape(-1) > 0, None if certain else (kept != previous).reshape(-1)


def _class_blocks(call: Call, source: Rows) -> int | None:
    """The number of classes, if many boxes come as one block of equal size for each, as from a loop over classes."""
    parts: Any = next((key for key, rows in call.shared.selections.items() if rows is source), None)
    if not isinstance(parts, tuple) or not isinstance(source.bound, int) or source.bound <= _CANDIDATES:
        return None
    if len({part.bound if isinstance(part, Rows) else int(part) for part in parts}) > 1:
        return None
    labels: Any = detection.classes_of(call.node)
    if getattr(labels, "target", None) != aten.cat.default or source.bound**2 > len(parts) * _MATRIX_ENTRIES:
        return None
    fills = [
        block.args[1]
        for block in labels.args[0]
        if block.target in (aten.full_like.default, aten.full.default)
    ]
    return len(parts) if len({fill for fill in fills if isinstance(fill, int)}) == len(parts) else None


def _most_wanted(node: torch.fx.Node) -> int | None:
    """The k of `keep[:k]`, if that is all that the model does with the result."""
    ends = []
    for user in node.users:
        end = user.args[3] if user.target == torch.ops.aten.slice.Tensor and len(user.args) > 3 else None
        if not isinstance(end, int) or not 0 < end < 2**31:
            return None
        ends.append(end)
    return max(ends, default=None)


@rule("roi_align")
def roi_align(call: Call) -> Padded:
    features, rois, *options = call.arguments.values()
    rois = lift(rois)
    return Padded(regions.roi_align(lift(features).packed(0).data, rois.filled([0], 0), *options), rois.rows)
