"""The harm done to one output, in points, with no labels. A gauge learns its output from the float model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from mobilepack.core.signature import Array, Signature, Tensors, TensorSpec
from mobilepack.parity.error import ordinary

WRECKED = 100.0
_PER_VARIANCE = 400.0  # One point is an error of 5% of the channel's spread.
_HARD_SAMPLES = 4  # Near ties suffer several times the usual noise. This sets only the search's first guess.
_CERTAIN = 0.999
_MANY_CLASSES = 100
_NARROW = 8


class Gauge(Protocol):
    names: tuple[str, ...]
    measure: str

    def points(self, expected: Tensors, actual: Tensors) -> Array:
        """For one sample, one figure for each channel. The worst channel's mean over samples is what counts."""

    def probe(self, outputs: dict[str, Tensor], generator: torch.Generator) -> Tensor:
        """A random linear function of the outputs, whose mean squared change is near the points lost."""


class Classes:
    """The top-1 accuracy that a calibrated classifier can expect to lose.

    Noise of variance s on the margin between the two best classes costs f s / 8, where f is the density of
    margins at zero. The KL divergence between those two classes comes to f s / 4, and every sample informs it,
    where only a few would flip.
    """

    measure = "expected loss of top-1 accuracy"

    def __init__(self, name: str, answers: Sequence[Array]) -> None:
        self.names: tuple[str, ...] = (name,)
        rows = np.concatenate([answer.reshape(-1, answer.shape[-1]) for answer in answers])
        self._probabilities = bool(rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=1e-3))
        logits = self._logits(torch.tensor(rows))
        # Label smoothing leaves a model too unsure of itself, and overfitting too sure.
        sharpness = torch.logspace(-2, 2, 97)
        sure = torch.stack([(logits * factor).softmax(1).amax(1) for factor in sharpness])
        confidence = sure.mean(1)
        # An accurate model is calibrated above the usual floor. Its easiest tenth shows where: they are certain.
        certain = confidence[(sure.quantile(0.9, dim=1) - _CERTAIN).abs().argmin()]
        wanted = torch.maximum(confidence[48], certain).clamp(0.8, 0.9)
        self._sharpness = float(sharpness[(confidence - wanted).abs().argmin()])
        self.plausible = 0.03 < self._sharpness < 3 and len(logits.argmax(1).unique()) > 1
        best = (logits * self._sharpness).softmax(1).topk(2).values
        self._per_variance = (
            float(25 * _HARD_SAMPLES * (best.prod(1) / best.sum(1)).mean()) * self._sharpness**2
        )

    def _logits(self, scores: Tensor) -> Tensor:
        scores = scores.reshape(-1, scores.shape[-1]).float()
        return scores.clamp_min(1e-30).log() if self._probabilities else scores

    def points(self, expected: Tensors, actual: Tensors) -> Array:
        ours, theirs = (
            self._logits(torch.tensor(side[self.names[0]])) * self._sharpness for side in (expected, actual)
        )
        odds, pair = ours.softmax(1).topk(2)
        wanted, got = ours.gather(1, pair).log_softmax(1), theirs.gather(1, pair).log_softmax(1)
        expected_loss = (odds * (wanted - got)).sum(1) / 2
        # The estimate holds for small errors. A third class that wins is counted at what it really costs.
        winner = theirs.argmax(1, keepdim=True)
        upset = (odds[:, 0] - ours.softmax(1).gather(1, winner)[:, 0]) * (winner != pair).all(1)
        return np.asarray(
            100 * torch.maximum(expected_loss.clamp_max(1), upset).mean(0, keepdim=True).numpy()
        )

    def probe(self, outputs: dict[str, Tensor], generator: torch.Generator) -> Tensor:
        logits = self._logits(outputs[self.names[0]])
        best = logits.argmax(1, keepdim=True)
        rivals = (logits.detach() * self._sharpness).scatter(1, best, -torch.inf).softmax(1)
        # The samples show few of the classes, so every class keeps a share.
        weights = (0.7 * rivals + 0.3 / logits.shape[1]).sqrt() * torch.randn(
            logits.shape, generator=generator
        )
        weights = weights.scatter_add(1, best, -weights.sum(1, keepdim=True))
        weights = weights * (2 / weights.square().sum(1, keepdim=True).clamp_min(1e-12)).sqrt()
        return cast(
            Tensor, (weights * logits).nan_to_num(0, 0, 0).sum() * (self._per_variance / len(logits)) ** 0.5
        )


class Values:
    """Each channel's squared error against how much that channel varies from sample to sample."""

    def __init__(self, spec: TensorSpec, answers: Sequence[Array]) -> None:
        self.names: tuple[str, ...] = (spec.name,)
        shape = spec.shape or (1,)
        values = [ordinary(answer).reshape(answer.shape or (1,)) for answer in answers]
        self._axes = [
            axis
            for axis in sorted({min(1, len(shape) - 1), len(shape) - 1})
            if all(value.shape[axis] == shape[axis] for value in values)
        ]
        same = len({value.shape for value in values}) == 1
        centre = np.mean(values, 0) if same else None
        self._variances = []
        for axis in self._axes or [-1]:
            if centre is None:
                variance = np.concatenate([self._by_channel(value, axis) for value in values], 1).var(1)
            else:  # What is the same in every sample, such as a detector's anchors, is no signal.
                variance = np.mean(
                    [(self._by_channel(value - centre, axis) ** 2).mean(1) for value in values], 0
                )
            peak = np.max([np.abs(self._by_channel(value, axis)).max(1, initial=0) for value in values], 0)
            self._variances.append(_floored(variance, peak))
        low, high = np.quantile(self._variances[-1], [0.05, 0.95])
        self._embedding = len(shape) <= 3 and len(self._variances[-1]) >= 32 and high < 50 * low
        self.measure = (
            "percent of an embedding's variance lost"
            if self._embedding
            else "error in the worst channel (1 point is 5% of its spread)"
        )

    def _by_channel(self, value: Array, axis: int) -> Array:
        return (
            value.reshape(1, -1) if axis < 0 else np.moveaxis(value, axis, 0).reshape(value.shape[axis], -1)
        )

    def points(self, expected: Tensors, actual: Tensors) -> Array:
        squares = np.atleast_1d(ordinary(actual[self.names[0]]) - ordinary(expected[self.names[0]])) ** 2
        shares = np.concatenate(
            [
                self._by_channel(squares, axis).sum(1) * len(variance) / max(squares.size, 1) / variance
                for axis, variance in zip(self._axes or [-1], self._variances, strict=True)
            ]
        )
        if self._embedding:  # No one coordinate decides a similarity, but none may be lost.
            return np.append(20 * shares, 100 * shares[-len(self._variances[-1]) :].mean())
        return np.asarray(_PER_VARIANCE * shares)

    def probe(self, outputs: dict[str, Tensor], generator: torch.Generator) -> Tensor:
        value = torch.atleast_1d(outputs[self.names[0]])
        weights = torch.zeros(())
        for axis, variance in zip(self._axes or [-1], self._variances, strict=True):
            shape = [-1 if other == axis else 1 for other in range(value.dim())]
            weights = torch.maximum(weights, torch.tensor(variance).float().rsqrt().reshape(shape))
        scale = (100 if self._embedding else 2 * _PER_VARIANCE) / max(value.numel(), 1)
        return cast(
            Tensor, (value * weights * torch.randn(value.shape, generator=generator)).sum() * scale**0.5
        )


def _floored(variance: Array, peak: Array) -> Array:
    """A channel that hardly varies is measured by its like: scores by other scores, never by boxes."""
    small = peak <= 1
    floor = np.full_like(variance, 1e-9 * variance.max())
    if small.any():
        floor[small] += 0.01 * variance[small].max()
    if not small.all():
        floor[~small] += 0.01 * np.median(variance[~small])
    return np.asarray(np.maximum(variance, floor + 1e-6 * peak**2 + 1e-20))


class Labels:
    """An output of integers or booleans."""

    measure = "percent of labels changed"

    def __init__(self, name: str) -> None:
        self.names: tuple[str, ...] = (name,)

    def points(self, expected: Tensors, actual: Tensors) -> Array:
        changed = expected[self.names[0]] != actual[self.names[0]]
        return np.array([100 * np.sum(changed) / max(changed.size, 1)])

    def probe(self, outputs: dict[str, Tensor], generator: torch.Generator) -> Tensor:
        return torch.zeros(())


class Detections:
    """Outputs that are one list of rows, which may come in another order or number."""

    measure = "percent of detections, weighted by score, that are lost, added or moved"

    def __init__(self, names: Sequence[str], answers: Sequence[Tensors]) -> None:
        self.names = tuple(names)
        self._narrow = [name for name in names if np.prod(answers[0][name].shape[1:]) <= _NARROW]
        tables = [self._table(answer) for answer in answers]
        rows = np.concatenate(tables)
        whole = np.concatenate(
            [
                np.full(int(np.prod(answers[0][name].shape[1:])), answers[0][name].dtype.kind != "f")
                for name in self._narrow
            ]
        )
        self._spread = np.where(whole, 1, rows.std(0) + 1e-3 * np.abs(rows).max(0) + 1e-12)
        ranked = (
            np.all([(np.diff(table, axis=0) <= 0).all(0) for table in tables], 0)
            & ~whole
            & (rows.min(0) >= 0)
            & (rows.max(0) <= 1)
        )
        self._score = int(ranked.argmax()) if ranked.any() else None
        self._usual = np.mean([self._weights(table).sum() for table in tables]) + 1e-12
        self._wide = {
            name: np.mean([answer[name].var() for answer in answers if answer[name].size]) + 1e-12
            for name in names
            if name not in self._narrow
        }

    def _table(self, outputs: Tensors) -> Array:
        return np.column_stack(
            [
                ordinary(outputs[name]).reshape(len(outputs[name]), int(np.prod(outputs[name].shape[1:])))
                for name in self._narrow
            ]
        )

    def _weights(self, table: Array) -> Array:
        return np.ones(len(table)) if self._score is None else table[:, self._score] ** 2

    def points(self, expected: Tensors, actual: Tensors) -> Array:
        ours, theirs = self._table(expected), self._table(actual)
        weights, free = self._weights(ours), np.ones(len(theirs), bool)
        lost = moved = 0.0
        for row in np.argsort(-weights):
            gaps = ((theirs - ours[row]) / self._spread) ** 2
            distance = np.where(free, gaps.max(1, initial=0), np.inf)
            if distance.min(initial=np.inf) >= 0.25:
                lost += weights[row]
                continue
            partner = distance.argmin()
            free[partner] = False
            wide = [
                np.mean((ordinary(actual[name][partner]) - ordinary(expected[name][row])) ** 2) / variance
                for name, variance in self._wide.items()
            ]
            moved += weights[row] * max([gaps[partner].mean(), *wide])
        return np.asarray(
            np.array([50 * (lost + self._weights(theirs)[free].sum()), _PER_VARIANCE * moved]) / self._usual
        )

    def probe(self, outputs: dict[str, Tensor], generator: torch.Generator) -> Tensor:
        rows = torch.column_stack(
            [
                outputs[name].float().reshape(len(outputs[name]), -1)
                for name in self._narrow
                if len(outputs[name])
            ]
            or [torch.zeros(0)]
        )
        if not len(rows):
            return torch.zeros(())
        weights = (
            np.sqrt(self._weights(rows.detach().numpy()) * _PER_VARIANCE / self._usual)[:, None]
            / self._spread
        )
        return (rows * torch.tensor(weights).float() * torch.randn(rows.shape, generator=generator)).sum()


def choose(signature: Signature, answers: Sequence[Tensors], classes: int | None) -> list[Gauge]:
    """`classes` is the number of the model's class names, if it has any."""
    specs = [spec for spec in signature.outputs if spec.name in answers[0]]
    rows = _row_outputs(specs, answers)
    gauges: list[Gauge] = [Detections(rows, answers)] if rows else []
    for spec in specs:
        seen = [answer[spec.name] for answer in answers]
        if spec.name in rows:
            continue
        if seen[0].dtype.kind != "f":
            gauges.append(Labels(spec.name))
            continue
        width = spec.shape[-1] if 1 <= len(spec.shape) <= 3 else None
        if isinstance(width, int) and width > 1 and (len(spec.shape) < 3 or width == classes):
            scores = Classes(spec.name, seen)
            if scores.plausible and _alike(seen):
                gauges.append(scores)
                # A few unnamed numbers may as well be measurements, so they must keep their values too.
                if width == classes or (width >= _MANY_CLASSES and min(one.min() for one in seen) < 0):
                    continue
        gauges.append(Values(spec, seen))
    return gauges


def _alike(answers: Sequence[Array]) -> bool:
    """Whether all the channels could be scores on one scale."""
    rows = np.concatenate([ordinary(answer).reshape(-1, answer.shape[-1]) for answer in answers])
    return bool(np.abs(rows).max() <= 1 or rows.std(0).max() < 20 * rows.std(0).min())


def _row_outputs(specs: Sequence[TensorSpec], answers: Sequence[Tensors]) -> list[str]:
    """The outputs that share their rows with a list of falling scores, or whose number of rows varies."""

    def lengths(spec: TensorSpec) -> list[int]:
        return [len(answer[spec.name]) for answer in answers]

    listed = [spec for spec in specs if spec.shape and max(lengths(spec)) > 0]
    for spec in listed:
        seen = [answer[spec.name] for answer in answers]
        falling = (
            len(spec.shape) == 1
            and max(lengths(spec)) > 2
            and all((one[1:] <= one[:-1]).all() for one in seen)
        )
        varies = spec.shape[0] == "?" or (spec.count and len(set(lengths(spec))) > 1)
        if (falling or varies) and np.prod(seen[0].shape[1:]) <= _NARROW:
            return [other.name for other in listed if lengths(other) == lengths(spec)]
    return []
