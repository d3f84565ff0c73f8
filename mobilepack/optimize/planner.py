"""From a studied model and an allowance of points to a plan."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.core import progress
from mobilepack.core.protocols import Abilities
from mobilepack.optimize import drift, weights
from mobilepack.optimize.choice import Choice
from mobilepack.optimize.network import Layer, Network, operand
from mobilepack.optimize.plan import Plan, Planned, Weight, as_rows
from mobilepack.optimize.study import Study

_SMALLEST_CONSTANT = 4096
_CORRECTING = 96  # samples
_HALF_BITS = 11
_FLOAT_DELAY = 2  # A linear layer takes about three times as long in float.
_BLIND = 0.05  # Below this allowance, a weight whose sensitivity is not known is no longer rounded to a byte.


def half_precision(network: Network) -> Plan:
    """Safe with no samples: weights with float16's precision, and float32's range."""
    large = {node: value for node, value in network.constants.items() if _is_weight(value, 256)}
    return Plan(
        network.program,
        "16-bit weights",
        {node.name: weights.shortened(value, _HALF_BITS) for node, value in large.items()},
    )


def _is_weight(value: Tensor, smallest: int) -> bool:
    """Masks and tables of indices or coordinates must stay exact."""
    if value.dtype != torch.float32 or value.dim() < 2 or value.numel() < smallest:
        return False
    return bool(value.abs().max() < 1e4 and value.min() < 0 and (value != value.round()).any())


class Planner:
    """For one format."""

    def __init__(self, study: Study, abilities: Abilities) -> None:
        self._study, self._abilities, self.goal = study, abilities, study.goal
        self._network, self._rounders, self._region = study.network, study.rounders, study.regions[abilities]

    def plan(self, allowance: float) -> Plan:
        """A plan that is predicted to lose `allowance` points."""
        for_inputs = allowance if self.goal == "speed" else allowance * 0.7
        choice = self._study.choosers[self._abilities].choose(
            for_inputs * (0.7 if self._region.dynamic else 1)
        )
        dynamic = self._dynamic(for_inputs * (0.7 if self._region.tensors else 1))
        for_weights = (
            0
            if self.goal == "speed"
            else allowance - (for_inputs if dynamic else min(choice.harm, for_inputs))
        )
        harm = for_weights / max(1, sum(rounder.layer.weight.numel() for rounder in self._rounders.values()))
        layers: dict[str, Planned] = {}
        for done, (node, layer) in enumerate(self._network.layers.items()):
            progress.report("Rounding the weights", done / len(self._network.layers))
            if node in dynamic:
                rounded = self._round(layer, harm, self._study.limit(node), dynamic[node])
                layers[node.name] = replace(rounded, input_factors=dynamic[node], dynamic=True)
            elif node in self._region.operators:
                layers[node.name] = self._between_ranges(layer, harm, choice)
            elif stored := self._stored(layer, harm, allowance):
                layers[node.name] = stored
        if choice.ranges and not harm:  # It would undo how the errors of coarse weights cancel.
            layers = self._without_drift(layers, choice)
        whole = [weight for weight in layers.values() if isinstance(weight, Weight)]
        bits = sum(_entropy(weight.levels) for weight in whole) / max(
            1, sum(weight.levels.numel() for weight in whole)
        )
        left = sum(
            self._network.layers[node].weight.numel() for node in set(self._region.dynamic) - set(dynamic)
        )
        kind = "int8 arithmetic" if choice.ranges or dynamic else "integer weights"
        return Plan(
            self._network.program,
            f"{kind} in {len(whole)} of {len(self._network.layers)} layers, {bits:.1f} bits a weight",
            self._constants(allowance),
            layers,
            {node.name: found for node, found in choice.ranges.items()},
            {node.name: gate for node, gate in choice.gates.items()},
            slowness=1 + choice.delay + _FLOAT_DELAY * left / max(self._network.weight_count, 1),
        )

    def _without_drift(self, layers: dict[str, Planned], choice: Choice) -> dict[str, Planned]:
        progress.report("Correcting the biases")
        changed, gains = {}, {}
        for node, layer in self._network.layers.items():
            if (planned := layers.get(node.name)) and not layer.is_embedding:
                weight, bias = (planned.values, planned.bias) if isinstance(planned, Weight) else planned
                assert bias is not None
                factors = planned.input_factors if isinstance(planned, Weight) else None
                written = self._region.operators[node][1] if node in self._region.operators else node
                gains[node] = choice.gains.get(written, torch.ones_like(layer.bias))
                source = choice.gains.get(layer.source) if factors is None else 1 / factors
                weight = _divided(replace(layer, weight=weight), source)
                changed[node] = weight * as_rows(gains[node], weight), bias * gains[node]
        generator = torch.Generator().manual_seed(self._study.split.seed)
        corrected = dict(layers)
        for node, bias in drift.corrected_biases(
            self._network,
            changed,
            choice,
            self._study.split.calibration(_CORRECTING),
            lambda outputs: self._study.probe(outputs, generator),
        ).items():
            old, bias = layers[node.name], bias / gains[node]
            corrected[node.name] = replace(old, bias=bias) if isinstance(old, Weight) else (old[0], bias)
        return corrected

    def _round(
        self, layer: Layer, harm: float, limit: int, factors: Tensor | None, finest: Tensor | float = 1e-20
    ) -> Weight:
        if rounder := self._rounders.get(layer.node):
            return rounder.round(harm, limit, factors, finest)
        plain = weights.nearest(_divided(layer, factors), limit, finest)
        return replace(plain, bias=None if layer.is_embedding else layer.bias)

    def _between_ranges(self, layer: Layer, harm: float, choice: Choice) -> Planned:
        """A layer with the gains of its input and output folded in."""
        written = self._region.operators[layer.node][1]
        factors = 1 / choice.gains[layer.source] if layer.source in choice.gains else None
        gains = choice.gains.get(written, torch.ones_like(layer.bias))
        if layer.source not in choice.ranges or written not in choice.ranges:
            weight = _divided(layer, factors) / as_rows(gains, layer.weight)
            return weights.shortened(weight, 16 if self.goal == "speed" else _HALF_BITS), layer.bias / gains
        # The kernel adds the bias as a 32-bit number of its products' steps, and the result is scaled in float32.
        finest = (layer.bias.abs() / 2**28).clamp_min(1e-12) / choice.ranges[layer.source].step
        finest = torch.maximum(
            finest, gains * choice.ranges[written].step / choice.ranges[layer.source].step / 2**24
        )
        rounded = self._round(layer, harm, self._study.limit(layer.node), factors, finest)
        assert rounded.bias is not None
        return Weight(rounded.levels, rounded.steps / gains, rounded.bias / gains)

    def _stored(self, layer: Layer, harm: float, allowance: float) -> Weight | None:
        """Integer weights for a layer that computes in float; None if it is too fragile, or would be slower."""
        if not layer.is_embedding and (self.goal == "speed" or not self._abilities.integer_weights):
            return None
        rounder = self._rounders.get(layer.node)
        if rounder is None:
            return self._round(layer, 0, 127, None) if allowance > _BLIND else None
        factors = rounder.balancing_factors()
        if rounder.least_harm(127, factors) > allowance / 20 + 2 * harm * layer.weight.numel():
            return None
        return replace(rounder.round(harm, 127, factors), input_factors=factors)

    def _dynamic(self, allowance: float) -> dict[Node, Tensor | None]:
        """The layers that quantize their input as they run, each with the factors that tame its outliers."""
        offers = []
        for node in self._region.dynamic:
            seen = self._study.last_axes[operand(node)]
            if not seen.lows:
                continue
            lows, highs = torch.stack(seen.lows).clamp_max(0), torch.stack(seen.highs).clamp_min(0)
            peaks = torch.maximum(-lows, highs).amax(0)
            taming = weights.shortened((peaks / peaks.median().clamp_min(1e-30)).clamp_min(1) ** -0.7, 3)
            harms = []
            for factors in (torch.ones_like(taming), taming):
                steps = ((highs * factors).amax(1) - (lows * factors).amin(1)) / 255
                harms.append(
                    float(steps.square().mean() * (seen.costs / factors**2).sum()) / 12
                    + self._study.weight_harm(node, factors)
                )
            tamed = harms[0] - harms[1] > allowance / (4 * len(self._region.dynamic))
            offers.append((harms[tamed], node, taming if tamed else None))
        offers.sort(key=lambda offer: offer[0] / self._network.layers[offer[1]].weight.numel())
        chosen = {}
        for harm, node, factors_kept in offers:
            if harm <= allowance:
                allowance -= harm
                chosen[node] = factors_kept
        return chosen

    def _constants(self, allowance: float) -> dict[str, Tensor | Weight]:
        """Weights that belong to no layer: recurrent, transposed and shared ones."""
        if self.goal == "speed":
            return {}
        whole = allowance > _BLIND and self._abilities.integer_weights
        return {
            node.name: weights.nearest(value)
            if whole and len(value) > 1
            else weights.shortened(value, _HALF_BITS)
            for node, value in self._network.constants.items()
            if _is_weight(value, _SMALLEST_CONSTANT)
            and not any(user in self._network.layers for user in node.users)
        }


def _divided(layer: Layer, factors: Tensor | None) -> Tensor:
    """The weight that reads an input multiplied by `factors`."""
    return (
        layer.weight
        if factors is None
        else (layer.matrix / layer.by_column(factors)[:, None]).reshape(layer.weight.shape)
    )


def _entropy(levels: Tensor) -> float:
    counts = torch.bincount(levels.flatten().view(torch.uint8)).double()
    return float(-torch.xlogy(counts, counts / levels.numel()).sum()) / 0.6931
