"""Which TensorRT releases parse an ONNX file."""

from mobilepack.formats.facts import ModelFacts, Need, first_with
from mobilepack.formats.onnx.facts import ONNX

# From the operator tables and the changelog of onnx-tensorrt.
_OPSETS = (
    ("6.0", 10),
    ("7.0", 11),
    ("8.0", 13),
    ("8.4", 17),
    ("9.0", 19),
    ("10.0", 20),
    ("10.9", 22),
    ("10.13", 24),
    ("11.5", 25),
)
_LATE_OPERATORS = {"GridSample": "8.5", "RoiAlign": "8.5", "NonZero": "8.5", "LayerNormalization": "8.6"}


def also_loads(model: ModelFacts) -> list[Need] | None:
    if model.kind != ONNX or "opset ai.onnx" not in model.versions:
        return None
    late = [
        Need(what=name, version=since) for name, since in _LATE_OPERATORS.items() if name in model.operators
    ]
    return [first_with("opset", int(model.versions["opset ai.onnx"]), _OPSETS), *late]
