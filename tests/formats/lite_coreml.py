"""Writing and running one file directly, with a route of the test's choosing and none of the pipeline's retries."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mobilepack import formats
from mobilepack.capture.routes import Captures
from mobilepack.core.model import Exported, ExportRequest, Subject
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.session import Session
from mobilepack.source.declared import parse
from mobilepack.source.interface import declare, from_calls
from mobilepack.source.parameters import Parameters
from mobilepack.source.subject import from_module, prepare


class Function(torch.nn.Module):
    """A function of two tensors and of some layers, as a model."""

    def __init__(self, function: Callable, **layers: torch.nn.Module):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleDict(layers)

    def forward(self, x, y):
        return self.function(x, y, **self.layers)


def with_statistics(model: torch.nn.Module) -> torch.nn.Module:
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._NormBase | torch.nn.GroupNorm | torch.nn.LayerNorm):
            for tensor in (*module.parameters(), *module.buffers()):
                if tensor.is_floating_point():
                    tensor.data.uniform_(0.5, 1.5)
    return model.eval()


def dynamic(model: torch.nn.Module, args: tuple, *declared: str) -> Subject:
    interface = from_calls(Parameters.of(model), [(args, {})])
    return prepare(with_statistics(model), declare(interface, [parse(text) for text in declared]))


def request_for(
    subject: Subject, route: str, format: str, version: str, folder: Path, **more
) -> ExportRequest:
    (folder / "scratch").mkdir(parents=True)
    path = folder / f"model{formats.get(format).suffix}"
    return ExportRequest(
        Captures(subject).get(route), "ios", version, path, folder / "scratch", subject.cases, **more
    )


@dataclass
class Written:
    format: str
    request: ExportRequest
    exported: Exported

    @property
    def operators(self) -> str:
        return formats.manifests(self.format).read(self.request.model_path, self.request.runtime_version)

    def session(self) -> Session:
        version, names = self.request.runtime_version, [spec.name for spec in self.exported.signature.outputs]
        python = python_for(formats.get(self.format).pin(version))
        return Session(python, formats.runner_path(self.format), self.request.model_path, names, version)

    def assert_matches(self, tolerance: float = 1e-4) -> None:
        signature = self.exported.signature
        with self.session() as run:
            for case in self.request.cases:
                actual = signature.from_file(run(signature.to_file(case.inputs)))
                for name, expected in case.outputs.items():
                    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1e-6)
                    np.testing.assert_allclose(
                        actual[name], expected, rtol=0, atol=tolerance * scale, err_msg=name, strict=True
                    )


def write(model, args: tuple | None, route: str, format: str, version: str, folder: Path, **more) -> Written:
    subject = model if args is None else from_module(with_statistics(model), args)
    request = request_for(subject, route, format, version, folder, **more)
    return Written(format, request, formats.exporter(format).export(request))
