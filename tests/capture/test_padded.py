"""The route `padded`: fixed shapes, and the model's answers for every count, none included."""

import pytest
import torch
import torchvision.ops as ops
from torch import nn

from mobilepack.capture.program import recurs_freely, runner, varies
from mobilepack.capture.routes import Captures
from mobilepack.core.errors import ConversionFailed
from tests.capture.helpers import Function, random_boxes, subject_of, unseen, wrong_on


def selections(x):
    first = x[x[:, 0] > 0]
    second = first[torch.where(first[:, 1] > -0.5)[0]]
    joined = torch.cat([second, x[:2], first.log()[:3].nan_to_num()])
    return joined[1:-1], torch.nonzero(first > 0), first.masked_select(first > 0.3), joined[::2]


def rankings(x):
    scores = x[:, 0][x[:, 0] > 0]
    best, places = scores.topk(min(3, len(scores)))
    rows = x[x[:, 0] > 0]
    return (
        best,
        places,
        rows[places],
        rows[(rows[:, 2] > 0).long().argsort()],
        torch.arange(len(rows)) * rows[:, 1],
    )


def reductions(x):
    rows = torch.cat([x[x[:, 0] > 0], x[:2]])
    pairs = (rows @ rows.t()).softmax(-1) @ rows
    return rows.mean(0), rows.std(0), rows.max(0)[1], pairs.cumsum(0), rows[-1] / rows.shape[0]


def writes(x):
    keep = x[:, 0] > 0
    rows = x[keep].clone()
    rows[:, :2] *= 2
    rows[:, 3] = rows[:, 0]
    rows[rows[:, 1] > 0] = 7.0
    result = torch.zeros_like(x)
    result[keep] = rows
    keep[0] = True
    result = result + x[keep].sum()
    return result, rows[:, 1:].reshape(-1), rows.reshape(-1, 2).reshape(-1, 4)


def windows(x):
    count = (x[:, 0] > 0).sum()
    return x[:count], x[count:], x.t()[:, : int(count)] + 1


@pytest.mark.parametrize("function", [selections, rankings, reductions, writes, windows])
def test_padded_graphs_give_the_models_answers(function):
    subject = subject_of(Function(function), (torch.randn(9, 4),))
    samples = [torch.randn(9, 4), torch.randn(9, 4), -torch.rand(9, 4), torch.rand(9, 4)]
    cases = unseen(subject, *[(sample,) for sample in samples])
    captured = Captures(subject).get("padded")
    assert not varies(captured.program)
    assert wrong_on(captured, cases) is None


def test_layers_keep_their_names():
    model = Function(
        lambda x, before, after: after(before(x)[x[:, 0] > 0]).relu_(), nn.Linear(4, 3), nn.Linear(3, 2)
    )
    captured = Captures(subject_of(model, (torch.randn(9, 4),))).get("padded")
    linears = [node for node in captured.program.graph.nodes if node.target == torch.ops.aten.linear.default]
    paths = [list(node.meta["nn_module_stack"].values())[-1][0] for node in linears]
    assert paths == ["model.layers.0", "model.layers.1"]
    assert [str(spec) for spec in captured.signature.outputs] == [
        "output:9x2:float32",
        "output_count:1:int32",
    ]


def detect(x):
    found = x[x[:, 4] > 0.3]
    return found[ops.batched_nms(found[:, :4], found[:, 4], found[:, 5].long(), 0.3)[:40]]


def candidates(count: int = 120) -> tuple[torch.Tensor]:
    return (torch.cat([random_boxes(count), torch.rand(count, 1), torch.randint(3, (count, 1))], 1),)


def test_nms_is_exact_or_says_that_it_is_not():
    subject = subject_of(Function(detect), candidates())
    cases = unseen(subject, candidates(), (candidates()[0] * 0.4,), (torch.zeros(120, 6),))
    captured = Captures(subject).get("padded")
    assert wrong_on(captured, cases) is None
    # Each box of a chain overlaps the next alone, so a round settles just one.
    left = torch.arange(120.0)
    chain = torch.stack([left, left * 0, left + 2.5, left * 0 + 1, 1 - left / 1000, left * 0], 1)
    assert runner(captured.program)(chain)[-1].tolist() == [-1]


def distinct_values(x):
    return torch.unique(x.round())


def test_an_operator_without_a_rule_is_named_with_its_line():
    with pytest.raises(ConversionFailed, match=r"(?s)unique.*test_padded.py:\d+.*torch.unique"):
        Captures(subject_of(Function(distinct_values), (torch.randn(9),))).get("padded")


def test_a_recurrent_layer_runs_at_the_longest_length_of_its_axis():
    model = Function(lambda x, lstm: lstm(x), nn.LSTM(3, 2, batch_first=True, bidirectional=True))
    subject = subject_of(model, (torch.randn(2, 4, 3),), inputs=("x:2xtime=1..7x3",))
    captured = Captures(subject).get("padded")
    assert not any(map(recurs_freely, captured.program.graph.nodes))
    assert wrong_on(captured, subject.cases) is None


def detect_by_class(x):
    kept = [x[:, 4 + label] > 0.1 for label in range(3)]
    boxes = torch.cat([x[:, :4][mask] for mask in kept])
    scores = [x[:, 4 + label][mask] for label, mask in enumerate(kept)]
    labels = torch.cat(
        [torch.full_like(score, label, dtype=torch.int64) for label, score in enumerate(scores)]
    )
    keep = ops.batched_nms(boxes, torch.cat(scores), labels, 0.3)[:300]
    return boxes[keep], labels[keep]


def test_boxes_that_come_class_by_class_all_take_part():
    subject = subject_of(
        Function(detect_by_class), (torch.cat([random_boxes(900, 8), torch.rand(900, 3)], 1),)
    )
    assert len(subject.cases[0].outputs["output_0"]) < 300
    captured = Captures(subject).get("padded")
    assert "up to 2700 boxes" in " ".join(captured.notes)
