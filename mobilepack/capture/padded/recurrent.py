"""Recurrent layers over a length that varies. A runtime without them unrolls their steps, so it needs one length."""

from typing import Any

import torch

from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import Padded, Unsupported, highest
from mobilepack.capture.rewrites import recurrence

_MOST_STEPS = 1024  # over all layers and directions; converters take about half a second for each


@rule("lstm gru rnn_tanh rnn_relu")
def recur(call: Call) -> Any:
    arguments = call.arguments
    time = int(arguments["batch_first"])
    x = call.subject.real().packed(time)
    start = [arguments["hx"]] if call.name != "lstm" else arguments["hx"]
    if x.rows.keys() - {time} or any(isinstance(state, Padded) for state in start):
        raise Unsupported("its batch varies")
    steps = x.data.transpose(0, 1) if time else x.data
    size: Any = steps.shape[0]
    longest = size if isinstance(size, int) else int(highest(size))
    if not isinstance(size, int) and longest * start[0].shape[0] <= _MOST_STEPS:
        steps = torch.cat([steps, steps.new_zeros(longest, *steps.shape[1:])])[:longest]
    elif not x.rows:
        return call.run()
    count = x.rows[time].count if x.rows else torch.ones(size).sum().long()
    sequences = recurrence.Sequences(steps, count.reshape(1).expand(steps.shape[1]))
    output, *final = recurrence.run(
        call.name, sequences, start, arguments["params"], arguments["has_biases"], arguments["bidirectional"]
    )
    output = output.narrow(0, 0, size)
    return [Padded(output.transpose(0, 1) if time else output, x.rows), *final]
