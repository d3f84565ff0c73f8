"""A model's outputs read as people think of them: top classes, or detections."""

from collections.abc import Sequence

import numpy as np

from mobilepack.core.signature import Array, Tensors
from mobilepack.core.value import Value


class Score(Value):
    index: int
    label: str
    score: float
    """A probability: the output itself if it already is one, and otherwise its softmax."""


class Detection(Score):
    box: tuple[float, float, float, float]
    """Left, top, right and bottom."""
    row: int
    """Its place in the model's outputs."""


def top_scores(outputs: Tensors, labels: Sequence[str] | None, count: int) -> list[Score] | None:
    """None unless an output is one row of scores: one as long as the labels, or the model's only output."""
    rows = [
        a.ravel()
        for a in outputs.values()
        if a.dtype.kind == "f" and a.ndim and 1 < a.size == max(a.shape[:2])
    ]
    fitting = [row for row in rows if (row.size == len(labels) if labels else len(outputs) == 1)]
    if not fitting:
        return None
    scores = fitting[0].astype(np.float64)
    if scores.min() < 0 or abs(scores.sum() - 1) > 1e-3:
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    best = map(int, np.argsort(-fitting[0], kind="stable")[:count])
    return [Score(index=index, label=_label(labels, index), score=scores[index]) for index in best]


def detections(outputs: Tensors, labels: Sequence[str] | None, threshold: float) -> list[Detection] | None:
    """None unless the outputs are boxes with scores, apart or as rows of box, score and class."""
    arrays = [array[0] if array.ndim == 3 and len(array) == 1 else array for array in outputs.values()]
    joined = [
        a
        for a in arrays
        if a.ndim == 2 and a.shape[1] == 6 and len(a) != 1 and np.all(a[:, 5] == a[:, 5].round())
    ]
    if joined:
        boxes, scores, classes = joined[0][:, :4], joined[0][:, 4], joined[0][:, 5]
    elif found := [
        array for array in arrays if array.ndim == 2 and array.shape[1] == 4 and array.dtype.kind == "f"
    ]:
        boxes = found[0]
        columns = [
            array.ravel()
            for array in arrays
            if array.size == len(boxes) and array.ndim <= 2 and array is not boxes
        ]
        floats: list[Array] = [column for column in columns if column.dtype.kind == "f"]
        if not floats:
            return None
        scores = floats[0]
        classes = next((column for column in columns if column.dtype.kind in "iu"), np.zeros(len(boxes)))
    else:
        return None
    return [
        Detection(
            index=int(classes[row]),
            label=_label(labels, int(classes[row])),
            score=scores[row],
            box=boxes[row].tolist(),
            row=row,
        )
        for row in map(int, np.argsort(-scores, kind="stable"))
        if scores[row] >= threshold
    ]


def _label(labels: Sequence[str] | None, index: int) -> str:
    return labels[index] if labels and 0 <= index < len(labels) else str(index)
