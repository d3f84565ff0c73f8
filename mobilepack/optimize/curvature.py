"""How much an error in each weight moves the model's outputs.

A layer's error E costs about trace(rows @ E @ columns @ E.T). The two factors are the nearest Kronecker product to the
covariance of the weight's gradient, under random probes of the outputs. Whole-sample gradients, rather than each
position's inputs, keep what pooling does: errors that agree across an image add up, and the others cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.optimize import backward
from mobilepack.optimize.network import Layer, Network, operand, shape
from mobilepack.optimize.seen import Seen

Probe = Callable[[list[Tensor], torch.Generator], Tensor]
"""A random linear function of the outputs, whose mean squared change is the harm done to them."""

_SKETCH = 32  # Rows kept of each sample's gradient.
_BATCH = 512  # Rows per update of a factor, enough for the matrix product to run at full speed.


@dataclass
class Curvature:
    rows: Tensor
    """groups x m x m, or groups x m where only the diagonal is kept."""
    columns: Tensor
    """groups x n x n, or groups x n."""
    mean: Tensor
    """groups x n, the mean input. What an error does to that is moved into the bias, so it costs nothing."""
    bias: Tensor
    """The cost of a squared error in each bias."""
    evidence: float
    """About how many independent vectors the factors were estimated from."""


class _Gram:
    def __init__(self, groups: int, width: int, full: bool) -> None:
        self.total = torch.zeros((groups, width, width) if full else (groups, width))
        self.pending: list[Tensor] = []

    def add(self, vectors: Tensor) -> None:
        if self.total.dim() == 2:
            self.total += vectors.square().sum(1)
            return
        self.pending.append(vectors)
        if len(self.pending) * vectors.shape[1] >= _BATCH or len(self.pending) >= 64:
            self.flush()

    def flush(self) -> Tensor:
        if self.pending:
            vectors = torch.cat(self.pending, 1)
            self.pending.clear()
            if len(vectors) > 1:
                self.total.baddbmm_(vectors.mT, vectors)
            else:
                array = vectors[0].numpy()
                self.total[0] += torch.from_numpy(
                    array.T @ array
                )  # NumPy sees the symmetry and does half the work.
        return self.total


def diagonal(factor: Tensor) -> Tensor:
    return factor if factor.dim() == 2 else factor.diagonal(dim1=1, dim2=2)


def magnitudes(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Row and column factors whose product is near each weight's typical size. None is zero."""
    squares = matrix.square()
    rows = squares.mean(2)
    rows = rows + 1e-6 * rows.median() + 1e-20
    columns = (squares / rows[..., None]).mean(1) if matrix.shape[1] >= 8 else torch.ones_like(squares[:, 0])
    return rows.sqrt(), (columns + 1e-6).sqrt()


class _Sums:
    def __init__(
        self, layer: Layer, mean: Tensor, widest: tuple[int, int], generator: torch.Generator
    ) -> None:
        groups, height, width = layer.matrix.shape
        self.layer, self.mean, self.generator = layer, mean, generator
        self.rows = _Gram(groups, height, groups == 1 and height <= widest[0] and not layer.is_embedding)
        self.columns = _Gram(groups, width, width <= widest[1])
        self.row_size, self.column_size = magnitudes(layer.matrix)
        self.bias = torch.zeros(groups * height)
        self.evidence = 0.0

    def _mixer(self, sizes: Tensor, count: int) -> Tensor:
        """Random combinations, weighted so that rescaling a channel changes nothing."""
        width = sizes.shape[1]
        if width <= count:
            return torch.diag_embed(sizes)
        signs = torch.randint(2, (1, count, width), generator=self.generator) * 2 - 1
        return cast(Tensor, signs * sizes[:, None] / count**0.5)

    def add(self, source: Tensor, output_gradient: Tensor, weight_gradient: Tensor | None) -> None:
        groups, height, width = self.layer.matrix.shape
        if self.layer.is_embedding:
            vectors, ids = output_gradient.reshape(-1, width), source.flatten().long()
            self.columns.add((vectors * self.row_size[0, ids, None])[None])
            self.rows.total[0].index_add_(0, ids, (vectors * self.column_size).square().sum(1))
            self.evidence += len(ids)
            return
        g = output_gradient.movedim(self.layer.channel_axis, -1).reshape(-1, groups * height)
        total = g.sum(0)
        self.bias += total.square()
        count = min(_SKETCH, len(g))
        if (
            weight_gradient is None
        ):  # Each output position has one input position, so the gradient is g.T @ x.
            x = source.movedim(self.layer.channel_axis, -1).reshape(-1, width) - self.mean
            if len(g) == 1:
                left, right = (
                    (g * self.row_size).norm()[None, None],
                    (x * self.column_size).norm()[None, None],
                )
            else:
                left, right = (
                    self._mixer(self.row_size, count)[0] @ g.T,
                    self._mixer(self.column_size, count)[0] @ x.T,
                )
            self.columns.add((left @ x)[None])
            self.rows.add((right @ g)[None])
        else:
            gradient = weight_gradient.reshape(groups, height, width).baddbmm_(
                total.reshape(groups, height, 1), self.mean[:, None], alpha=-1
            )
            self.columns.add(self._mixer(self.row_size, count) @ gradient)
            self.rows.add(self._mixer(self.column_size, count) @ gradient.mT)
        self.evidence += min(count, height)

    def result(self, samples: int) -> Curvature:
        rows, columns = self.rows.flush(), self.columns.flush()
        # Each factor holds the gradient's whole energy, which their product must hold only once.
        energy = (diagonal(columns) * self.column_size.square()).sum(1).clamp_min(1e-30)
        return Curvature(
            rows.div_(samples),
            columns.div_(energy.reshape(-1, *[1] * (columns.dim() - 1))),
            self.mean,
            self.bias / samples,
            self.evidence,
        )


def input_means(network: Network, samples: Iterable[Sequence[Tensor]]) -> dict[Node, Tensor]:
    """The mean of what each weight multiplies, zero padding included."""
    sums = {node: torch.zeros_like(layer.matrix[:, 0]) for node, layer in network.layers.items()}
    count = 0

    def tap(node: Any, args: tuple[Any, ...], result: Any) -> None:
        layer = network.layers.get(node)
        if not layer or layer.is_embedding or not result.numel():
            return
        if _is_pointwise(layer):
            sums[node] += args[0].movedim(layer.channel_axis, -1).reshape(-1, layer.weight.shape[1]).mean(0)
            return
        row = torch.zeros(layer.groups, *layer.weight.shape[1:], requires_grad=True)
        [mean] = backward.gradients(node.target(args[0], row, None, *args[3:]).mean() * layer.groups, [row])
        assert mean is not None
        sums[node] += mean.reshape(layer.groups, -1)

    for inputs in samples:
        network.run(inputs, tap)
        count += 1
    return {node: total.nan_to_num(0, 0, 0) / count for node, total in sums.items()}


class Survey:
    """One forward and one backward pass for each sample, from which all the statistics come."""

    def __init__(
        self,
        network: Network,
        means: dict[Node, Tensor],
        widest: tuple[int, int],
        watched: Iterable[tuple[Node, int]],
        seed: int,
    ) -> None:
        """A factor wider than `widest` (rows, columns) keeps only its diagonal. `watched` has channel axes."""
        self._network, self._count = network, 0
        self._generator = torch.Generator().manual_seed(seed)
        self._sums = {
            node: _Sums(layer, means[node], widest, self._generator) for node, layer in network.layers.items()
        }
        self._spatial = {
            operand(node, 1): layer.weight.detach().requires_grad_()
            for node, layer in network.layers.items()
            if not _is_pointwise(layer)
        }
        self.seen = {key: Seen() for key in watched}

    def add(self, inputs: Sequence[Tensor], probe: Probe, watching: bool) -> None:
        watched = self.seen if watching else {}
        wanted = dict.fromkeys([*self._sums, *(node for node, _ in watched)])
        values, gradients = self._network.differentiate(
            inputs, wanted, lambda outputs: probe(outputs, self._generator), self._spatial
        )
        self._count += 1
        for node, sums in self._sums.items():
            weight = None if _is_pointwise(sums.layer) else operand(node, 1)
            if node in gradients and (weight is None or weight in gradients):
                sums.add(values[sums.layer.source], gradients[node], gradients[weight] if weight else None)
        for (node, axis), seen in watched.items():
            if values[node].numel():
                seen.add(values[node], gradients.get(node), axis)

    def curvatures(self) -> dict[Node, Curvature]:
        """Layers that no gradient reached are left out."""
        found = {node: sums.result(self._count) for node, sums in self._sums.items()}
        return {node: one for node, one in found.items() if 0 < float(one.rows.max()) < torch.inf}


def _is_pointwise(layer: Layer) -> bool:
    if layer.channel_axis == -1:
        return True
    return (
        layer.groups == 1
        and layer.weight[0, 0].numel() == 1
        and str(shape(layer.node)[layer.channel_axis + 1 :])
        == str(shape(layer.source)[layer.channel_axis + 1 :])
    )
