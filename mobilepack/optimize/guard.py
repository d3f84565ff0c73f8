"""How many points a candidate loses, on samples that did not shape it, allowing for how few they are."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mobilepack.core import progress
from mobilepack.core.signature import Array, Signature, Tensors
from mobilepack.optimize import gauges
from mobilepack.optimize.samples import Inputs, Split

Run = Callable[[Tensors], Tensors]
"""From the model's inputs to its outputs, by name."""
Score = Callable[[int, Tensors], float]
"""How good the outputs are for the sample of that index. A hundredth is one point."""

_REMEMBERED_BYTES = 256 << 20


class Guard:
    def __init__(
        self, reference: Run, signature: Signature, split: Split, classes: int | None, score: Score | None
    ) -> None:
        self._reference, self._signature, self._split, self._score = reference, signature, split, score
        self._answers: dict[tuple[int, int], Tensors] = {}
        answers: list[Tensors] = []
        for inputs in split.calibration(min(len(split.calibrating), 64)):
            answers.append(reference(self._named(inputs)))
            if len(answers) >= 8 and len(answers) * _bytes(answers[-1]) > _REMEMBERED_BYTES:
                break
        self._gauges = gauges.choose(signature, answers, classes)
        estimates = "; ".join(dict.fromkeys(gauge.measure for gauge in self._gauges))
        self.measure = (
            f"{'your labels or metric, and ' if score else ''}{estimates}: "
            f"a 90% upper bound from {len(split.held_out)} held-out samples"
        )

    def _named(self, inputs: Inputs) -> Tensors:
        return {
            spec.name: tensor.numpy() for spec, tensor in zip(self._signature.inputs, inputs, strict=True)
        }

    def probe(self, outputs: list[Tensor], generator: torch.Generator) -> Tensor:
        named = dict(zip((spec.name for spec in self._signature.outputs), outputs, strict=True))
        cut = self._signature.from_file({name: tensor.detach().numpy() for name, tensor in named.items()})
        valid = {name: named[name][tuple(map(slice, array.shape))] for name, array in cut.items()}
        return torch.stack([gauge.probe(valid, generator) for gauge in self._gauges]).sum()

    def drop(self, run: Run) -> float:
        """An upper bound on the points lost by the worst channel of the worst output."""
        losses, scores = [], []
        for done, index in enumerate(self._split.held_out):
            progress.report("Judging it on the held-out samples", done / len(self._split.held_out))
            views = []
            for view, inputs in enumerate(map(self._named, self._split.views(index))):
                expected, actual = self._expected((index, view), inputs), run(inputs)
                if self._is_broken(expected, actual):
                    return gauges.WRECKED
                views.append(np.concatenate([gauge.points(expected, actual) for gauge in self._gauges]))
                if self._score and not view:
                    scores.append((self._score(index, expected), self._score(index, actual)))
            losses.append(np.mean(views, 0))
        estimate = float(upper_bound(np.array(losses)).max())
        drop = with_scores(estimate, np.array(scores, float)) if scores else estimate
        return min(max(drop, 0), gauges.WRECKED) if np.isfinite(drop) else gauges.WRECKED

    def _expected(self, key: tuple[int, int], inputs: Tensors) -> Tensors:
        answer = self._answers.get(key) or self._reference(inputs)
        if (len(self._answers) + 1) * _bytes(answer) < _REMEMBERED_BYTES:
            self._answers[key] = answer
        return answer

    def _is_broken(self, expected: Tensors, actual: Tensors) -> bool:
        listed = {
            name for gauge in self._gauges if isinstance(gauge, gauges.Detections) for name in gauge.names
        }
        return any(
            name not in actual
            or actual[name].shape[name in listed :] != array.shape[name in listed :]
            or np.sum(~np.isfinite(actual[name])) > np.sum(~np.isfinite(array))
            for name, array in expected.items()
        )


def upper_bound(values: Array) -> Array:
    """For the mean along the first axis, at 90%.

    That takes Student's t for 95%: a few hard samples bring most of the loss, and a draw that lacks them looks
    both better and surer than it is.
    """
    count = len(values)
    bound: Array = values.mean(0) + (1.645 + 1.9 / (count - 1)) * values.std(0, ddof=1) / count**0.5
    return bound


def with_scores(estimate: float, scores: Array) -> float:
    """`scores` has a row for each sample: the float model's, then the candidate's."""
    lost = 100 * (scores[:, 0] - scores[:, 1])
    bound = float(upper_bound(lost))
    if not np.isin(scores, (0, 1)).all():
        return bound
    # Right or wrong says little per sample: 60 without a miss still allow 4 points. The estimate stands
    # where the labels cannot rule it out, but never below what they show.
    return float(np.clip(estimate, lost.mean(), bound + 230 / len(lost)))


def _bytes(tensors: Tensors) -> int:
    return sum(array.nbytes for array in tensors.values())
