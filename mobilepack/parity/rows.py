"""Outputs that are lists of rows, such as detections or a top k, where another order is not a defect."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mobilepack.core.signature import Array, Tensors
from mobilepack.parity.error import Scale, ordinary

MAX_ROWS = 3000
_NARROW = 8  # wider outputs, such as masks, follow the order that the narrow ones give
_LOSSY = 0.01  # a tolerance above this belongs to a quantized model, whose detections may come and go
COARSE = 0.5
"""From this tolerance on, any detection may come or go, and only their share over all cases is limited."""
_SAME_BOX = 0.15  # of the picture's side


@dataclass(frozen=True)
class Aligned:
    expected: Tensors
    actual: Tensors
    note: str
    lone: int = 0
    """The rows, of either side, that have no partner."""


def align(expected: Tensors, actual: Tensors, scales: Mapping[str, Scale], tolerance: float) -> list[Aligned]:
    """For each group of outputs that is a list of rows, both sides with their rows paired up.

    Detections are paired as sets. Other rows may change places only with rows whose score ties with theirs.
    """
    groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    axes = {name: _row_axis(expected[name], actual[name]) for name in expected}
    for name, axis in axes.items():
        if axis is not None:
            groups[expected[name].shape[axis], actual[name].shape[axis]].append(name)
    found = []
    for (wanted, got), names in groups.items():
        pairs = None
        if 0 < min(wanted, got) <= max(wanted, got) <= MAX_ROWS:
            ours = {name: expected[name].reshape(wanted, -1) for name in names}
            theirs = {name: actual[name].reshape(got, -1) for name in names}
            narrow = [name for name in names if 0 < ours[name].shape[1] <= _NARROW]
            pairs = _pair({n: ours[n] for n in narrow}, {n: theirs[n] for n in narrow}, scales, tolerance)
        elif min(wanted, got) == 0 < max(wanted, got) and tolerance >= COARSE:
            pairs = np.arange(0), np.arange(0), "only one side detects anything"
        if pairs is None:
            continue
        left, right, note = pairs
        found.append(
            Aligned(
                {name: expected[name].take(left, axes[name]) for name in names},
                {name: actual[name].take(right, axes[name]) for name in names},
                f"{', '.join(names)}: {note}",
                wanted + got - 2 * len(left),
            )
        )
    return found


def row_count(array: Array) -> int:
    return int(array.shape[_row_axis(array, array) or 0])


def _row_axis(expected: Array, actual: Array) -> int | None:
    """The first axis, or the second behind a batch of one."""
    if expected.ndim != actual.ndim or not expected.ndim:
        return None
    axis = int(expected.ndim > 1 and expected.shape[0] == actual.shape[0] == 1)
    return axis if expected.shape[axis + 1 :] == actual.shape[axis + 1 :] else None


def _pair(
    ours: Tensors, theirs: Tensors, scales: Mapping[str, Scale], tolerance: float
) -> tuple[Array, Array, str] | None:
    score = _score_column(ours, scales)
    # Boxes of a fixed number and in no order are a grid or a batch, in which the place is the meaning.
    wanted, got = (len(next(iter(side.values()), ())) for side in (ours, theirs))
    listed = (
        score is not None
        or wanted != got
        or any(scales[name].varies or rows.dtype.kind == "i" for name, rows in ours.items())
    )
    detections = listed and (_have_boxes(ours) or (wanted == 1 and _have_boxes(theirs)))
    if not detections and (score is None or len(ours) < 2):
        return None
    if detections and tolerance >= COARSE:
        return *_nearest(
            _distances(ours, theirs, scales), _SAME_BOX
        ), "detections are paired where they can be"
    if wanted != got and tolerance <= _LOSSY:
        return None
    left, right = _nearest(_distances(ours, theirs, scales), tolerance)
    if score is None:
        return (left, right, "the same detections, in another order") if len(left) == wanted == got else None
    name, column = score
    scores, their_scores = ours[name][:, column], theirs[name][:, column]
    margin = 2 * tolerance * np.abs(scores).max()
    # A row with no partner is excused only where it ties with the cut-off, and there can be few of those.
    lone = np.concatenate([np.delete(scores, left), np.delete(their_scores, right)])
    if np.any(np.abs(lone - scores[-1]) > margin) or len(left) < max(wanted, got) * 0.75:
        return None
    if detections:
        note = "the same detections, in another order"
    elif np.all(np.abs(scores[left] - scores[right.clip(max=wanted - 1)]) <= margin):
        note = "near tie: rows whose scores are within rounding of each other changed places"
    else:
        return None
    return left, right, note + (", but for a near tie at the cut-off" if lone.size else "")


def _have_boxes(rows: Tensors) -> bool:
    floats = [array for array in rows.values() if array.dtype.kind == "f"]
    if {1, 4} <= {array.shape[1] for array in floats}:
        return True
    return any(
        np.all(array[:, start + 2 : start + 4] >= array[:, start : start + 2]) and np.ptp(array) > 0
        for array in floats
        if array.shape[1] > 4 and len(array) > 1
        for start in range(array.shape[1] - 3)
    )


def _score_column(rows: Tensors, scales: Mapping[str, Scale]) -> tuple[str, int] | None:
    """A float column by which the reference is sorted in every case. A column of its own is the likeliest."""
    for name, array in sorted(rows.items(), key=lambda item: item[1].shape[1]):
        width = array.shape[1]
        if array.dtype.kind == "f" and width != 4:
            falling = (array[0] > array[-1]) | (width == 1)
            for reference in scales[name].references:
                if not reference.size % width:
                    falling &= np.all(np.diff(reference.reshape(-1, width), axis=0) <= 0, axis=0)
            if falling.any():
                return name, int(falling.argmax())
    return None


def _distances(ours: Tensors, theirs: Tensors, scales: Mapping[str, Scale]) -> Array:
    distances: Array = np.zeros((), np.float32)
    for name, rows in ours.items():
        unit = (scales[name].peak or 1) if rows.dtype.kind == "f" else 1e-3  # labels must be equal
        for left, right in zip(ordinary(rows).T, ordinary(theirs[name]).T, strict=True):
            distances = np.maximum(distances, np.abs(left[:, None] - right[None]) / unit)
    return distances


def _nearest(distances: Array, limit: float) -> tuple[Array, Array]:
    """Give each row the nearest partner that is free and within the limit."""
    pairs = []
    for row in np.argsort(distances.min(axis=1), kind="stable"):
        partner = distances[row].argmin()
        if distances[row, partner] <= limit:
            pairs.append((row, partner))
            distances[:, partner] = np.inf
    ordered = np.array(sorted(pairs), dtype=np.intp).reshape(-1, 2)
    return ordered[:, 0], ordered[:, 1]
