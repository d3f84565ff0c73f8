"""What the calibration samples put in one tensor, and what rounding or clipping it would cost."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

_SHIFT = 21  # What is left of a float32 is its sign, its exponent and two bits: four rungs to an octave.
_RUNGS = 1020  # the finite ones
LADDER = (np.arange(_RUNGS, dtype=np.uint32) << _SHIFT).view(np.float32).astype(float)
"""The bounds that a range may have."""
_DEEPEST = 16  # No range is this many times narrower than a sample's peak.


@dataclass
class Seen:
    lows: list[Tensor] = field(default_factory=list)
    highs: list[Tensor] = field(default_factory=list)
    """For each sample, by channel."""
    energy: Tensor | float = 0.0
    size: int = 0
    _clipping: np.ndarray = field(default_factory=lambda: np.zeros((2, _RUNGS)))

    def add(self, value: Tensor, gradient: Tensor | None, axis: int) -> None:
        value = value.detach().movedim(axis, -1).reshape(-1, value.shape[axis])
        self.lows.append(value.amin(0))
        self.highs.append(value.amax(0))
        self.size = max(self.size, value.numel())
        if gradient is not None:
            gradient = gradient.movedim(axis, -1).reshape(value.shape)
            self.energy += (gradient * value.sign()).square_().sum(0)  # Zeros are held exactly.
            self._clip(value.flatten().numpy(), gradient.flatten().numpy())

    def _clip(self, values: np.ndarray, gradients: np.ndarray) -> None:
        """Add the squared change in the probe if this sample were clipped at each rung."""
        floor, top = float(self.lows[-1].min()), float(self.highs[-1].max())
        for side, peak in enumerate((-floor, top)):
            if 0 < peak < np.inf:
                far = np.flatnonzero(values > peak / _DEEPEST if side else values < -peak / _DEEPEST)
                sizes, slopes = np.abs(values[far]), gradients[far]
                rungs = sizes.view(np.int32) >> _SHIFT
                moment, slope = (
                    np.bincount(rungs, weights, _RUNGS)[::-1].cumsum()[::-1]
                    for weights in (slopes * sizes, slopes)
                )
                self._clipping[side] += (moment - LADDER * slope) ** 2

    def bounds(self) -> tuple[Tensor, Tensor]:
        """Each channel's extremes, with room to spare where a sample gave few values."""
        room = 1.25 if self.size < 256 * len(self.lows[0]) else 1.0
        low, high = torch.stack(self.lows).amin(0), torch.stack(self.highs).amax(0)
        return low.clamp_max(0) * room, high.clamp_min(0) * room

    def limits(self) -> tuple[float, float]:
        """How far below and above zero it can go: an extreme that many samples share is one, as for pixels."""
        depths, heights = -torch.stack(self.lows).amin(1), torch.stack(self.highs).amax(1)
        depth, height = (
            float(peaks.max()) if (peaks >= peaks.max() * 0.9999).sum() > 3 + len(peaks) / 10 else np.inf
            for peaks in (depths, heights)
        )
        return depth, height

    @property
    def costs(self) -> Tensor:
        """The points lost for each unit of variance in a channel's noise."""
        return torch.zeros_like(self.lows[0]) + self.energy / len(self.lows)

    def clipping(self) -> np.ndarray:
        """The points lost by clipping at each rung, below zero and above it. Later inputs will reach further."""
        seen = np.maximum.accumulate(self._clipping[:, ::-1], 1)[:, ::-1] / len(self.lows)
        further = (
            share * np.pad(seen, ((0, 0), (rungs, 0)), "edge")[:, :_RUNGS]
            for rungs, share in ((0, 0.8), (1, 0.15), (2, 0.04), (4, 0.005))
        )
        return np.asarray(sum(further))
