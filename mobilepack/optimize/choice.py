"""Which tensors stay float and which are rescaled: the least time that keeps the harm within an allowance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from torch import Tensor
from torch.fx import Node

from mobilepack.optimize.activations import GATED, Region
from mobilepack.optimize.plan import Gate, Range
from mobilepack.optimize.ranges import Ranges
from mobilepack.optimize.seen import Seen

WeightHarm = Callable[[Node, Tensor | None], float]
"""The points that a layer's int8 weights lose, when its input is multiplied by these factors."""

# Times, in int8 products, from profiles of XNNPACK.
_FLOAT_PRODUCT = 4
_FLOAT_WEIGHT = 25  # A layer that reads each weight once waits for memory.
_PASS = 16  # over one element: converting it, or moving four bytes in place of one
_RESCALED_GATE = 90  # Two products for each element, in place of one look-up in a table.
_WORTH = 0.1  # The whole allowance is not worth spending for less than this share of the time.


@dataclass(frozen=True)
class Choice:
    ranges: dict[Node, Range]
    gains: dict[Node, Tensor]
    """A tensor holds each channel divided by its gain."""
    gates: dict[Node, Gate]
    harm: float
    delay: float
    """What the exceptions add to the time, as a share of the time with none."""


class Chooser:
    """A local search on time plus harm at a price, which rises until the harm fits."""

    def __init__(
        self,
        region: Region,
        seen: Mapping[Node, Seen],
        ranges: Ranges,
        weight_harm: WeightHarm,
        for_size: bool,
    ) -> None:
        self._region, self._ranges = region, ranges
        self._sizes = {tensor: seen[tensor].size for tensor in region.tensors}
        self._harms = [
            {tensor: one.harm for tensor, one in side.items()} for side in (ranges.plain, ranges.rescaled)
        ]
        self._tensors = {node: [*reads, written] for node, (reads, written) in region.operators.items()}
        self._touching: dict[Node, list[Node]] = defaultdict(list)
        self._in_float: dict[Node, float] = {}
        """The time that each operator adds when it is float."""
        self._weights: dict[Node, tuple[float, float]] = {}
        """The harm of a layer's int8 weights, for a plain input and a rescaled one."""
        for node, tensors in self._tensors.items():
            for tensor in tensors:
                self._touching[tensor].append(node)
            self._in_float[node] = _PASS * max(self._sizes[tensor] for tensor in tensors)
            if layer := region.network.layers.get(node):
                self._in_float[node] += (
                    _FLOAT_PRODUCT * self._sizes[tensors[-1]] * layer.weight[0].numel()
                    + _FLOAT_WEIGHT * (1000 if for_size else 1) * layer.weight.numel()
                )
                gains = option.gains if (option := ranges.rescaled.get(layer.source)) else None
                self._weights[node] = (
                    weight_harm(node, None),
                    weight_harm(node, None if gains is None else 1 / gains),
                )
        self._floats: set[Node] = set()
        self._rescaled: set[Node] = set()

    def choose(self, allowance: float) -> Choice:
        self._floats, self._rescaled = set(self._sizes) - set(self._ranges.plain), set()
        moves = [(self._rescaled, family) for family in self._ranges.families]
        moves += [(self._floats, [tensor]) for tensor in self._ranges.plain]
        # A layer's output and its activation often pay off only together.
        moves += [
            (self._floats, tensors)
            for node, tensors in self._tensors.items()
            if node.target in GATED and self._floats.isdisjoint(tensors)
        ]
        fastest = sum(self._in_float.values()) / _FLOAT_PRODUCT + 1
        price = first = _WORTH * fastest / allowance
        while True:
            while sum(self._improves(state, tensors, price) for state, tensors in moves):
                pass
            time, harm = self._measure(self._tensors)
            if harm <= allowance or price > 1e9 * first:
                return self._settle(harm, time / fastest)
            price *= 1.3

    def _improves(self, state: set[Node], tensors: list[Node], price: float) -> bool:
        """Move the tensors into `state` or out of it, if that pays."""
        operators = dict.fromkeys(node for tensor in tensors for node in self._touching[tensor])
        time, harm = self._measure(operators)
        state.symmetric_difference_update(tensors)
        new_time, new_harm = self._measure(operators)
        if better := new_time + price * new_harm < (time + price * harm) * (1 - 1e-9):
            return better
        state.symmetric_difference_update(tensors)
        return False

    def _in_bytes(self, node: Node) -> bool:
        return self._floats.isdisjoint(self._tensors[node])

    def _measure(self, operators: Iterable[Node]) -> tuple[float, float]:
        """The added time and the harm of these operators and their tensors."""
        time = harm = 0.0
        tensors: dict[Node, None] = {}
        for node in operators:
            source = self._tensors[node][0]
            tensors.update(dict.fromkeys(self._tensors[node]))
            if not self._in_bytes(node):
                time += self._in_float[node]
            elif node in self._weights:
                harm += self._weights[node][source in self._rescaled]
            if node.target in GATED and source in self._rescaled:
                time += _RESCALED_GATE * self._sizes[source]
        for tensor in tensors:
            kinds = {self._in_bytes(node) for node in self._touching[tensor]}
            if True in kinds:
                harm += self._harms[tensor in self._rescaled][tensor]
                time += _PASS * self._sizes[tensor] * (len(kinds) - 1)
        return time, harm

    def _settle(self, harm: float, delay: float) -> Choice:
        """Ranges only where an int8 operator reads or writes: elsewhere they would cost time and accuracy."""
        options = self._ranges.plain | {tensor: self._ranges.rescaled[tensor] for tensor in self._rescaled}
        gains = {tensor: one.gains for tensor, one in options.items() if one.gains is not None}
        ranges: dict[Node, Range] = {}
        gates = {}
        for node, (reads, written) in self._region.operators.items():
            moves = self._region.same_range(node)
            if self._in_bytes(node) and (not moves or reads[0] in ranges):
                for tensor in (*reads, written):
                    ranges.setdefault(tensor, options[tensor].held)
                if moves:
                    ranges[written] = ranges[reads[0]]
            if node.target in GATED:
                low, high = GATED[node.target]
                zero = int(254 * low / (low - high))
                gates[node] = Gate(Range(-low / zero, zero), gains.get(node))
        return Choice(ranges, gains, gates, harm, delay)
