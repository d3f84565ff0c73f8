"""A value that depends on the input is right on unseen inputs, or capture stops at its line."""

import inspect

import numpy as np
import pytest
import torch

from mobilepack.capture.program import varies
from mobilepack.capture.routes import Captures
from mobilepack.core.errors import ConversionFailed
from mobilepack.source import torchscript
from tests.capture.helpers import Function, subject_of, unseen, wrong_on


def rare_branch(x):
    if x.max() > 1000:  # here
        return x * 0
    return x + 1


def rare_item(x):
    return x * (1 + int(x.max() > 1000))  # here


def through_numpy(x):
    return x + float(np.median(x.numpy()) > 1000)  # here


def loop_bound(x):
    for _ in range((x.max() // 1000).long().item() + 2):  # here
        x = x * 2
    return x


def written_through_a_view(x):
    flags = torch.zeros(2)
    flags[1:].copy_(x.max())
    return x * 2 if flags.sum() > 1000 else x  # here


def loop_over_selection(x):
    total = x.sum(0)
    for row in x[x[:, 0] < 1000]:  # here
        total = total + row
    return total


def length_of_selection(x):
    kept = x[x[:, 0] < 1000]
    return kept.topk(min(2, kept.shape[0]), dim=0)[0]  # here


def numpy_ramp(x):
    return x * torch.from_numpy(np.arange(x.shape[1], dtype=np.float32))  # here


def branch_on_one_length(x):
    if x.shape[1] % 29 == 8:  # here
        return x * 3
    return x + 1


def marked_line(function) -> str:
    source, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(source) if '# here' in line)}"


@pytest.mark.parametrize(
    "function",
    [
        rare_branch,
        rare_item,
        through_numpy,
        loop_bound,
        written_through_a_view,
        loop_over_selection,
        length_of_selection,
    ],
)
def test_a_trace_stops_where_no_case_shows_the_frozen_value(function):
    captures = Captures(subject_of(Function(function), (torch.rand(3, 4),)))
    with pytest.raises(ConversionFailed, match="would freeze") as failure:
        captures.get("trace")
    assert marked_line(function) in str(failure.value)


@pytest.mark.parametrize("function", [rare_branch, through_numpy, loop_bound, loop_over_selection])
def test_export_stops_at_the_line(function):
    with pytest.raises(ConversionFailed) as failure:
        Captures(subject_of(Function(function), (torch.rand(3, 4),))).get("export")
    assert marked_line(function) in str(failure.value)


@pytest.mark.parametrize("route", ["export", "trace"])
@pytest.mark.parametrize("function", [numpy_ramp, branch_on_one_length])
def test_a_frozen_dynamic_size_stops_at_the_line(function, route):
    subject = subject_of(Function(function), (torch.rand(2, 12),), inputs=("x:2xlength=1..64",))
    with pytest.raises(ConversionFailed) as failure:
        Captures(subject).get(route)
    assert marked_line(function) in str(failure.value)


def checks_and_counts(x):
    assert x.isfinite().all()
    if x.min() < -1e6:
        raise ValueError("too small")
    return x * int(x.shape[0]) + torch.tensor(2.0).item() * torch.arange(len(x))[:, None]


@pytest.mark.parametrize("route", ["export", "trace"])
def test_checks_and_fixed_values_do_not_stop_a_capture(route):
    subject = subject_of(Function(checks_and_counts), (torch.rand(3, 4),))
    cases = unseen(subject, (torch.randn(3, 4),))
    assert wrong_on(Captures(subject).get(route), cases) is None


def python_sizes(x):
    if x.shape[0] > 2:  # a fast path, with the same answer
        x = x.contiguous()
    return x[::2] * float(len(x)) + int(x.max() > 0.5)


def test_export_keeps_len_int_and_float_symbolic():
    subject = subject_of(Function(python_sizes), (torch.rand(6, 2),), inputs=("x:length=1..20x2",))
    cases = unseen(subject, *[(torch.rand(length, 2) * length / 5,) for length in (1, 2, 3, 20)])
    assert wrong_on(Captures(subject).get("export"), cases) is None
    assert "len" not in globals()


class Loops(torch.nn.Module):
    def forward(self, xs: list[torch.Tensor], gain: float = 1.0, shift: torch.Tensor | None = None):
        x = xs[0] + xs[1]
        while x.abs().sum() < 50:
            x = x * 2
        if shift is not None:
            x = x + shift
        return {"both": [x * gain, -x]}


def test_script_keeps_loops_behind_a_flat_interface():
    subject = subject_of(Loops(), ([torch.rand(3), torch.rand(3)], 3.0, torch.rand(3)))
    cases = unseen(
        subject, *[(torch.rand(3) * scale, torch.zeros(3), torch.ones(3)) for scale in (0.01, 100)]
    )
    assert wrong_on(Captures(subject).get("script"), cases) is None


def test_a_torchscript_model_is_captured_as_it_is():
    subject = subject_of(
        torchscript.freeze(torchscript.script(torch.nn.Linear(3, 2).eval())), (torch.rand(1, 3),)
    )
    assert wrong_on(Captures(subject).get("script"), subject.cases) is None


def skips_empty_classes(x):
    found = []
    for column in range(2):
        kept = x[x[:, column] > 0.01]
        if not len(kept):
            continue
        found.append(kept * column)
    if not (x > 0.01).any():
        return torch.zeros(0, 4)
    return torch.cat(found) if found else x[:0]


def test_a_shortcut_for_an_empty_selection_is_no_obstacle():
    subject = subject_of(Function(skips_empty_classes), (torch.rand(3, 4),))
    cases = unseen(subject, (-torch.rand(3, 4),), (torch.tensor([[1.0, -1, 0, 0]] * 3),))
    assert wrong_on(Captures(subject).get("padded"), cases) is None


def answers_otherwise_when_empty(x):
    kept = x[x.abs() > 1e-9]
    if kept.numel() == 0:  # here
        return x.new_ones(1)
    return kept


def test_a_shortcut_with_another_answer_stops_at_its_line():
    with pytest.raises(ConversionFailed) as failure:
        Captures(subject_of(Function(answers_otherwise_when_empty), (torch.rand(3, 4),))).get("export")
    assert marked_line(answers_otherwise_when_empty) in str(failure.value)


def test_a_flag_among_the_weights_can_be_read():
    holder = torch.nn.Module()
    holder.register_buffer("repeats", torch.tensor(2))
    model = Function(lambda x, own: x.repeat(own.repeats.item(), 1) if own.repeats else x, holder)
    subject = subject_of(model, (torch.rand(3, 4),))
    assert not varies(Captures(subject).get("export").program)
