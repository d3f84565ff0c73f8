"""One layer's weights as integers: a step for each channel from its sensitivity, then rounding with feedback."""

from __future__ import annotations

import torch
from torch import Tensor

from mobilepack.optimize import feedback
from mobilepack.optimize.curvature import Curvature, diagonal, magnitudes
from mobilepack.optimize.network import Layer
from mobilepack.optimize.plan import Weight, as_rows

# Equal harm from every weight wants steps that follow sensitivity alone (1). But deflate codes a whole stretch
# with one table, which suits channels whose integers are equally spread (0.5).
_SENSITIVITY = 0.85
_UNSEEN = (
    0.03  # A channel that the samples left idle may matter to others: it gets this share of the usual weight.
)
_POSITIONS = 8192
_HEADROOM = 0.9  # Feedback moves a weight past its channel's largest.


def shortened(values: Tensor, bits: int) -> Tensor:
    """Floats with only so many significant bits, whose other bytes are zero and deflate away."""
    fraction, exponent = torch.frexp(values)
    short = torch.ldexp((fraction * 2**bits).round() / 2**bits, exponent)
    return torch.where(short.isfinite(), short, values)


def nearest(weight: Tensor, limit: int = 127, finest: Tensor | float = 1e-20) -> Weight:
    """Plain rounding, for a weight whose sensitivity is not known."""
    steps = torch.maximum(weight.flatten(1).abs().amax(1) / limit, torch.as_tensor(finest))
    return Weight((weight / as_rows(steps, weight)).round().to(torch.int8), steps)


def _with_floor(own: Tensor, sizes: Tensor, share: float = _UNSEEN) -> Tensor:
    squares = sizes.square()
    return own + share * (own * squares).mean() / (squares + 0.1 * squares.median())


def _factorized(
    factor: Tensor, sizes: Tensor, evidence: float, prior: Tensor | None
) -> tuple[Tensor | None, Tensor]:
    """Correlations are believed as far as there is evidence for them. Works in the factor's own memory."""
    floored = _with_floor(diagonal(factor), sizes) + 1e-30
    if factor.dim() == 2:
        return None, floored
    doubt = 0.01 + 0.45 * factor.shape[1] / (evidence + factor.shape[1])
    roots = floored.sqrt()
    factor.div_(roots[:, None]).div_(roots[..., None]).mul_(1 - doubt)
    if prior is not None:
        unit = torch.nn.functional.normalize(prior, dim=0)
        factor[0].addmm_(unit.T, unit, alpha=0.6 * doubt)
    factor.diagonal(dim1=1, dim2=2).fill_(1)
    upper, variances = feedback.factorize(factor)
    return factor.copy_(upper).mul_(roots[..., None]).div_(roots[:, None]), variances * floored


class Rounder:
    """Takes over the curvature's memory."""

    def __init__(self, layer: Layer, curvature: Curvature) -> None:
        self.layer, self._mean, self._bias_cost = layer, curvature.mean, curvature.bias
        row_sizes, self._column_sizes = magnitudes(layer.matrix)
        groups, height, width = layer.matrix.shape
        # What a trained layer reads lies mostly along its own rows, which speak for the samples that are missing.
        prior = layer.matrix[0] / row_sizes[0, :, None] if groups == 1 and 2 * height >= width else None
        self._columns, self._column_costs = _factorized(
            curvature.columns, self._column_sizes, curvature.evidence, prior
        )
        rows = curvature.rows
        if any(user.op == "output" for user in layer.node.users):
            # Which classes the samples happen to show says nothing of which will matter.
            rows = _with_floor(diagonal(rows), row_sizes, share=3) / 2
        elif layer.is_embedding:
            # A third of the words to come are new. A short table holds positions, each of which longer inputs use.
            rows = (
                _with_floor(rows, row_sizes, share=0.3)
                if height > _POSITIONS
                else rows.clamp_min(rows[rows > 0].median())
            )
        self._rows, self._row_costs = _factorized(rows, row_sizes, curvature.evidence, None)

    def balancing_factors(self) -> Tensor | None:
        """What to multiply the input channels by, where they differ enough to pay for the extra operator."""
        layer = self.layer
        if layer.groups > 1 or layer.is_embedding:
            return None
        costs, squares = (
            v.reshape(layer.weight.shape[1], -1).mean(1)
            for v in (self._column_costs, self._column_sizes.square())
        )
        factors = costs ** (-_SENSITIVITY / 2) * squares ** ((1 - _SENSITIVITY) / 2)
        factors = shortened((factors / factors.median()).clamp(1e-4, 1e4), 2)
        ratio = costs.mean() * squares.mean() / ((costs * factors**2).mean() * (squares / factors**2).mean())
        bits = float(ratio.log2() / 2)
        return factors if bits > 0.25 and bits * layer.weight[:, 0].numel() > 16 else None

    def _scaled(self, factors: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The columns' factors, the matrix that reads an input multiplied by them, and the cost of its rows' errors."""
        columns = torch.ones_like(self._column_costs) if factors is None else self.layer.by_column(factors)
        costs = self._row_costs * (self._column_costs * columns.square()).mean(1, keepdim=True)
        return columns, self.layer.matrix / columns[:, None], costs.clamp_min(1e-30)

    def least_harm(self, limit: int, factors: Tensor | None = None) -> float:
        """The points that this layer loses with the finest steps that `limit` allows."""
        _, matrix, costs = self._scaled(factors)
        return float((costs * (matrix.abs().amax(2) / limit).square()).sum()) * matrix.shape[2] / 12

    def round(
        self, harm: float, limit: int, factors: Tensor | None = None, finest: Tensor | float = 1e-20
    ) -> Weight:
        """`harm` is the points that each weight may cost. The input will be multiplied by `factors`."""
        columns, matrix, costs = self._scaled(factors)
        steps = costs ** (-_SENSITIVITY / 2) * (matrix.square().mean(2) + 1e-30) ** ((1 - _SENSITIVITY) / 2)
        steps *= (12 * harm / (steps.square() * costs).mean()).sqrt()
        least = torch.maximum(matrix.abs().amax(2).flatten() / (limit * _HEADROOM), torch.as_tensor(finest))
        steps = shortened(torch.maximum(steps, least.reshape(steps.shape)), 3 if harm else 6)
        values = matrix / steps[..., None]
        if self._columns is None:
            levels = values.round().clamp(-limit, limit)
        elif self._rows is None or not harm:
            levels = feedback.round_along_rows(values, _rescaled(self._columns, columns), limit)
        else:
            factors_of = _rescaled(self._rows, steps)[0], _rescaled(self._columns, columns)[0]
            levels = feedback.round_both_ways(values[0], *factors_of, limit)[None]
        error = (levels - values) * steps[..., None]
        bias = self.layer.bias - (error @ (self._mean * columns)[..., None]).flatten()
        if harm:  # A bias may cost what a weight does.
            grid = (
                torch.minimum((12 * harm / self._bias_cost).sqrt(), bias.abs() / 16)
                .clamp_min(1e-30)
                .log2()
                .floor()
                .exp2()
            )
            bias = (bias / grid).round() * grid
        whole = levels.reshape(self.layer.weight.shape).to(torch.int8).contiguous()
        return Weight(whole, steps.flatten(), None if self.layer.is_embedding else bias)


def _rescaled(upper: Tensor, scales: Tensor) -> Tensor:
    return (upper * scales[..., None]).div_(scales[:, None])
