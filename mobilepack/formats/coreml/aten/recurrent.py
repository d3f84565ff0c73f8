"""Rules for recurrent layers, over sequences of any length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mobilepack.formats.coreml.aten.values import Var, aten, fill, rule, size, transpose
from mobilepack.formats.coreml.tools import mb

Sweep = Callable[[Var, list[Var], list[Any]], Sequence[Var]]
"""One layer forwards: (sequence, states, weights) to the new sequence and the last states."""


def _layers(
    sweep: Sweep,
    x: Var,
    states: Sequence[Var],
    weights: Sequence[Var],
    _biased: bool,
    layers: int,
    *options: Any,
) -> list[Var]:
    _dropout, _training, both_ways, batch_first = options
    ways = 2 if both_ways else 1
    arrays = [w.op.materialized_val_inference() if w.val is None else w.val for w in weights]
    each = len(arrays) // (layers * ways)
    x = transpose(x, [1, 0, 2]) if batch_first else x
    finals: list[Sequence[Var]] = []
    for layer in range(layers):
        sequences = []
        for index in range(layer * ways, (layer + 1) * ways):
            first = [mb.gather(x=state, indices=index, axis=0) for state in states]
            turn: Any = (lambda x: mb.reverse(x=x, axes=[0])) if index % ways else (lambda x: x)
            sequence, *last = sweep(turn(x), first, arrays[index * each : (index + 1) * each])
            sequences.append(turn(sequence))
            finals.append(last)
        x = mb.concat(values=sequences, axis=2) if both_ways else sequences[0]
    stacked = (mb.stack(values=rows, axis=0) for rows in zip(*finals, strict=True))
    return [transpose(x, [1, 0, 2]) if batch_first else x, *stacked]


def _lstm(x: Var, states: list[Var], weights: list[Any]) -> Sequence[Var]:
    if len(weights) % 2:
        raise NotImplementedError("its LSTM has no proj_size")
    # torch's gates are input, forget, cell, output. In MIL's the last two are swapped.
    ih, hh, *biases = (np.concatenate([np.split(w, 4)[gate] for gate in (0, 1, 3, 2)]) for w in weights)
    results: Sequence[Var] = mb.lstm(
        x=x,
        initial_h=states[0],
        initial_c=states[1],
        weight_ih=ih,
        weight_hh=hh,
        bias=sum(biases) if biases else None,
        output_sequence=True,
    )
    return results


def _loop(
    cell: Callable[[Var, Var, Var], Var], x: Var, states: list[Var], weights: list[Any]
) -> Sequence[Var]:
    """MIL's own GRU cannot apply the reset gate to a bias, as torch's does."""
    ih, hh, bias_ih, bias_hh = (*weights, None, None)[:4]
    driven, length = mb.linear(x=x, weight=ih, bias=bias_ih), size(x, 0)

    def step(time: Var, hidden: Var, sequence: Var) -> tuple[Var, Var, Var]:
        hidden = cell(
            mb.gather(x=driven, indices=time, axis=0), mb.linear(x=hidden, weight=hh, bias=bias_hh), hidden
        )
        row = {"indices": mb.expand_dims(x=time, axes=[0]), "updates": mb.expand_dims(x=hidden, axes=[0])}
        return mb.add(x=time, y=1), hidden, mb.scatter(data=sequence, **row, axis=0, mode="update")

    assert hh is not None
    empty = fill([length, size(x, 1), hh.shape[1]], 0, "fp32")
    _, hidden, sequence = mb.while_loop(
        _cond=lambda time, *_: mb.less(x=time, y=length),
        _body=step,
        loop_vars=(mb.const(val=0), states[0], empty),
    )
    return sequence, hidden


def _gru(driven: Var, recalled: Var, hidden: Var) -> Var:
    new, old = (mb.split(x=gates, num_splits=3, axis=1) for gates in (driven, recalled))
    reset, keep = (mb.sigmoid(x=mb.add(x=new[gate], y=old[gate])) for gate in (0, 1))
    candidate = mb.tanh(x=mb.add(x=new[2], y=mb.mul(x=reset, y=old[2])))
    return mb.add(x=candidate, y=mb.mul(x=keep, y=mb.sub(x=hidden, y=candidate)))


def _looped(cell: Callable[[Var, Var, Var], Var]) -> Callable[..., list[Var]]:
    return lambda out, x, hidden, *rest: _layers(partial(_loop, cell), x, [hidden], *rest)


rule(aten.lstm.input)(lambda out, *args: _layers(_lstm, *args))
rule(aten.gru.input)(_looped(_gru))
rule(aten.rnn_tanh.input)(_looped(lambda new, old, _: mb.tanh(x=mb.add(x=new, y=old))))
rule(aten.rnn_relu.input)(_looped(lambda new, old, _: mb.relu(x=mb.add(x=new, y=old))))
