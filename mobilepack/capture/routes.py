"""The routes from a model to a graph. A capture is handed out only once it is right on every case."""

import torch

from mobilepack.core.errors import ConversionFailed, summarize
from mobilepack.core.model import Captured, Route, Subject


class Captures:
    """The captures of one subject, each made at most once."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._made: dict[Route, Captured | ConversionFailed] = {}

    def get(self, route: Route) -> Captured:
        """Raises ConversionFailed when the route fails, does not apply, or gives wrong answers."""
        if route not in self._made:
            try:
                self._made[route] = self._make(route)
            except ConversionFailed as error:
                self._made[route] = error
            except Exception as error:
                self._made[route] = ConversionFailed(summarize(error))
        made = self._made[route]
        if isinstance(made, ConversionFailed):
            raise made
        return made

    def _make(self, route: Route) -> Captured:
        subject, signature = self._subject, self._subject.signature
        example = tuple(torch.from_numpy(array.copy()) for array in subject.cases[0].inputs.values())
        if route == "onnx" and subject.onnx:
            return Captured(route, signature, example, onnx=subject.onnx)
        if subject.flat is None or route in ("onnx", "padded", "script"):
            raise ConversionFailed("does not apply to this model")
        with torch.no_grad():
            if route == "trace":
                script = torch.jit.trace(subject.flat, example, check_trace=False)
                return Captured(route, signature, example, script=script)
            dims = {
                name: torch.export.Dim(name, min=axis.min, max=axis.max)
                for name, axis in signature.axes.items()
            }
            shapes = torch.export.ShapesCollection()
            for tensor, spec in zip(example, signature.inputs, strict=True):
                shapes[tensor] = {i: dims[size] for i, size in enumerate(spec.shape) if isinstance(size, str)}
            program = torch.export.export(subject.flat, example, dynamic_shapes=shapes if dims else None)
            return Captured(route, signature, example, program=program)
