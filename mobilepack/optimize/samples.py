"""The user's samples, split once into those that shape the plan and those that judge it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mobilepack.core.signature import Signature
from mobilepack.source.interface import Samples

Inputs = tuple[Tensor, ...]

FEWEST = 8
"""With fewer real samples, none can be spared to judge a lossy file."""
_MOST_HELD = 1000
_JUDGING_RUNS, _LARGE_MODEL = (
    (480, 200),
    20_000_000,
)  # for each candidate: of a small model, and of a large one


class Split:
    """Samples are read when used, and pictures are also used cropped and mirrored."""

    def __init__(
        self, samples: Samples, signature: Signature, scored: bool, seed: int, weights: int = 0
    ) -> None:
        self._samples, self.seed = samples, seed
        order = np.random.default_rng(seed).permutation(len(samples)).tolist()
        held = min(max(len(order) * 3 // 10, min(len(order) // 2, 16)), _MOST_HELD if scored else 200)
        self.held_out: list[int] = sorted(order[:held])
        self.calibrating: list[int] = order[held:]
        self._picture_axes = _picture_axes(signature)
        runs = _JUDGING_RUNS[weights > _LARGE_MODEL]
        self._views = min(max(runs // max(held, 1), 1), 8) if self._picture_axes else 1

    def calibration(self, count: int) -> Iterator[Inputs]:
        """`count` inputs, or fewer where samples cannot be varied."""
        if not self._picture_axes:
            count = min(count, 3 * len(self.calibrating))  # Each visit brings a new probe of the outputs.
        count = min(count, 12 * len(self.calibrating))
        for turn, index in enumerate(islice(cycle(self.calibrating), count)):
            yield self._view(index, turn // len(self.calibrating), smallest=0.5)

    def views(self, index: int) -> Iterator[Inputs]:
        """A held-out sample as it is, then slightly changed, which evens out the luck of one crop."""
        for view in range(self._views):
            yield self._view(index, view, smallest=0.85)

    def _view(self, index: int, view: int, smallest: float) -> Inputs:
        inputs = tuple(torch.tensor(array) for array in self._samples[index].values())
        if not view or not self._picture_axes:
            return inputs
        random = np.random.default_rng((self.seed, index, view))
        picture = inputs[0].movedim(self._picture_axes, (2, 3))
        size, share = picture.shape[2:], random.uniform(smallest, 0.95)
        for axis, side in enumerate(size, 2):
            picture = picture.narrow(
                axis, int(random.integers(side - int(side * share) + 1)), int(side * share)
            )
        picture = interpolate(picture, size, mode="bilinear")
        return ((picture.flip(3) if view % 2 else picture).movedim((2, 3), self._picture_axes).contiguous(),)


def _picture_axes(signature: Signature) -> tuple[int, ...]:
    """The height and width axes of a model's only input, if that is a colour picture."""
    spec = signature.inputs[0]
    if len(signature.inputs) > 1 or len(spec.shape) != 4:
        return ()
    if spec.role == "pixels":
        return 1, 2
    large = all(isinstance(side, int) and side >= 96 for side in spec.shape[2:])
    return (2, 3) if spec.dtype == "float32" and spec.shape[1] == 3 and large else ()
