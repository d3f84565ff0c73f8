"""What the capture tests share."""

from collections.abc import Callable

import torch

from mobilepack.capture.program import runner
from mobilepack.capture.proof import mismatch
from mobilepack.core.model import Captured, Case, Subject
from mobilepack.source.declared import parse
from mobilepack.source.interface import declare, from_calls
from mobilepack.source.parameters import Parameters
from mobilepack.source.subject import Reference, prepare


class Function(torch.nn.Module):
    def __init__(self, function: Callable, *layers: torch.nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def subject_of(model: torch.nn.Module, *samples: tuple, inputs: tuple[str, ...] = ()) -> Subject:
    interface = from_calls(Parameters.of(model), [(sample, {}) for sample in samples])
    return prepare(model, declare(interface, [parse(text) for text in inputs]) if inputs else interface)


def unseen(subject: Subject, *samples: tuple) -> list[Case]:
    """The eager answers to more inputs. Ask before capturing, which may change the model."""
    names = [spec.name for spec in subject.signature.inputs]
    inputs = [
        {name: tensor.numpy() for name, tensor in zip(names, sample, strict=True)} for sample in samples
    ]
    return [Case(f"unseen {n}", arrays, Reference(subject.flat)(arrays)) for n, arrays in enumerate(inputs)]


def wrong_on(captured: Captured, cases: list[Case]) -> str | None:
    run = runner(captured.program) if captured.program else captured.script
    return mismatch(run, captured.signature, cases, 1e-4)


def random_boxes(count: int, side: float = 40) -> torch.Tensor:
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * side / 2], 1)
