"""Tensors and numbers whose size depends on the data, held in tensors of a fixed size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


class Unsupported(Exception):
    """No fixed-shape form is known for this use of an operator."""


class Rows:
    """Which positions along an axis hold real entries. They are in order, but need not be side by side.

    So selecting by a mask moves no data. Entries are packed to the front only when something needs them there.
    """

    def __init__(self, mask: Tensor, packed: bool = False) -> None:
        self.mask, self.packed, self.bound = mask, packed, mask.shape[0]
        self._fronts: dict[str, tuple[Tensor | None, Rows]] = {}

    @classmethod
    def first(cls, count: Tensor, bound: Any) -> "Rows":
        return cls(torch.arange(bound) < count, packed=True)

    @cached_property
    def ones(self) -> Tensor:
        """The mask in floats, which every runtime can move and add."""
        return self.mask.float()

    @cached_property
    def count(self) -> Tensor:
        return self.ones.sum().long()

    @cached_property
    def ranks(self) -> Tensor:
        """For each position, its entry's index in the real tensor."""
        return torch.relu(self.ones.cumsum(0) - 1).long()

    def front(self, limit: Any = None) -> "tuple[Tensor | None, Rows]":
        """The positions of the first entries (None if they are already first), and the rows that they make."""
        size = self.bound if limit is None else least(limit, self.bound)
        if self.packed and str(size) == str(self.bound):
            return None, self
        if str(size) not in self._fronts:
            earliest = self.ones * (self.bound - torch.arange(self.bound))
            positions = None if self.packed else earliest.topk(size)[1]
            self._fronts[str(size)] = positions, Rows.first(self.count, size)
        return self._fronts[str(size)]

    def along(self, dim: int, rank: int) -> Tensor:
        return (
            self.mask.reshape([-1 if axis == dim else 1 for axis in range(rank)]) if rank > 1 else self.mask
        )


@dataclass(frozen=True)
class Positions:
    """Says of indices that they count padding too, and so are always in range."""

    into: Rows | None
    unmoved: bool = False
    """Each index is its own position, so indexing by them only narrows a mask."""


@dataclass(frozen=True, eq=False)
class Padded:
    """Padding may hold anything, NaN included."""

    data: Tensor
    rows: dict[int, Rows] = field(default_factory=dict)
    positions: Positions | None = None

    def real(self) -> "Padded":
        """With indices as the model counts them."""
        into = self.positions.into if self.positions else None
        if into is None or into.packed:
            return Padded(self.data, self.rows)
        return Padded(take(into.ranks, 0, self.data), self.rows)

    def packed(self, dim: int, limit: Any = None) -> "Padded":
        if dim not in self.rows:
            return self
        order, rows = self.rows[dim].front(limit)
        if rows is self.rows[dim]:
            return self
        data = self.data.narrow(dim, 0, rows.bound) if order is None else take(self.data, dim, order)
        return Padded(data, self.rows | {dim: rows}, moved(self.positions))

    def filled(self, dims: Sequence[int], value: float) -> Tensor:
        data = self.data
        for dim in set(dims) & self.rows.keys():
            mask = self.rows[dim].along(dim, data.dim())
            if data.dtype == torch.bool:
                data = data | ~mask if value > 0 else data & mask
            else:
                within = value if data.is_floating_point() else int(max(-_INT, min(value, _INT)))
                data = torch.where(mask, data, torch.full((), within, dtype=data.dtype))
        return data


_INT = 2**31 - 1  # some runtimes hold every integer in 32 bits


@dataclass(eq=False)
class Number:
    """What was a Python number."""

    compute: Callable[[], Tensor]
    bound: Any = None
    known_rows: Rows | None = None

    @cached_property
    def value(self) -> Tensor:
        return self.compute()

    @cached_property
    def rows(self) -> Rows:
        """An axis of this size."""
        if self.known_rows is None and self.bound is None:
            raise Unsupported("nothing bounds its size: add torch._check(size <= limit) before it")
        return self.known_rows or Rows.first(self.value, self.bound)


def lift(value: Any) -> Padded:
    return value if isinstance(value, Padded) else Padded(value)


def scalar(value: Any) -> Any:
    return value.value if isinstance(value, Number) else value


def moved(positions: Positions | None) -> Positions | None:
    return positions and Positions(positions.into)


def highest(size: Any) -> Any:
    """The most that export knows a symbolic size to be; infinite if it does not."""
    return size.node.shape_env.bound_sympy(size.node.expr).upper


def least(first: Any, second: Any) -> Any:
    """Sizes are symbolic on a dynamic axis."""
    return torch.sym_min(first, second)


def take(data: Tensor, dim: int, index: Tensor) -> Tensor:
    """`data` indexed along one axis, by the one gather that all runtimes have."""
    if data.dtype == torch.bool:
        return take(data.float(), dim, index) > 0
    if index.dim() == 1:
        return data.index_select(dim, index)
    taken = data.index_select(dim, index.reshape(-1))
    return taken.reshape(*data.shape[:dim], *index.shape, *data.shape[dim + 1 :])


def align(values: list[Padded], axes: Sequence[tuple[int, int]]) -> Rows:
    """Give these axes, each (index into `values`, dim), the same rows. In the model they have the same size."""
    found = [values[index].rows[dim] for index, dim in axes]
    if any(rows is not found[0] for rows in found):
        bound = found[0].bound
        for rows in found:
            bound = least(bound, rows.bound)
        for index, dim in axes:
            values[index] = values[index].packed(dim, bound)
    shared = values[axes[0][0]].rows[axes[0][1]]
    for index, dim in axes:
        value = values[index]
        values[index] = Padded(value.data, value.rows | {dim: shared}, value.positions)
    return shared


def broadcast(values: list[Padded], but: int | None = None) -> dict[int, Rows]:
    """Align the axes that broadcasting pairs, and return the result's rows."""
    rank = max(value.data.dim() for value in values)
    rows = {}
    for axis in range(rank):
        dims = [(index, axis - rank + value.data.dim()) for index, value in enumerate(values)]
        if axis != but and (varying := [(index, dim) for index, dim in dims if dim in values[index].rows]):
            rows[axis] = align(values, varying)
    return rows
