"""What the optimizer decided, in terms that every format can lower."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import Tensor
from torch.export import ExportedProgram


@dataclass(frozen=True)
class Weight:
    """`levels`, int8 in the weight's shape, times one of `steps` for each output channel."""

    levels: Tensor
    steps: Tensor
    bias: Tensor | None = None
    input_factors: Tensor | None = None
    """The layer's input is first multiplied by these, one for each channel."""
    dynamic: bool = False
    """The layer quantizes its input by that input's own range."""

    @property
    def values(self) -> Tensor:
        return self.levels * as_rows(self.steps, self.levels)


Planned = Weight | tuple[Tensor, Tensor]
"""A layer's integers, or the new weight and bias of one that stays in float."""


def as_rows(values: Tensor, weight: Tensor) -> Tensor:
    """One value for each output channel, shaped to multiply the weight."""
    return values.reshape(-1, *[1] * (weight.dim() - 1))


@dataclass(frozen=True)
class Range:
    """A tensor is held as a byte q, which stands for (q - zero) * step."""

    step: float
    zero: int


@dataclass(frozen=True)
class Gate:
    """Hardswish or SiLU, computed as its input times a gate between 0 and 1."""

    seen: Range
    """Of what the gate reads. For hardswish, a byte of 0 stands for exactly -3."""
    gains: Tensor | None = None
    """The input holds each channel divided by its gain, a whole number of 255ths. The gate multiplies it back."""


@dataclass(frozen=True)
class Plan:
    """Changes to `program`, by the names of its nodes. What is not named stays as it is."""

    program: ExportedProgram
    label: str
    constants: dict[str, Tensor | Weight] = field(default_factory=dict)
    layers: dict[str, Planned] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)
    gates: dict[str, Gate] = field(default_factory=dict)
    half_arithmetic: bool = False
    slowness: float = 1
    """The predicted time, over that with every layer in int8."""

    @property
    def is_float(self) -> bool:
        return not any(isinstance(one, Weight) for one in (*self.layers.values(), *self.constants.values()))

    @property
    def computes_in_float(self) -> bool:
        dynamic = any(isinstance(one, Weight) and one.dynamic for one in self.layers.values())
        return not (self.ranges or dynamic or self.half_arithmetic)

    def outline(self) -> object:
        """Equal for two plans that would give the same file."""
        steps = {name: float(one.steps.sum()) for name, one in self.layers.items() if isinstance(one, Weight)}
        return steps, self.ranges, [type(one) for one in self.constants.values()]
