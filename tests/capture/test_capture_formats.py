"""Faults from the field that capture mends, through to every format's own runtime."""

import re
import subprocess
import sys

import pytest
import torch
import torchvision.ops as ops
from torch import nn
from torch.nn.utils import prune

import mobilepack
from mobilepack import formats
from mobilepack.capture import reproduction
from mobilepack.capture.routes import Captures
from mobilepack.core.errors import ConversionFailed
from tests.capture.helpers import Function, random_boxes, subject_of, unseen, wrong_on

_WITH_NMS = [name for name in formats.names() if name != "tvm"]  # TVM fails to schedule the padded NMS


class Detector(nn.Module):
    """A permuted buffer, pruned channels behind masks, NMS and roi_align."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offset", torch.randn(1, 8, 8, 3).permute(0, 3, 1, 2))
        self.body = nn.Sequential(
            nn.Conv2d(3, 2000, 1), nn.BatchNorm2d(2000), nn.ReLU(), nn.Conv2d(2000, 40, 1)
        )
        self.body[1].running_mean.normal_()
        prune.ln_structured(self.body[0], "weight", amount=0.99, n=2, dim=0)

    def forward(self, image, boxes, scores):
        kept = boxes[ops.nms(boxes, scores, 0.2)]
        return kept, ops.roi_align(self.body(image + self.offset), [kept], 2, 0.25, 1)


def detector_sample(side: float = 20):
    return torch.randn(1, 3, 8, 8), random_boxes(10, side), torch.rand(10)


@pytest.mark.parametrize(
    "name",
    [name if name == "onnx" else pytest.param(name, marks=pytest.mark.rig) for name in _WITH_NMS],
)
def test_views_pruning_and_box_operators(name, tmp_path):
    model, out = Detector().eval(), tmp_path / "bundle"
    platform = next(iter(formats.get(name).versions))
    bundle = mobilepack.build(model, [detector_sample()], platform=platform, format=name, out=out)
    assert "1980 channels" in " ".join(bundle.record.notes)
    assert hasattr(model.body[0], "weight_mask")
    counts = set()
    with mobilepack.load(out) as packaged, torch.no_grad():
        for sample in [detector_sample(side) for side in (2, 20, 30)]:
            torch.testing.assert_close(packaged(*sample), model(*sample), atol=1e-4, rtol=1e-4)
            counts.add(len(model(*sample)[0]))
    assert len(counts) > 1


class SignAndLoop(nn.Module):
    def forward(self, x):
        if x.sum() < -100:
            x = -x
        for _ in range(int(x.max().item()) // 100 + 1):
            x = x * 0.5 + 1
        return x


@pytest.mark.parametrize("name", formats.names())
def test_each_route_of_a_format_is_right_or_names_the_line(name):
    subject = subject_of(SignAndLoop(), (torch.rand(4),))
    cases, captures = unseen(subject, (torch.rand(4) * -900,), (torch.rand(4) * 900,)), Captures(subject)
    for route in set(formats.get(name).routes) - {"onnx"}:
        try:
            assert wrong_on(captures.get(route), cases) is None
        except ConversionFailed as error:
            assert re.search(r"test_capture_formats.py:\d+\s+if x.sum", str(error))


@pytest.mark.parametrize("name", ["onnx", pytest.param("lite", marks=pytest.mark.rig)])
def test_branches_and_loops_reach_the_file(name, tmp_path):
    mobilepack.build(
        SignAndLoop(), [(torch.rand(4),)], platform="android", format=name, out=tmp_path / "bundle"
    )
    with mobilepack.load(tmp_path / "bundle") as packaged:
        for x in (torch.rand(4) * -900, torch.rand(4) * 900):
            torch.testing.assert_close(packaged(x), SignAndLoop()(x))


@pytest.mark.rig
def test_the_reproducing_script_fails_in_the_same_way(tmp_path):
    script = reproduction.write(
        subject_of(Function(lambda x: x * x.numpy().max()), (torch.rand(3),)), "onnx", "android", tmp_path
    )
    assert script == str(tmp_path / "reproduce.py")
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert finished.returncode == 1
    assert ".numpy() is not supported" in finished.stderr
