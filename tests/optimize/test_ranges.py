"""Ranges, and the choice of what stays float, on small networks with one planted trait each."""

import torch
from torch import nn

from mobilepack.core.protocols import Abilities
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.core.tree import describe
from mobilepack.formats.planned import plannable
from mobilepack.optimize import drift
from mobilepack.optimize.network import Network
from mobilepack.optimize.samples import Split
from mobilepack.optimize.seen import LADDER, Seen
from mobilepack.optimize.study import Study
from mobilepack.source.interface import Samples

INT8 = Abilities(integer_activations=True)


def probe(outputs, generator):
    [output] = outputs
    return (output * torch.randn(output.shape, generator=generator)).sum() * (400 / output.numel()) ** 0.5


def study(model: nn.Module, inputs: torch.Tensor) -> Study:
    tree = describe({"x": inputs[:1]}, "input", set())
    spec = TensorSpec(name="x", dtype="float32", shape=tuple(inputs[:1].shape))
    signature = Signature(inputs=(spec,), outputs=(spec,), input_tree=tree, output_tree=tree)
    samples = Samples(list(map(str, range(len(inputs)))), lambda index: {"x": inputs[index, None].numpy()})
    network = Network(plannable(torch.export.export(model.eval(), (inputs[:1],))))
    return Study(network, Split(samples, signature, False, 0), probe, "speed", [INT8])


def test_the_cost_of_clipping_is_that_of_clipping_the_values() -> None:
    torch.manual_seed(0)
    values, gradients, seen = torch.randn(500, 4) * 3, torch.randn(500, 4), Seen()
    seen.add(values, gradients, 1)
    rung = int(LADDER.searchsorted(4))
    for side, sign in enumerate((-1, 1)):
        change = ((sign * values - 4).relu() * gradients).sum()
        assert abs(seen._clipping[side, rung] - change**2) < 1e-3 * change**2


def test_a_score_that_one_sample_reaches_is_not_clipped() -> None:
    model = nn.Sequential(nn.Conv2d(60, 60, 1, bias=False))
    model[0].weight.data = torch.eye(60)[..., None, None]
    torch.manual_seed(0)
    inputs = (10 * torch.eye(60) + 0.3 * torch.randn(60, 60))[..., None, None]
    choice = study(model, inputs).choosers[INT8].choose(100)
    assert choice.ranges
    assert all((255 - held.zero) * held.step > 10 for held in choice.ranges.values())


def test_pixels_get_no_room_beyond_white() -> None:
    torch.manual_seed(0)
    inputs = torch.randint(256, (40, 3, 16, 16)) / 255
    choice = study(nn.Sequential(nn.Conv2d(3, 32, 3)), inputs).choosers[INT8].choose(100)
    held = next(iter(choice.ranges.values()))
    assert (held.zero, round(held.step * 255, 4)) == (0, 1)


def test_only_the_fragile_layer_stays_float() -> None:
    """The first layer adds a large value, which the second takes away again."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Conv2d(32, 32, 1) for _ in range(4)))
    with torch.no_grad():
        model[0].bias += 500
        model[1].bias -= 500 * model[1].weight.sum((1, 2, 3))
    found = study(model, torch.randn(40, 32, 8, 8))
    first, _, third, fourth = found.network.layers
    ranges = found.choosers[INT8].choose(1).ranges
    assert first not in ranges and third in ranges and fourth in ranges


def test_biases_take_back_an_error_that_persists() -> None:
    torch.manual_seed(0)
    found = study(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1)), torch.randn(40, 8, 8, 8))
    layers, generator = found.network.layers, torch.Generator().manual_seed(0)
    biases = drift.corrected_biases(
        found.network,
        {node: (layer.weight, layer.bias + 0.5) for node, layer in layers.items()},
        found.choosers[INT8].choose(100),
        found.split.calibration(60),
        lambda outputs: probe(outputs, generator),
    )
    assert all((biases[node] - layer.bias).abs().max() < 0.02 for node, layer in layers.items())
