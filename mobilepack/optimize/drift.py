"""How far rounding moves each layer's output on the whole, which its bias can take back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.optimize.choice import Choice
from mobilepack.optimize.network import Network, aten, operand
from mobilepack.optimize.plan import Range


def corrected_biases(
    network: Network,
    changed: Mapping[Node, tuple[Tensor, Tensor]],
    choice: Choice,
    samples: Iterable[Sequence[Tensor]],
    probe: Callable[[list[Tensor]], Tensor],
) -> dict[Node, Tensor]:
    """`changed` has layers' rounded weights and their biases, for inputs and outputs that are not rescaled.

    The rounded model runs beside the float one. Each bias follows the running mean of its layer's error, so all
    layers settle in one pass over the samples, and later ones see the earlier ones corrected. Positions count by
    their squared gradients: a plain mean is ruled by those where the next activation is flat.
    """
    weights = {operand(node, 1): weight for node, (weight, _) in changed.items()}
    shifts = {node: bias - network.layers[node].bias for node, (_, bias) in changed.items()}
    totals = {node: torch.full_like(shift, 1e-30) for node, shift in shifts.items()}

    def correct(node: Node, result: Tensor) -> None:
        axis, width = network.layers[node].channel_axis, len(shifts[node])
        # A detector's later layers may see other rows than in float.
        if node in gradients and result.shape == wanted[node].shape:
            errors = (result - wanted[node]).movedim(axis, -1).reshape(-1, width).add_(shifts[node])
            squares = gradients[node].movedim(axis, -1).reshape(-1, width).square()
            totals[node] += squares.sum(0)
            rate = 1.3 * (count + 1) / (count + 3)  # Early samples are believed less, and soon forgotten.
            shifts[node] -= rate * (errors.mul_(squares).sum(0) / totals[node]).nan_to_num(0, 0, 0)
        result.movedim(axis, -1).add_(shifts[node])

    def rounded(node: Node, args: tuple[Any, ...], result: Any) -> Tensor | None:
        if node in shifts:
            correct(node, result)
        if node not in choice.ranges:
            return None
        if node.target == aten.silu.default:
            result = args[0] * _through_byte(args[0].sigmoid(), Range(1 / 256, 0), None)
        return _through_byte(result, choice.ranges[node], choice.gains.get(node))

    for count, inputs in enumerate(samples):  # noqa: B007
        wanted, gradients = network.differentiate(inputs, shifts, probe, {})
        with torch.no_grad():
            network.run(inputs, rounded, weights)
    return {node: network.layers[node].bias + shift for node, shift in shifts.items()}


def _through_byte(value: Tensor, held: Range, gains: Tensor | None) -> Tensor:
    steps = held.step if gains is None else held.step * gains.reshape(-1, *[1] * (value.dim() - 2))
    return (value / steps).round_().clamp_(-held.zero, 255 - held.zero).mul_(steps)
