"""Seeded random modules and signatures: a bundle that passes is right on inputs that no build saw."""

import random

import pytest
import torch
from torch import nn

import mobilepack
from tests.nets import trained_like

WIDTH = 6
STEPS = {
    "linear": lambda net, x, extra: net.linear(x),
    "convolution": lambda net, x, extra: net.convolution(x.transpose(1, 2)).transpose(1, 2),
    "norm": lambda net, x, extra: net.norm(x),
    "attention": lambda net, x, extra: (x @ x.transpose(1, 2)).softmax(-1) @ x,
    "gelu": lambda net, x, extra: nn.functional.gelu(x),
    "running sum": lambda net, x, extra: x.cumsum(1),
    "extra input": lambda net, x, extra: x + extra.float().unsqueeze(-1),
    "ramp": lambda net, x, extra: x + torch.arange(x.shape[1]).float()[:, None],
    "branch on a value": lambda net, x, extra: x * 2 if x.sum() > 0 else x - 1,
    "rare branch": lambda net, x, extra: x if x.abs().max() < 60 else x * 0.5,
    "branch on the length": lambda net, x, extra: x if x.shape[1] != 9 else -x,
    "python number": lambda net, x, extra: x / (1 + float(x.abs().mean())),
}


class Random(nn.Module):
    def __init__(self, steps, wrap):
        super().__init__()
        self.steps, self.wrap = [STEPS[step] for step in steps], wrap
        self.linear, self.norm = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.convolution = trained_like(
            nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm1d(WIDTH))
        )

    def forward(self, x, extra):
        for step in self.steps:
            x = step(self, x, extra)
        return self.wrap(x, x.mean(1))


def outcome(seed, folder, format, platform):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    wrap = choose.choice([lambda a, b: a, lambda a, b: (a, b), lambda a, b: {"all": [a], "mean": b}])
    model = Random(choose.sample(sorted(STEPS), 3), wrap).eval()
    dtype, dynamic = (
        choose.choice([torch.float32, torch.int64, torch.int32, torch.bool]),
        choose.random() < 0.6,
    )

    def inputs(length, gain=1.0, shift=0.0):
        return torch.randn(1, length, WIDTH) * gain + shift, torch.randint(0, 4, (1, length)).to(dtype)

    declared = [f"x:1xn=1..12x{WIDTH}", "extra:1xn"] if dynamic else None
    try:
        bundle = mobilepack.build(
            model, [inputs(5)], input=declared, platform=platform, format=format, out=folder / str(seed)
        )
    except mobilepack.MobilepackError:
        return "refused"
    with mobilepack.load(bundle) as loaded, torch.no_grad():
        for length in range(1, 13) if dynamic else [5]:
            for given in (
                inputs(length),
                inputs(length, shift=-3),
                inputs(length, shift=3),
                inputs(length, gain=90),
            ):
                torch.testing.assert_close(
                    loaded(*given), model(*given), rtol=5e-3, atol=5e-3, msg=lambda m: f"seed {seed}: {m}"
                )
    return "right"


@pytest.mark.parametrize(
    ("format", "platform", "seeds"),
    [
        ("onnx", "android", range(8)),
        pytest.param("coreml", "ios", range(8, 12), marks=pytest.mark.rig),
        pytest.param("lite", "android", range(14, 18), marks=pytest.mark.rig),
        pytest.param("onnx", "android", range(18, 80), marks=pytest.mark.long),
    ],
)
def test_no_bundle_passes_and_is_wrong(tmp_path, monkeypatch, warm, format, platform, seeds):
    monkeypatch.setattr(
        "mobilepack.pipeline.packaging.diagnose", lambda *_, **__: ""
    )  # slow, and tested elsewhere
    assert "right" in [outcome(seed, tmp_path, format, platform) for seed in seeds]
