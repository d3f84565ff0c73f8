"""Rules for torchvision's operators, which no fixed-shape runtime has."""

import torch

from mobilepack.capture.padded.arithmetic import ranked
from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import Padded, Positions, Rows, broadcast, least, lift, take
from mobilepack.capture.rewrites import regions

_CANDIDATES = 2048
_CANDIDATES_PER_RESULT = 5
_ROUNDS = 48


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
    count = source.count if source else torch.full((), total)

    best = ranked(scores, 0, size, largest=True)
    candidates = (torch.arange(size) < count).float()[None]
    boxes, score, place = take(boxes, 0, best), take(scores.data, 0, best), best.float()
    # Runtimes order equal scores as they like; torchvision takes the earlier box first.
    ahead = (score[:, None] > score[None]) | (
        (score[:, None] == score[None]) & (place[:, None] < place[None])
    )
    removes = (regions.overlaps(boxes, boxes, threshold) & ahead).float()
    certain = isinstance(size, int) and size <= _ROUNDS  # each round settles at least one more box
    kept = previous = candidates
    for _ in range(size if certain else _ROUNDS):
        previous, kept = kept, regions.survivors(candidates, kept, removes)

    rows = Rows(kept[0] > 0)
    if not certain:
        changed = (kept != previous)[0]
        exact = (changed.float().sum() < 0.5) & (count <= size)
        if wanted:  # no box depends on a worse one, so what is above the first change is final
            final = score > torch.where(changed, score, -torch.inf).amax(0)
            exact = exact | ((rows.mask & final).float().sum() >= wanted)
        call.shared.conditions.append(exact)
        call.shared.notes.append(f"NMS runs {_ROUNDS} rounds over the best {size} boxes.")
    return Padded(best, {0: rows}, Positions(source))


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
