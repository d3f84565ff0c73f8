"""All that is learnt from the calibration samples. It is the slow part, so the formats of one build share it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.core import progress
from mobilepack.core.protocols import Abilities
from mobilepack.optimize import curvature, weights
from mobilepack.optimize.activations import Region, ceiling
from mobilepack.optimize.choice import Chooser
from mobilepack.optimize.network import Network, operand
from mobilepack.optimize.ranges import Ranges
from mobilepack.optimize.samples import Split

Goal = Literal["size", "speed"]

_FEW = 120  # passes, enough for ranges and for fine steps
# Coarse steps depend on correlations, which take many passes to learn. A large model can afford fewer.
_MANY, _WEIGHT_PASSES = (420, 1400), 10**10
# x86 cores without VNNI add pairs of byte products in 16 bits, which larger weights would overflow.
_PRODUCT_LIMIT = 64


class Study:
    def __init__(
        self, network: Network, split: Split, probe: curvature.Probe, goal: Goal, wanted: Iterable[Abilities]
    ) -> None:
        self.network, self.split, self.probe, self.goal = network, split, probe, goal
        self.regions = {abilities: self._region(abilities) for abilities in wanted}
        survey = self._survey()
        self.last_axes = {node: seen for (node, axis), seen in survey.seen.items() if axis == -1}
        """What the layers with dynamic ranges read."""
        self.rounders = {
            node: weights.Rounder(network.layers[node], found) for node, found in survey.curvatures().items()
        }
        seen = {node: seen for (node, axis), seen in survey.seen.items() if axis == 1}
        choosers: dict[tuple[Node, ...], Chooser] = {}
        self.choosers: dict[Abilities, Chooser] = {}
        for abilities, region in self.regions.items():
            if (key := tuple(region.operators)) not in choosers:
                ranges = self._tried(Ranges(region, seen))
                choosers[key] = Chooser(region, seen, ranges, self.weight_harm, goal == "size")
            self.choosers[abilities] = choosers[key]

    def _region(self, abilities: Abilities) -> Region:
        in_bytes = self.goal == "speed" or not abilities.integer_weights
        return Region(
            self.network, in_bytes and abilities.integer_activations, in_bytes and abilities.dynamic_ranges
        )

    def _survey(self) -> curvature.Survey:
        network, watched = self.network, []
        for region in self.regions.values():
            watched += [(tensor, 1) for tensor in region.tensors]
            watched += [(operand(tensor), 1) for tensor in region.tensors if ceiling(tensor)]
            watched += [(operand(node), -1) for node in region.dynamic]
        count, widest = _FEW, (0, 1280)
        if self.goal == "size":
            affordable = _WEIGHT_PASSES // max(network.weight_count, 1)
            count, widest = min(max(affordable, _MANY[0]), _MANY[1]), (4608, 4608)
        progress.report("Measuring each layer's sensitivity", 0)
        means = curvature.input_means(network, self.split.calibration(32))
        survey = curvature.Survey(network, means, widest, watched, self.split.seed)
        for done, inputs in enumerate(self.split.calibration(count)):
            survey.add(inputs, self.probe, watching=done < _FEW)
            progress.report("Measuring each layer's sensitivity", done / count)
        return survey

    def _tried(self, ranges: Ranges) -> Ranges:
        generator, doubtful = torch.Generator().manual_seed(self.split.seed), set(ranges.doubtful)
        for done, inputs in enumerate(self.split.calibration(_FEW) if doubtful else ()):
            progress.report("Trying each tensor's range", done / _FEW)
            ranges.try_on(
                *self.network.differentiate(
                    inputs, doubtful, lambda outputs: self.probe(outputs, generator), {}
                )
            )
        return ranges

    def limit(self, node: Node) -> int:
        """The largest weight of a layer that computes in int8."""
        layer = self.network.layers[node]
        return _PRODUCT_LIMIT if layer.weight.shape[1] > 1 or layer.groups == 1 else 127

    def weight_harm(self, node: Node, factors: Tensor | None) -> float:
        return self.rounders[node].least_harm(self.limit(node), factors) if node in self.rounders else 0
