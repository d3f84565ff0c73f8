"""ExecuTorch: a .pte lowered to XNNPACK, or to Core ML for iOS. See docs/formats/executorch.md."""

import re
import sys

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Abilities, Format, Pin

_TORCH_OF = {
    "1.0": "2.9",
    "1.1": "2.10",
    "1.2": "2.11",
    "1.3": "2.12",
    "1.4": "2.13",
    "1.5": "2.14",
    "1.6": "2.15",
}
_WITH_LIBRARIES = ("1.5", "1.6")
"""Releases whose Linux wheels hold the runtime as libraries that need no torch."""


def pin(version: str) -> Pin:
    match = re.fullmatch(r"(\d+\.\d+)\.\d+", version)
    if not match or match[1] not in _TORCH_OF:
        raise MobilepackError(
            f"ExecuTorch {version} is not a release that mobilepack knows. "
            "Give --runtime-version as three numbers, from 1.0.0 to 1.6.x."
        )
    runtime = f"executorch=={version}"
    standalone = sys.platform == "linux" and match[1] in _WITH_LIBRARIES
    torch = () if standalone else (f"torch=={_TORCH_OF[match[1]]}.*",)
    return Pin((runtime, "numpy", *torch), bare=(runtime,))


FORMAT = Format(
    name="executorch",
    suffix=".pte",
    runtime="ExecuTorch",
    versions={"android": "1.5.1", "ios": "1.5.1"},
    pin=pin,
    routes=("export", "padded"),
    manifest_file="executorch_ops.yaml",
    needs=("executorch",),
    extra="executorch",
    max_bytes=2**32 - 1,
    # XNNPACK takes int8 weights only where the activations are int8 too.
    abilities=Abilities(integer_weights=False, integer_activations=True),
)
