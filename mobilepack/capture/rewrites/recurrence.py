"""A recurrent layer over padded sequences, with the answers that it would give each sequence alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_SHUT = 1e4  # saturates a gate, and fits in float16


@dataclass
class Sequences:
    steps: Tensor
    """Time first."""
    lengths: Tensor

    def time(self) -> Tensor:
        return torch.arange(self.steps.shape[0])[:, None]

    def valid(self) -> Tensor:
        return (self.time() < self.lengths)[:, :, None]


def run(
    kind: str, x: Sequences, start: list[Tensor], weights: list[Tensor], biased: bool, bidirectional: bool
) -> tuple[Tensor, ...]:
    """The outputs and the final states, as torch's operator `kind` gives them.

    It goes one layer and direction at a time, each with its padding last, where it cannot reach a valid step.
    """

    def layer(steps: Tensor, state: list[Tensor], own: list[Tensor]) -> Any:
        return getattr(torch, kind)(
            steps, state if kind == "lstm" else state[0], own, biased, 1, 0.0, False, False, False
        )

    directions, count = 2 if bidirectional else 1, start[0].shape[0]
    each = len(weights) // count
    last, time, valid = x.lengths - 1, x.time(), x.valid()
    backwards = torch.where(time <= last, last - time, time)
    steps, ends = torch.where(valid, x.steps, 0.0), []
    for first in range(0, count, directions):
        outputs = []
        for index in range(first, first + directions):
            own, state = (
                list(weights[index * each : (index + 1) * each]),
                [one[index : index + 1] for one in start],
            )
            ordered = steps if index == first else _at(steps, backwards)
            output = layer(ordered, state, own)[0]
            outputs.append(output if index == first else _at(output, backwards))
            ends.append([_at(output, last[None])])
            if kind == "lstm":
                # Cell states are not among the outputs, so one more input holds the cell still over the padding.
                # This second run is dropped from the graph unless the model uses its result.
                gates = (
                    torch.tensor([-_SHUT, _SHUT, 0.0, 0.0])[:, None]
                    .expand(4, state[1].shape[2])
                    .reshape(-1, 1)
                )
                flagged = torch.cat([ordered, 1 - valid.to(ordered.dtype)], 2)
                ends[-1].append(layer(flagged, state, [torch.cat([own[0], gates], 1), *own[1:]])[2])
        steps = torch.cat(outputs, 2)
    return steps, *(torch.cat(states) for states in zip(*ends, strict=True))


def _at(steps: Tensor, times: Tensor) -> Tensor:
    """Each sequence's steps at its own times."""
    batch, features = steps.shape[1], steps.shape[2]
    rows = (times * batch + torch.arange(batch)).reshape(-1)
    return steps.reshape(-1, features).index_select(0, rows).reshape(times.shape[0], batch, features)
