"""Rounding with error feedback: each weight is rounded so as to cancel the errors of those before it.

Write the curvature's factors as U D U.T with U unit upper triangular. An error E then costs the weighted sum of squares
of U_rows.T @ E @ U_columns, each of whose entries is one weight's error plus terms from weights above and to its left.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

_TILE = 32


def factorize(factor: Tensor) -> tuple[Tensor, Tensor]:
    """U and the diagonal of D, for a batch of positive definite matrices."""
    upper = torch.linalg.cholesky(factor.flip(1, 2)).flip(1, 2)
    roots = upper.diagonal(dim1=1, dim2=2).clone()
    return upper.div_(roots[:, None]), roots.square()


def round_along_rows(values: Tensor, columns: Tensor, limit: int) -> Tensor:
    """Integers for groups x m x n `values`, with feedback from column to column."""
    wanted = values.mT.contiguous()
    levels, errors = torch.empty_like(wanted), torch.empty_like(wanted)
    for start in range(0, wanted.shape[1], _TILE):
        block = slice(start, start + _TILE)
        targets = wanted[:, block] - columns[:, :start, block].mT @ errors[:, :start]
        for offset in range(targets.shape[1]):
            at = start + offset
            levels[:, at] = targets[:, offset].round().clamp_(-limit, limit)
            errors[:, at] = levels[:, at] - wanted[:, at]
            targets -= columns[:, at, block, None] * errors[:, at, None]
    return levels.mT


def round_both_ways(values: Tensor, rows: Tensor, columns: Tensor, limit: int) -> Tensor:
    """Integers for m x n `values`, with feedback along both axes.

    The entries of one antidiagonal do not depend on each other, so tiles, and the entries within them, go as a wave.
    """
    height, width = values.shape
    down, across = -height % _TILE, -width % _TILE
    values, rows, columns = (
        pad(values, (0, across, 0, down)),
        pad(rows, (0, down, 0, down)),
        pad(columns, (0, across, 0, across)),
    )
    errors, spread = torch.zeros_like(values), torch.zeros_like(values)  # spread = errors @ columns
    tall, wide = len(rows) // _TILE, len(columns) // _TILE
    for wave in range(tall + wide - 1):
        tiles = [(_span(i), _span(wave - i)) for i in range(max(0, wave - wide + 1), min(tall, wave + 1))]
        for i, j in tiles:
            spread[i, j] = errors[i, : j.start] @ columns[: j.start, j]
        right = torch.stack([columns[j, j] for _, j in tiles])
        done = _round_tiles(
            torch.stack([values[i, j] for i, j in tiles]),
            torch.stack([rows[: i.stop, i].T @ spread[: i.stop, j] for i, j in tiles]),
            torch.stack([rows[i, i].T for i, _ in tiles]),
            right,
            limit,
        )
        for (i, j), error, spreading in zip(tiles, done, done @ right, strict=True):
            errors[i, j] = error
            spread[i, j] += spreading
    return (values + errors).round()[:height, :width]


def _span(index: int) -> slice:
    return slice(index * _TILE, (index + 1) * _TILE)


def _round_tiles(values: Tensor, carried: Tensor, left: Tensor, right: Tensor, limit: int) -> Tensor:
    """The errors of a batch of tiles. NumPy, because its cost per call is a fraction of PyTorch's."""
    count = len(values)
    wanted, targets = values.numpy().reshape(count, -1), (values - carried).numpy().reshape(count, -1)
    above, beside = left.numpy(), right.numpy()
    errors = torch.zeros_like(values)
    flat = errors.numpy().reshape(count, -1)
    spread = torch.zeros_like(values).numpy()
    for wave in range(2 * _TILE - 1):
        first, last = max(0, wave - _TILE + 1), min(_TILE - 1, wave)
        cells = slice(first * _TILE + wave - first, last * _TILE + wave - last + 1, _TILE - 1)
        i, j = slice(first, last + 1), slice(wave - last, wave - first + 1)
        feedback = np.einsum("bik,bki->bi", above[:, i], spread[:, :, j][:, :, ::-1])
        error = (
            np.minimum(np.maximum(np.rint(targets[:, cells] - feedback), -limit), limit) - wanted[:, cells]
        )
        flat[:, cells] = error
        spread[:, i] += error[:, :, None] * beside[:, j][:, ::-1]
    return errors
