"""Ranges for the tensors that become bytes, and the fewest exceptions that keep the harm within an allowance."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.optimize.activations import GATED, SQUASHING, Region, Seen, ceiling
from mobilepack.optimize.network import aten, operand
from mobilepack.optimize.plan import Gate, Range

WeightHarm = Callable[[Node, Tensor | None], float]
"""The points that a layer's int8 weights lose, when its input is multiplied by these factors."""

_PRODUCTS_PER_ELEMENT = 12  # One elementwise pass takes as long as this many int8 products for each element.


@dataclass(frozen=True)
class Choice:
    ranges: dict[Node, Range]
    gains: dict[Node, Tensor]
    """A tensor holds each channel divided by its gain."""
    gates: dict[Node, Gate]
    complete: bool
    """Whether nothing was slowed down for the sake of accuracy."""


class Ranges:
    def __init__(self, region: Region, seen: Mapping[Node, Seen], weight_harm: WeightHarm) -> None:
        self._region, self._seen, self._weight_harm = region, seen, weight_harm
        self._tensors = [tensor for tensor in region.tensors if seen[tensor].lows]
        self._bounds = {tensor: self._useful(tensor) for tensor in self._tensors}
        self._tensors = [
            tensor for tensor in self._tensors if torch.cat(self._bounds[tensor]).isfinite().all()
        ]
        self._families = [
            (family, self._gains(family)) for family in region.families() if set(family) <= set(self._tensors)
        ]
        self._tried: dict[tuple[Node, bool], list[float]] = defaultdict(list)

    def try_on(self, values: Mapping[Node, Tensor], gradients: Mapping[Node, Tensor]) -> None:
        """Measure the harm of each range on one sample.

        Rounding is not noise where a channel is flat across a picture, and neither is clipping: such errors add up.
        """
        options: list[tuple[Node, Tensor | None]] = [(tensor, None) for tensor in self._tensors]
        options += [(tensor, gains) for family, gains in self._families for tensor in family]
        for tensor, gains in options:
            if tensor in gradients:
                held, value = self._range(tensor, gains), values[tensor].movedim(1, -1)
                steps = held.step * (1 if gains is None else gains)
                error = (value / steps).round_().clamp_(-held.zero, 255 - held.zero).mul_(steps).sub_(value)
                change = float(error.mul_(gradients[tensor].movedim(1, -1)).sum())
                self._tried[tensor, gains is None].append(change**2)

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

    def _gains(self, family: list[Node]) -> Tensor:
        """Gains of at most 1 that let each channel fill the byte, in all the tensors that layers write."""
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
        gains = torch.stack(needs).amax(0)
        return (gains * 255).ceil().clamp(1, 255) / 255 if self._gated(family) else gains.clamp_min(1e-4)

    def _gated(self, family: list[Node]) -> list[Node]:
        return [tensor for tensor in family if tensor.target in GATED]

    def _range(self, tensor: Node, gains: Tensor | None) -> Range:
        low, high = (bound if gains is None else bound / gains for bound in self._bounds[tensor])
        bottom, top = float(low.min()), min(max(float(high.max()), 1e-12), ceiling(tensor) or math.inf)
        if gains is None and all(user.target == aten.hardswish.default for user in tensor.users):
            zero = min(int(255 * 3 / (top + 3)), 127)
            if zero:
                return Range(3 / zero, zero)
        step = float(torch.tensor((top - bottom) / 255))
        return Range(step, round(-bottom / step))

    def _harm(self, tensor: Node, gains: Tensor | None) -> float:
        steps = self._range(tensor, gains).step * (1 if gains is None else gains)
        readers = (
            user
            for user in tensor.users
            if user in self._region.network.layers and user in self._region.operators
        )
        weights = sum(self._weight_harm(user, None if gains is None else 1 / gains) for user in readers)
        as_noise = float((self._seen[tensor].costs * steps**2).sum()) / 12
        return max(as_noise, fmean(self._tried[tensor, gains is None] or [0])) + weights

    def _float_cost(self, tensor: Node) -> float:
        """Roughly the time added by leaving a tensor, and so the layers around it, in float."""
        cost = 6.0 * self._seen[tensor].size
        for node, (reads, written) in self._region.operators.items():
            if (layer := self._region.network.layers.get(node)) and tensor in (*reads, written):
                cost += self._seen[written].size * (4 + layer.weight[0].numel() / _PRODUCTS_PER_ELEMENT)
        return cost

    def choose(self, allowance: float) -> Choice:
        gains: dict[Node, Tensor] = {}
        harms = {tensor: self._harm(tensor, None) for tensor in self._tensors}
        offers = []
        for family, scales in self._families:
            better = {tensor: self._harm(tensor, scales) for tensor in family}
            cost = sum(self._seen[tensor].size for tensor in self._gated(family))
            offers.append((scales, better, cost + 1e-9))
        costs = {tensor: self._float_cost(tensor) for tensor in harms}

        def saving(better: dict[Node, float]) -> float:
            return sum(harms[tensor] - harm for tensor, harm in better.items() if tensor in harms)

        # Gains are free, but for the extra pass that a gate needs. Take what saves the most for its time.
        while harms:
            best = max(offers, key=lambda offer: saving(offer[1]) / offer[2], default=None)
            worth = saving(best[1]) / best[2] if best else 0
            worst = max(harms, key=lambda tensor: harms[tensor] / costs[tensor])
            over = sum(harms.values()) > allowance
            if best and worth > 0 and (best[2] < 1 or (over and worth > harms[worst] / costs[worst])):
                offers = [offer for offer in offers if offer is not best]
                gains.update(dict.fromkeys(best[1], best[0]))
                harms.update({tensor: harm for tensor, harm in best[1].items() if tensor in harms})
            elif over:
                del harms[worst]
            else:
                break
        return self._settle(set(harms), gains)

    def _settle(self, kept: set[Node], gains: dict[Node, Tensor]) -> Choice:
        """Ranges only where an int8 operator reads or writes: elsewhere they would cost time and accuracy."""
        ranges: dict[Node, Range] = {}
        gates = {}
        for node, (reads, written) in self._region.operators.items():
            moves = self._region.same_range(node)
            if kept >= {*reads, written} and (
                node in self._region.network.layers or all(read in ranges for read in reads) or not moves
            ):
                for tensor in (*reads, written):
                    ranges.setdefault(tensor, self._range(tensor, gains.get(tensor)))
                if moves:
                    ranges[written] = ranges[reads[0]]
            if node.target in GATED:
                low, high = GATED[node.target]
                zero = int(254 * low / (low - high))
                gates[node] = Gate(Range(-low / zero, zero), gains.get(node))
        return Choice(
            ranges, gains, gates, len(kept) == len(self._tensors) and not any(node in gains for node in gates)
        )
