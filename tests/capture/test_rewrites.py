"""Each rewrite gives the answers of what it replaces."""

import pytest
import torch
import torchvision.ops as ops
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mobilepack.capture.rewrites import regions
from mobilepack.capture.routes import Captures
from mobilepack.capture.stock_script import replace_torchvision_ops
from mobilepack.source import torchscript
from tests.capture.helpers import Function, random_boxes, subject_of, unseen, wrong_on


class Packed(nn.Module):
    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        output, state = self.layer(packed)
        return pad_packed_sequence(output, batch_first=True, padding_value=-1.0)[0], state


@pytest.mark.parametrize(
    ("kind", "options", "route"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}, "export"),
        (nn.LSTM, {"bidirectional": True, "bias": False}, "trace"),
        (nn.GRU, {"bidirectional": True}, "padded"),
        (nn.RNN, {"nonlinearity": "relu"}, "export"),
    ],
)
def test_packed_sequences_become_masks(kind, options, route):
    model = Packed(kind(3, 4, batch_first=True, **options))
    subject = subject_of(model, (torch.randn(2, 6, 3), torch.tensor([4, 6])), inputs=("x:2xtime=1..12x3",))
    cases = unseen(subject, *[(torch.randn(2, 9, 3), torch.tensor(lengths)) for lengths in ([9, 1], [2, 5])])
    captured = Captures(subject).get(route)
    assert wrong_on(captured, cases) is None
    assert "pack_padded" not in str(
        captured.program.graph if captured.program else captured.script.inlined_graph
    )
    assert isinstance(pack_padded_sequence(torch.ones(2, 1, 1), [2]), nn.utils.rnn.PackedSequence)


@pytest.mark.parametrize("count", [0, 1, 700])
def test_nms_in_stock_operators(count):
    boxes, scores = random_boxes(count), torch.rand(count).round(decimals=2)
    assert torch.equal(regions.nms(boxes, scores, 0.4), ops.nms(boxes, scores, 0.4))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [-1, 1, 2])
def test_roi_align_in_stock_operators(samples, aligned):
    features = torch.randn(2, 3, 9, 11)
    boxes = torch.cat([random_boxes(20) - 10, torch.tensor([[-300.0, -90, 200, 333], [3, 3, 3, 3]])])
    rois = torch.cat([torch.randint(2, (22, 1)), boxes], 1)
    expected = ops.roi_align(features, rois, (3, 2), 0.3, samples, aligned)
    torch.testing.assert_close(
        regions.roi_align(features, rois, 0.3, 3, 2, samples, aligned), expected, atol=1e-4, rtol=0
    )
    assert regions.roi_align(features, rois[:0], 0.3, 3, 2, samples, aligned).shape == (0, 3, 3, 2)


class Regions(nn.Module):
    def forward(self, features, boxes, scores):
        return ops.roi_align(features, [boxes[ops.nms(boxes, scores, 0.3)]], 2, 0.25, 2)


def regions_sample():
    return torch.randn(1, 2, 12, 12), random_boxes(30), torch.rand(30)


def test_torchscript_loses_torchvision_operators():
    subject = subject_of(Regions(), regions_sample())
    frozen = torchscript.freeze(Captures(subject).get("trace").script)
    replace_torchvision_ops(frozen.graph)
    sample = regions_sample()
    assert "torchvision::" not in str(frozen.graph)
    torch.testing.assert_close(frozen(*sample)[0], Regions()(*sample))


def batch_norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.bias.data, norm.running_mean):
        tensor.normal_()
    return norm


def pruned_network(padding: int) -> nn.Sequential:
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), batch_norm(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 8, 3, padding=padding, bias=False), batch_norm(8), nn.Hardswish()),
        *(nn.Flatten(), nn.LazyLinear(5)),
    )
    model.eval()(torch.randn(1, 3, 12, 12))
    for index in (0, 4):
        prune.ln_structured(model[index], "weight", amount=0.5, n=2, dim=0)
    prune.l1_unstructured(model[-1], "weight", amount=0.3)
    return model


@pytest.mark.parametrize(("padding", "route", "left"), [(0, "script", 8), (1, "export", 9)])
def test_pruned_channels_are_removed(padding, route, left):
    subject = subject_of(pruned_network(padding), (torch.randn(1, 3, 12, 12),))
    captured = Captures(subject).get(route)
    weights = captured.program.state_dict if captured.program else captured.script.state_dict()
    assert weights["model.4.weight"].shape == (4, left, 3, 3)
    assert not any(name.endswith(("_mask", "_orig")) for name in weights)
    assert wrong_on(captured, subject.cases) is None


def test_pruned_channels_stay_where_the_model_needs_their_places():
    layer = nn.Linear(4, 4)
    prune.ln_structured(layer, "weight", amount=0.5, n=2, dim=0)
    subject = subject_of(
        Function(lambda x, layer, head: head(layer(x) + x), layer, nn.Linear(4, 2)), (torch.randn(1, 4),)
    )
    assert wrong_on(Captures(subject).get("export"), subject.cases) is None
    assert layer.weight.shape == (4, 4)


def test_a_permuted_buffer_becomes_row_major():
    holder = nn.Module()
    holder.register_buffer("table", torch.randn(2, 3, 4).permute(2, 0, 1))
    subject = subject_of(Function(lambda x, holder: x + holder.table, holder), (torch.randn(4, 2, 3),))
    captured = Captures(subject).get("export")
    assert captured.program.state_dict["model.layers.0.table"].is_contiguous()
    assert wrong_on(captured, subject.cases) is None


def test_a_size_spelled_out_in_the_model_spares_only_the_layer_before_it():
    layers = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 3), nn.Linear(24, 2)
    for layer in layers[:2]:
        prune.ln_structured(layer, "weight", amount=0.5, n=2, dim=0)
    model = Function(lambda x, first, second, head: head(second(first(x).relu()).view(-1, 24)), *layers)
    subject = subject_of(model, (torch.randn(1, 1, 6, 6),))
    assert wrong_on(Captures(subject).get("trace"), subject.cases) is None
    assert layers[1].weight.shape == (6, 2, 3, 3)
