"""ONNX Runtime: an .ort file, optimized for Arm by the very release that will load it."""

from mobilepack.core.protocols import Abilities, Format
from mobilepack.formats.onnx.releases import pin

FORMAT = Format(
    name="onnx",
    suffix=".ort",
    runtime="ONNX Runtime",
    versions={"android": "1.32.0", "ios": "1.32.0"},
    pin=pin,
    routes=("export", "script", "trace", "onnx"),
    manifest_file="operators.config",
    default_for=("android",),
    abilities=Abilities(integer_activations=True, dynamic_ranges=True),
)
