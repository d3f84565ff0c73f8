"""PyTorch Mobile: TorchScript bytecode for the lite interpreter."""

import platform
import re
import sys

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Abilities, Format, Pin
from mobilepack.formats.lite.gpu_stubs import add_stubs

_OLDEST = (1, 12, 1)
# The pod, and one Android package, carry numbers that no wheel has.
_WHEEL_OF = {"1.12": "1.12.1", "1.12.2": "1.12.1", "1.13": "1.13.1", "1.13.0.1": "1.13.0"}
# The CPU library of 2.1.0 itself links to these three small ones.
_CUDA_12 = tuple(
    f"nvidia-{name}-cu12==12.1.105; sys_platform == 'linux' and platform_machine == 'x86_64'"
    for name in ("cuda-runtime", "cuda-cupti", "nvtx")
)


def release(version: str) -> tuple[int, ...]:
    """The torch release that a runtime version was built from."""
    wheel = _WHEEL_OF.get(version, version)
    numbers = (*map(int, wheel.split(".")), 0)[:3] if re.fullmatch(r"\d+\.\d+(\.\d+)?", wheel) else ()
    if numbers < _OLDEST:
        raise MobilepackError(
            f"There is no lite runtime '{version}' to build for. Use 2.1.0 (the last for Android), 1.13.1 (the "
            "last for iOS), 1.12.2, or the torch version of a runtime that you built yourself."
        )
    return numbers


def _pin(version: str) -> Pin:
    numbers = release(version)
    torch = f"torch=={'.'.join(map(str, numbers))}"
    numpy = "numpy==1.26.4" if numbers < (2, 3) else "numpy"
    has_311 = numbers >= (2, 0) or (
        numbers >= (1, 13) and (sys.platform, platform.machine()) == ("linux", "x86_64")
    )
    python = () if numbers >= (2, 2) else ("3.9", "3.10", "3.11") if has_311 else ("3.9", "3.10")
    if numbers >= (2, 0) and numbers != (2, 1, 0):
        return Pin((torch, numpy), python)
    # The releases that were published for phones get only what `import torch` needs.
    more = ("sympy==1.12", "mpmath==1.3.0", *_CUDA_12) if numbers == (2, 1, 0) else ()
    return Pin((torch, numpy, "typing-extensions==4.12.2", *more), python, bare=(torch,), finish=add_stubs)


FORMAT = Format(
    name="lite",
    suffix=".ptl",
    runtime="PyTorch Mobile",
    versions={"android": "2.1.0", "ios": "1.13.1"},
    pin=_pin,
    # Scripting keeps branches and loops. A trace is right only as far as the cases prove, so it comes second.
    routes=("script", "trace"),
    manifest_file="selected_ops.yaml",
    warnings={
        "android": "The stock lite runtime (pytorch_android_lite 2.1.0) is unmaintained and fails Google Play's "
        "16 KB page rule. Rebuild it with 16 KB pages (`mobilepack runtime`), or use --format onnx."
    },
    abilities=Abilities(),
)
