"""LiteRT, once TensorFlow Lite: a .tflite through litert-torch. See docs/formats/litert.md."""

import re

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Abilities, Format, Pin


def is_tensorflow_lite(version: str) -> bool:
    """Whether the number counts TensorFlow releases. LiteRT started again from 1.0."""
    return version.startswith(("2.13", "2.14"))


def pin(version: str) -> Pin:
    if not re.fullmatch(r"[12]\.\d(\.\d+)?|2\.1[34](\.0)?", version):
        raise MobilepackError(
            f"LiteRT {version} is not a release with a Python runtime to check on. Give --runtime-version "
            "a LiteRT release, such as 2.3.0 or 1.4.0, or 2.14 for TensorFlow Lite 2.14 and later."
        )
    if is_tensorflow_lite(version):
        return Pin((f"tflite-runtime=={version}", "numpy<2"), python=("3.9", "3.10", "3.11"))
    return Pin((f"ai-edge-litert=={version}", "numpy"))


FORMAT = Format(
    name="litert",
    suffix=".tflite",
    runtime="LiteRT",
    versions={"android": "2.3.0", "ios": "2.3.0"},
    pin=pin,
    routes=("export", "padded"),
    manifest_file="litert_ops.txt",
    needs=("litert_torch",),
    extra="litert",
    # The converter takes int8 weights only where the activations are int8 too.
    abilities=Abilities(integer_weights=False, integer_activations=True),
)
