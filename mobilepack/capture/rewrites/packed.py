"""Packed sequences as padded ones with a mask. No phone runtime but lite has packing."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

_SHUT = 1e4  # saturates a gate, and fits in float16


@dataclass
class _Masked:
    """Stands in for a PackedSequence."""

    steps: Tensor
    """Time first."""
    lengths: Tensor

    def time(self) -> Tensor:
        return torch.arange(self.steps.shape[0])[:, None]

    def valid(self) -> Tensor:
        return (self.time() < self.lengths)[:, :, None]


def replacements() -> list[tuple[Any, Any, str]]:
    note = "Packed sequences are rewritten with masks."
    layers = [(layer.forward, _run, note) for layer in (nn.LSTM, nn.GRU, nn.RNN)]
    return [(rnn.pack_padded_sequence, _pack, note), (rnn.pad_packed_sequence, _pad, note), *layers]


def _pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> _Masked:
    if not isinstance(lengths, Tensor):
        lengths = torch.stack([n if isinstance(n, Tensor) else torch.full((), n) for n in lengths])
    return _Masked(input.transpose(0, 1) if batch_first else input, lengths.long().reshape(-1))


def _pad(
    sequence: Any, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> Any:
    if not isinstance(sequence, _Masked):
        return NotImplemented
    steps = torch.where(sequence.valid(), sequence.steps, padding_value)
    length: Any = total_length
    if length is None:
        length = sequence.lengths.max()
        if not torch.jit.is_tracing():
            length = length.item()
            torch._check(length >= 1)
            torch._check(length <= steps.shape[0])
        steps = steps.narrow(0, 0, length)
    elif torch.jit.is_tracing() or length != steps.shape[0]:
        steps = nn.functional.pad(steps, (0, 0, 0, 0, 0, length - steps.shape[0]), value=padding_value)
    return steps.transpose(0, 1) if batch_first else steps, sequence.lengths


def _run(self: Any, input: Any, hx: Any = None) -> Any:
    """One layer and direction at a time, each with its padding last, where it cannot reach a valid step."""
    if not isinstance(input, _Masked):
        return NotImplemented
    directions = 2 if self.bidirectional else 1
    if hx is None:
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 2 if self.mode == "LSTM" else 1]
        hx = [input.steps.new_zeros(self.num_layers * directions, input.steps.shape[1], n) for n in sizes]
    start = [hx] if isinstance(hx, Tensor) else list(hx)
    last, time, valid = input.lengths - 1, input.time(), input.valid()
    backwards = torch.where(time <= last, last - time, time)
    steps, ends = torch.where(valid, input.steps, 0.0), []
    for layer in range(self.num_layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            weights = [getattr(self, name) for name in self._all_weights[index]]
            state = [tensor[index : index + 1] for tensor in start]
            x = _at(steps, backwards) if direction else steps
            output = _layer(self, x, state, weights)[0]
            ends.append([_at(output, last[None])])
            if self.mode == "LSTM":
                ends[-1].append(_last_cell(self, x, valid, state, weights))
            outputs.append(_at(output, backwards) if direction else output)
        steps = torch.cat(outputs, 2)
    final = tuple(torch.cat(tensors) for tensors in zip(*ends, strict=True))
    return _Masked(steps, input.lengths), final if self.mode == "LSTM" else final[0]


def _layer(module: Any, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> Any:
    first = state if module.mode == "LSTM" else state[0]
    return getattr(torch, module.mode.lower())(x, first, weights, module.bias, 1, 0.0, False, False, False)


def _last_cell(module: Any, x: Tensor, valid: Tensor, state: list[Tensor], weights: list[Tensor]) -> Any:
    """Cell states are not among an LSTM's outputs, so one more input holds the cell still over the padding.

    This second run is dropped from the graph unless the model uses its result.
    """
    gates = torch.tensor([-_SHUT, _SHUT, 0.0, 0.0]).repeat_interleave(module.hidden_size)
    widened = [torch.cat([weights[0], gates[:, None]], 1), *weights[1:]]
    return _layer(module, torch.cat([x, 1 - valid.to(x.dtype)], 2), state, widened)[2]


def _at(steps: Tensor, times: Tensor) -> Tensor:
    """Each sequence's steps at its own times."""
    batch, features = steps.shape[1], steps.shape[2]
    rows = (times * batch + torch.arange(batch)).reshape(-1)
    return steps.reshape(-1, features).index_select(0, rows).reshape(times.shape[0], batch, features)
