"""Packed sequences as padded ones with a mask. No phone runtime but lite has packing."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from mobilepack.capture.rewrites import recurrence
from mobilepack.capture.rewrites.recurrence import Sequences


def replacements() -> list[tuple[Any, Any, str]]:
    note = "Packed sequences are rewritten with masks."
    layers = [(layer.forward, _run, note) for layer in (nn.LSTM, nn.GRU, nn.RNN)]
    return [(rnn.pack_padded_sequence, _pack, note), (rnn.pad_packed_sequence, _pad, note), *layers]


def _pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> Sequences:
    if not isinstance(lengths, Tensor):
        lengths = torch.stack([n if isinstance(n, Tensor) else torch.full((), n) for n in lengths])
    return Sequences(input.transpose(0, 1) if batch_first else input, lengths.long().reshape(-1))


def _pad(
    sequence: Any, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> Any:
    if not isinstance(sequence, Sequences):
        return NotImplemented
    steps = torch.where(sequence.valid(), sequence.steps, padding_value)
    length: Any = total_length
    if length is None:
        length = sequence.lengths.max()
        if not torch._C._is_tracing():
            length = length.item()
            torch._check(length >= 1)
            torch._check(length <= steps.shape[0])
        steps = steps.narrow(0, 0, length)
    elif torch._C._is_tracing() or length != steps.shape[0]:
        steps = nn.functional.pad(steps, (0, 0, 0, 0, 0, length - steps.shape[0]), value=padding_value)
    return steps.transpose(0, 1) if batch_first else steps, sequence.lengths


def _run(self: Any, input: Any, hx: Any = None) -> Any:
    if not isinstance(input, Sequences):
        return NotImplemented
    if hx is None:
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 2 if self.mode == "LSTM" else 1]
        hx = [input.steps.new_zeros(len(self._all_weights), input.steps.shape[1], size) for size in sizes]
    start = [hx] if isinstance(hx, Tensor) else list(hx)
    weights = [getattr(self, name) for name in self._flat_weights_names]
    steps, *final = recurrence.run(self.mode.lower(), input, start, weights, self.bias, self.bidirectional)
    return Sequences(steps, input.lengths), tuple(final) if self.mode == "LSTM" else final[0]
