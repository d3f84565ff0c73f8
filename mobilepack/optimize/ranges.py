"""The range of each tensor that may become bytes, with its channels as they are or rescaled, and its harm."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.optimize.activations import GATED, SQUASHING, Region, ceiling
from mobilepack.optimize.network import aten, operand
from mobilepack.optimize.plan import Range
from mobilepack.optimize.seen import LADDER, Seen

_NEGLIGIBLE = 0.002  # Points of noise that a tensor may add in exchange for room against outliers.
_NARROWEST = 1 / 8  # of the extremes seen
_SLACK = 3  # Rescaled channels share one zero, and one gain across tensors, so few fill the byte.


@dataclass
class Option:
    """One way to hold a tensor. With gains, it holds each channel divided by its gain."""

    held: Range
    gains: Tensor | None
    noise: float
    """The points lost to rounding, if its errors were independent."""
    clipping: float = 0
    tried: list[float] = field(default_factory=list)
    """The points lost to rounding on each sample. Where a picture is flat, a channel's errors agree and add up."""

    @property
    def harm(self) -> float:
        return self.clipping + max(self.noise, fmean(self.tried or [0]))


class Ranges:
    def __init__(self, region: Region, seen: Mapping[Node, Seen]) -> None:
        self._region, self._seen = region, seen
        bounds = {tensor: self._useful(tensor) for tensor in region.tensors if seen[tensor].lows}
        self._bounds = {tensor: pair for tensor, pair in bounds.items() if torch.cat(pair).isfinite().all()}
        self.plain = {tensor: self._plain(tensor) for tensor in self._bounds}
        self._spans = {tensor: self._span(tensor, rescaled=True) for tensor in self._bounds}
        for tensor, (depth, height, _) in self._spans.items():
            low, high = self._bounds[tensor]
            self._bounds[tensor] = low.clamp_min(-depth), high.clamp_max(height)
        self.families = [family for family in region.families() if set(family) <= set(self.plain)]
        self.rescaled = {
            tensor: self._rescaled(tensor, gains)
            for family, gains in zip(self.families, map(self._gains, self.families), strict=True)
            for tensor in family
        }
        # Measuring is slow, and a tensor with next to no noise needs none.
        self.doubtful = [tensor for tensor, one in self.plain.items() if one.noise > _NEGLIGIBLE / 2]

    def try_on(self, values: Mapping[Node, Tensor], gradients: Mapping[Node, Tensor]) -> None:
        for tensor in self.plain.keys() & gradients.keys():
            value, gradient = (_by_channel(side[tensor]) for side in (values, gradients))
            for option in filter(None, (self.plain[tensor], self.rescaled.get(tensor))):
                held = option.held
                steps = held.step * (1 if option.gains is None else option.gains)
                levels = (value / steps).clamp_(-held.zero, 255 - held.zero)
                changes = levels.round().sub_(levels).mul_(gradient).sum(0) * steps
                option.tried.append(float(changes.square().sum()))

    def _useful(self, tensor: Node) -> tuple[Tensor, Tensor]:
        low, high = self._seen[tensor].bounds()
        if (top := ceiling(tensor)) and operand(tensor) in self._seen:
            # A channel that seldom fires may fire much harder than it did.
            below, above = self._seen[operand(tensor)].bounds()
            high = torch.maximum(high, (above - below) / 4).clamp_max(top)
        if tensor.target in SQUASHING:
            high = torch.ones_like(high)
        least, most = self._region.useful_bounds(tensor)
        return low.clamp_min(least), high.clamp_max(most)

    def _span(self, tensor: Node, rescaled: bool) -> tuple[float, float, float]:
        """The depth and height at which noise and clipping together cost the least, and that clipping's cost."""
        seen, (low, high) = self._seen[tensor], self._bounds[tensor]
        least, most = self._region.useful_bounds(tensor)
        bottom, top = -float(low.min()), float(high.max())
        gates = [
            node
            for node in (tensor, *tensor.users)
            if node.target in GATED and {node, operand(node)} <= self._bounds.keys()
        ]
        # A gradient says nothing of clipping where a curve is flat, so such bounds are not searched.
        depths, heights = _fixed(bottom), _fixed(top)
        if tensor.target not in SQUASHING and most == math.inf:
            (below, above), (deepest, highest) = seen.clipping(), seen.limits()
            # The lowest scores count for little, but users read them.
            share = 1 if any(user.op == "output" for user in tensor.users) else _NARROWEST
            heights = _near(top, share, above, min(highest, ceiling(tensor) or math.inf))
            if not gates and least == -math.inf:
                depths = _near(bottom, share, below, deepest)
        # A gate's input and output clip the same values, so each counts the noise of both.
        together = dict.fromkeys([tensor, *gates, *map(operand, gates)])
        costs = torch.stack([self._seen[one].costs for one in together]).sum(0).numpy()
        widths = depths[0][:, None] + heights[0]
        noise = widths**2 * costs.sum()
        if rescaled:
            own = np.minimum(depths[0][:, None, None], -low.numpy())
            own = own + np.minimum(heights[0][:, None], high.numpy())
            noise = own**2 @ costs * _SLACK
        harms = noise / 255**2 / 12 + depths[1][:, None] + heights[1]
        as_good = harms <= harms.min() + _NEGLIGIBLE / 10
        down, up = np.unravel_index((widths * as_good).argmax(), widths.shape)
        return float(depths[0][down]), float(heights[0][up]), float(depths[1][down] + heights[1][up])

    def _plain(self, tensor: Node) -> Option:
        depth, height, clipping = self._span(tensor, rescaled=False)
        held = _spanning(depth, height)
        if all(user.target == aten.hardswish.default for user in tensor.users) and (
            zero := min(int(255 * 3 / (height + 3)), 127)
        ):
            held = Range(3 / zero, zero)
        return Option(held, None, float(self._seen[tensor].costs.sum()) * held.step**2 / 12, clipping)

    def _rescaled(self, tensor: Node, gains: Tensor) -> Option:
        low, high = (bound / gains for bound in self._bounds[tensor])
        held = _spanning(-float(low.min()), min(float(high.max()), ceiling(tensor) or math.inf))
        noise = float((self._seen[tensor].costs * (held.step * gains) ** 2).sum()) / 12
        return Option(held, gains, noise, self._spans[tensor][2])

    def _gains(self, family: list[Node]) -> Tensor:
        """Gains of at most 1, as small as the noise asks for and the tensors that layers write allow."""
        needs = []
        for node, (_, tensor) in self._region.operators.items():
            if tensor in family and (node in self._region.network.layers or node.target == aten.add.Tensor):
                low, high = self._bounds[tensor]
                shares = torch.linspace(0.02, 0.98, 49)[:, None]  # of the byte, below zero
                spans = torch.maximum(-low / shares, high / (1 - shares))
                span = spans[(spans.square() * self._seen[tensor].costs).sum(1).argmin()]
                needs.append(span / span.max().clamp_min(1e-30))
                if (top := ceiling(tensor)) and top < torch.inf:  # The ceiling shrinks with the gain.
                    needs.append(high / top)
        noise = torch.stack(
            [self._seen[one].costs * (sum(self._spans[one][:2]) / 255) ** 2 / 12 for one in family]
        )
        harmless = (_NEGLIGIBLE / noise.shape[1] / noise.mean(0).clamp_min(1e-30)).sqrt()
        gains = torch.stack([*needs, harmless]).amax(0).clamp_max(1)
        if any(tensor.target in GATED for tensor in family):
            return (gains * 255).ceil().clamp(1, 255) / 255
        return gains.clamp_min(1e-4)


def _by_channel(value: Tensor) -> Tensor:
    return value.movedim(1, -1).reshape(-1, value.shape[1])


def _fixed(bound: float) -> tuple[np.ndarray, np.ndarray]:
    return np.array([bound]), np.zeros(1)


def _near(
    extreme: float, share: float, clipping: np.ndarray, highest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds to try, from a share of the furthest value seen, and what each loses by clipping."""
    rungs = np.flatnonzero((share * extreme < LADDER) & (2 * extreme > LADDER))
    if not len(rungs):
        return _fixed(extreme)
    return np.minimum(LADDER[rungs], highest), clipping[rungs] * (LADDER[rungs] < highest)


def _spanning(depth: float, height: float) -> Range:
    step = float(torch.tensor((max(height, 1e-12) + depth) / 255))
    return Range(step, round(depth / step))
