"""The routes from a model to a graph. A capture is handed out only once it is right on unseen inputs."""

import traceback
from dataclasses import replace

from mobilepack.capture import export, lines, script, trace
from mobilepack.capture.lines import DoesNotApply
from mobilepack.capture.proof import tensors
from mobilepack.capture.rewrites import weights
from mobilepack.core.errors import ConversionFailed, summarize
from mobilepack.core.model import Captured, Route, Subject


class Captures:
    """The captures of one subject, each made at most once."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._made: dict[Route, Captured | ConversionFailed] = {}
        self._tidied: tuple[str, ...] | None = None

    def get(self, route: Route) -> Captured:
        """Raises ConversionFailed when the route fails, does not apply, or gives wrong answers."""
        if route not in self._made:
            try:
                self._made[route] = self._make(route)
            except ConversionFailed as error:
                self._made[route] = type(error)(str(error))  # without the frames, which hold tensors
            except Exception as error:
                traceback.print_exc()  # for the log
                line = lines.of_error(error)
                self._made[route] = ConversionFailed(summarize(error, 2) + (f"\nat {line}" if line else ""))
        made = self._made[route]
        if isinstance(made, ConversionFailed):
            raise type(made)(str(made))
        return made

    def _make(self, route: Route) -> Captured:
        subject, flat = self._subject, self._subject.flat
        if route == "onnx" and subject.onnx:
            return Captured(route, subject.signature, tensors(subject.cases[0].inputs), onnx=subject.onnx)
        if route == "onnx" or flat is None:
            raise DoesNotApply(f"It does not apply to {'a PyTorch model' if flat else 'an .onnx file'}.")
        if route == "padded":
            from mobilepack.capture import padded

            return padded.capture(subject, self.get("export"))
        if self._tidied is None:
            self._tidied = tuple(weights.tidy(subject, flat))
        if route == "export":
            captured = export.capture(subject, flat)
        elif route == "script":
            captured = script.capture(subject, flat)
        else:
            captured = trace.capture(subject, flat, lambda: self.get("export"))
        return replace(captured, notes=self._tidied + captured.notes)
