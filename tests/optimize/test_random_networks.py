"""Seeded random convolutional networks: every plan can be lowered, and keeps its limit on unseen inputs."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import mobilepack

F = nn.functional
WIDTH = 16
ACTIVATIONS = (F.relu, F.relu6, F.hardswish, F.silu, F.leaky_relu, torch.sigmoid, F.gelu, lambda x: x)
BLOCKS = {
    "plain": lambda net, x: net.act(net.full(x)),
    "residual": lambda net, x: net.act(x + net.point(net.act(net.depthwise(x)))),
    "excited": lambda net, x: x * F.hardsigmoid(net.point(x.mean((2, 3), keepdim=True))),
    "joined": lambda net, x: net.narrow(torch.cat([x, net.act(net.point(x))], 1)),
    "shared": lambda net, x: net.act(y := net.point(x)) + net.depthwise(y),
    "squared": lambda net, x: (y := net.point(x)) * y,
    "max pool": lambda net, x: net.point(F.max_pool2d(x, 3, 1, 1)),
    "average pool": lambda net, x: net.point(F.avg_pool2d(x, 3, 1, 1)),
    "grouped": lambda net, x: net.act(net.grouped(x)),
    "down and up": lambda net, x: F.interpolate(net.act(net.point(F.max_pool2d(x, 2))), scale_factor=2.0),
    "along rows": lambda net, x: net.linear(net.point(x)),
}


class Block(nn.Module):
    def __init__(self, kind, act):
        super().__init__()
        self.kind, self.act = kind, act
        self.full, self.grouped, self.depthwise = (
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=groups) for groups in (1, 2, WIDTH)
        )
        self.point, self.narrow = nn.Conv2d(WIDTH, WIDTH, 1, bias=False), nn.Conv2d(2 * WIDTH, WIDTH, 1)
        self.linear = nn.Linear(8, 8)
        for weight in self.parameters():
            weight.data *= 2

    def forward(self, x):
        return BLOCKS[self.kind](self, x)


@pytest.mark.parametrize(
    ("format", "seed"),
    [
        *(("onnx", seed) for seed in range(3)),
        *(pytest.param(format, 8, marks=pytest.mark.rig) for format in ("litert", "executorch")),
        *(
            pytest.param(format, seed, marks=pytest.mark.long)
            for seed in (*range(3, 8), *range(9, 14))
            for format in ("onnx", "litert", "executorch")
        ),
    ],
)
def test_an_int8_network_keeps_its_limit(tmp_path, warm, format, seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    blocks = [Block(kind, choose.choice(ACTIVATIONS)) for kind in choose.sample(sorted(BLOCKS), 4)]
    model = nn.Sequential(nn.Conv2d(3, WIDTH, 3, padding=1), *blocks, nn.Conv2d(WIDTH, 4, 1)).eval()
    samples, unseen = torch.randn(2, 40, 3, 8, 8)
    bundle = mobilepack.build(
        model,
        [(x[None],) for x in samples],
        platform="android",
        format=format,
        optimize="speed",
        max_drop=9,
        out=tmp_path / "net",
    )
    optimization = bundle.record.optimization
    assert not [note for note in optimization.notes if note.startswith("Left out")]
    assert len(optimization.trade_offs) > 1
    with mobilepack.load(bundle) as loaded:
        actual = np.concatenate([loaded(x[None]) for x in unseen])
    expected = model(unseen).detach().numpy()
    shares = ((actual - expected) ** 2).mean((0, 2, 3)) / expected.var(0).mean((1, 2))
    assert shares.max() ** 0.5 < 0.17  # 9 points are 15% of the spread
