"""Each rule of the translation, and each kernel of the evaluator, against torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.formats.lite_coreml import Function, write

# x is 2x4x6x5, and y is 2x4x6x5 with whole numbers from 0 to 4.


def _assigned(x, y):
    x = x.clone()
    x[:, 1:3] = x[:, :2] * 2
    x[..., ::2] += 1
    x[1, :, -1] = 7
    x[x > 1.5] = -1
    x[:, torch.tensor([3, 0]), :, torch.tensor([-1, 1])] = x[0, 0, :, 0]
    return x


def _looped(x, y):
    return torch.while_loop(lambda n, v: n < 3, lambda n, v: (n + 1, v * 0.5 + x), (y.min() * 0, x * 2))


ARITHMETIC = {
    "unary": lambda x, y: [
        f(x) for f in (torch.erf, torch.expm1, torch.atan, torch.ceil, torch.sign, torch.asinh)
    ],
    "whole_products": lambda x, y: [y @ y.transpose(2, 3), x.cumsum(-2)],
    "overhang": lambda x, y: [F.avg_pool2d(x, 3, 2, pad, ceil_mode=True) for pad in (0, 1)],
    "logs": lambda x, y: [f(x.abs() + 1) for f in (torch.log2, torch.log1p, torch.rsqrt, torch.reciprocal)],
    "activations": lambda x, y: [
        f(x * 3) for f in (F.hardswish, F.silu, F.relu6, F.mish, F.selu, F.celu, F.gelu)
    ],
    "more_activations": lambda x, y: [
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.glu(x, 1),
        F.logsigmoid(x),
    ],
    "rounding": lambda x, y: [
        (y / 2).round(),
        (x * 3).long(),
        x.trunc(),
        (y - 2) // 2,
        (y - 2) % 3,
        (y - 2).fmod(2),
    ],
    "mixed": lambda x, y: [
        x * y,
        torch.add(y, x, alpha=2),
        1 - x,
        y / 3,
        2**x,
        x**3,
        y.clamp(1, 3),
        x.clamp(min=y),
    ],
    "logic": lambda x, y: [
        (x > 0) & (y != 1),
        ~(x < y) | y.bool(),
        (x > 0) * (y > 1),
        x.masked_fill(y == 0, -math.inf),
    ],
    "reductions": lambda x, y: [
        x.sum(),
        y.sum(1),
        (y > 1).sum(),
        x.mean((1, 3), True),
        x.amax(0),
        x.prod(-1),
    ],
    "positions": lambda x, y: [
        *x.max(1),
        *x.min(2, True),
        x.argmax(),
        x.max(),
        (y > 3).any(1),
        (y > 0).all((0, 1)),
    ],
    "statistics": lambda x, y: [x.var(1), x.std(), *torch.var_mean(x, 2), x.norm(dim=1), F.normalize(x, 1)],
    "softmax": lambda x, y: [
        x.softmax(1),
        x.log_softmax(-1),
        x.logsumexp(2),
        y.cumsum(3),
        torch.atan2(x, y - 2.0),
    ],
}
MOVEMENT = {
    "slices": lambda x, y: [
        x[1],
        x[:, -1, 1:-1:2],
        x[..., 2:99],
        (y > 1)[0, :2],
        x[0, 0, 0, 0],
        *x.split([1, 3], 1),
    ],
    "shapes": lambda x, y: [
        x.flatten(1),
        x.mT,
        x[:1].squeeze(),
        x[:, :1].expand(2, 3, 6, 5),
        x.repeat(1, 1, 2, 1, 1),
    ],
    "joins": lambda x, y: [
        torch.cat([x, y], 2),
        torch.stack([x, x * 2], -1),
        x.flip(1, 3),
        x.roll(2, 2),
        x.triu(1),
    ],
    "pads": lambda x, y: [
        F.pad(x, (1, 2, 0, 1), value=3),
        F.pad(y, (1, -1)),
        F.pad(x, (2, 1, 1, 0), "reflect"),
    ],
    "more_pads": lambda x, y: [F.pad(x[0], (2, 1), "replicate"), F.pad(x, (1, 1, 2, 0), "circular")],
    "gathers": lambda x, y: [x.gather(2, y[:1, :, :3]), x.index_select(2, y[0, 0, 0]), x[:, :, y[0, 0] - 5]],
    "indexing": lambda x, y: [
        x[:, :, y[0, 0], y[1, 1, :1]],
        x[:, y[0, 0, 0] % 4, :, y[1, 1, 0]],
        F.one_hot(y, 5),
    ],
    "scatters": lambda x, y: [
        x.scatter(3, y[..., :1], 9),
        x.scatter_add(2, y, x),
        x.scatter_reduce(3, y, -x, "amax"),
    ],
    "assigned": _assigned,
    "order": lambda x, y: [*x.topk(2, 1), *x.sort(2), *x.topk(1, largest=False), x.argsort(descending=True)],
    "blocks": lambda x, y: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[..., :4], 2), x.unfold(2, 3, 2)],
    "six_axes": lambda x, y: x.view(2, 2, 2, 3, 2, 5).permute(0, 1, 3, 2, 4, 5).reshape(-1, 4, 5),
    "as_they_came": lambda x, y: [x, x, torch.ones(3), torch.zeros_like(y)],
    "branch": lambda x, y: torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x,)),
    "loop": _looped,
}
LAYERS = {
    "pools": lambda x, y: [
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1),
        F.max_pool1d(x[0], 2),
    ],
    "ceiling": lambda x, y: [
        F.avg_pool2d(x, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool3d(x, 2),
    ],
    "adaptive": lambda x, y: [
        F.adaptive_avg_pool2d(x, (4, 3)),
        F.adaptive_avg_pool2d(x, (3, 5)),
        F.adaptive_max_pool2d(x, 2),
    ],
    "nearest": lambda x, y: [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 3)),
        F.interpolate(x[0], scale_factor=3),
    ],
    "bilinear": lambda x, y: [
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        F.interpolate(x, (4, 8), mode="bilinear"),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    ],
    "grid": lambda x, y: [
        F.grid_sample(x, x[:, :, :, :2], padding_mode=p, align_corners=False) for p in ("zeros", "border")
    ],
    "products": lambda x, y: [
        x @ x.mT,
        x @ x[0, 0, 0],
        torch.einsum("bhqd,bhkd->bqk", x, x),
        F.linear(x, x[0, 0]),
    ],
    "attention": lambda x, y: [
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, attn_mask=y[..., :1].expand(-1, -1, -1, 6) > 1, scale=0.3),
    ],
    "spectrum": lambda x, y: [
        x.flatten().stft(16, 8, window=torch.hann_window(16), return_complex=True).abs(),
        torch.fft.rfft(x, norm="ortho").imag,
    ],
    "norms": lambda x, y: [F.rms_norm(x, (5,)), F.instance_norm(x), F.local_response_norm(x, 2)],
}


def _modules(x, y, **layers):
    flat = {"conv1d": x[0], "norm1d": x[0, :, :, 0], "lstm": x[0], "gru": x[0], "encoder": x[0, ..., :4]}
    return {name: layer(flat.get(name, x)) for name, layer in layers.items()}


def modules():
    return {
        "folded": nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6), nn.PReLU(6)),
        "grouped": nn.Conv2d(4, 8, (3, 2), padding="same", dilation=(2, 1), groups=2),
        "conv1d": nn.Conv1d(6, 3, 2),
        "transposed": nn.ConvTranspose2d(4, 6, 3, 2, (1, 0), output_padding=1, groups=2),
        "norm1d": nn.BatchNorm1d(6),
        "group_norm": nn.GroupNorm(2, 4),
        "layer_norm": nn.LayerNorm((6, 5)),
        "lstm": nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True),
        "gru": nn.GRU(5, 3, bidirectional=True),
        "encoder": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    }


def inputs():
    torch.manual_seed(0)
    return torch.randn(2, 4, 6, 5), torch.randint(5, (2, 4, 6, 5))


@pytest.mark.parametrize("table", [ARITHMETIC, MOVEMENT, LAYERS], ids=["arithmetic", "movement", "layers"])
def test_functions_match_torch(table, tmp_path):
    model = Function(lambda x, y: {name: function(x, y) for name, function in table.items()})
    write(model, inputs(), "export", "coreml", "17", tmp_path).assert_matches()


def test_modules_match_torch(tmp_path):
    written = write(Function(_modules, **modules()), inputs(), "export", "coreml", "17", tmp_path)
    written.assert_matches()
    assert "lstm" in written.operators.split()
