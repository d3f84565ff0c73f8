"""Gradients, rounding with feedback, and the byte layout of the result."""

import zlib

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch

from mobilepack.formats.onnx import nibbles
from mobilepack.optimize import backward, feedback
from mobilepack.optimize.weights import shortened


def correlated(width: int) -> torch.Tensor:
    mixing = torch.randn(width, width // 4)
    return mixing @ mixing.T / width + 0.02 * torch.eye(width)


@pytest.mark.parametrize(("height", "width"), [(8, 12), (33, 70), (64, 32)])
def test_the_wave_rounds_as_one_weight_at_a_time_would(height: int, width: int) -> None:
    torch.manual_seed(height)
    values = torch.randn(height, width).double() * 3
    rows, columns = (feedback.factorize(correlated(side).double()[None])[0][0] for side in (height, width))
    errors = torch.zeros_like(values)
    for i in range(height):
        for j in range(width):
            errors[i, j] = (values[i, j] - rows[:, i] @ errors @ columns[:, j]).round().clamp(-6, 6) - values[
                i, j
            ]
    assert torch.equal(feedback.round_both_ways(values, rows, columns, 6), (values + errors).round())


def test_each_axis_of_feedback_lowers_the_cost() -> None:
    torch.manual_seed(0)
    values, rows, columns = torch.randn(48, 80) * 5, correlated(48), correlated(80)
    down, across = (feedback.factorize(factor[None])[0] for factor in (rows, columns))
    plain, one_way, two_ways = (
        float(torch.trace(rows @ (levels - values) @ columns @ (levels - values).T))
        for levels in (
            values.round(),
            feedback.round_along_rows(values[None], across, 127)[0],
            feedback.round_both_ways(values, down[0], across[0], 127),
        )
    )
    assert two_ways < 0.5 * one_way < 0.25 * plain


def test_gradients_are_the_engines() -> None:
    torch.manual_seed(0)
    x, gain, idle = (torch.randn(shape, requires_grad=True) for shape in ((1, 4, 6, 8), (4, 1, 1), (2,)))
    inner = torch.nn.functional.conv2d(x * gain, torch.randn(4, 1, 3, 3), groups=4)
    left, right = torch.nn.functional.layer_norm(inner, [6]).chunk(2, 1)
    attended = torch.nn.functional.scaled_dot_product_attention(left, right, left)
    states, _ = torch.nn.LSTM(6, 5)(attended[0])
    value = states.double().max(1).values.sum() + inner.relu().mean()
    *ours, unused = backward.gradients(value, [x, gain, inner, right, idle])
    torch.testing.assert_close(ours, list(torch.autograd.grad(value, [x, gain, inner, right])))
    assert unused is None


def test_shortened_floats_keep_their_range() -> None:
    values = torch.tensor([0, 1e-30, -3.14159, 7e4, torch.finfo(torch.float32).min, -torch.inf])
    torch.testing.assert_close(shortened(values, 11), values, rtol=2**-11, atol=0)


@pytest.mark.parametrize("outliers", [0, 3, 900])
def test_packed_weights_are_the_same_and_deflate_better(outliers: int) -> None:
    random = np.random.default_rng(0)
    levels = random.normal(0, 2, (300, 60, 3, 3)).round().clip(-8, 7).astype(np.int8)
    levels.flat[random.integers(levels.size, size=outliers)] = random.integers(-127, 128, outliers)
    steps = random.uniform(0.1, 1, 300).astype(np.float32)
    constants = [
        ir.val(name, const_value=ir.tensor(array)) for name, array in (("levels", levels), ("steps", steps))
    ]
    node = ir.node("DequantizeLinear", constants, {"axis": 0})
    copy = ir.node("Identity", node.outputs, outputs=[ir.val("weight", ir.DataType.FLOAT, levels.shape)])
    model = ir.Model(
        ir.Graph(
            [],
            copy.outputs,
            nodes=[node, copy],
            initializers=constants,
            opset_imports={"": 18},
            name="weights",
        ),
        ir_version=8,
    )
    before = len(zlib.compress(ir.to_proto(model).SerializeToString()))
    nibbles.shrink(model)
    packed = ir.to_proto(model).SerializeToString()
    [weight] = onnxruntime.InferenceSession(packed).run(None, {})
    assert np.array_equal(weight, levels * steps[:, None, None, None])
    assert len(zlib.compress(packed)) < 0.95 * before
