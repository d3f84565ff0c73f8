"""What each ONNX Runtime release reads."""

from packaging.version import Version

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Pin

OLDEST = "1.14"
"""torch's exporter writes opset 18, which earlier releases do not read."""

LIMITS = {
    "1.10": (15, 8),
    "1.11": (16, 8),
    "1.12": (17, 8),
    "1.14": (18, 8),
    "1.15": (19, 8),
    "1.16": (19, 9),
    "1.17": (20, 9),
    "1.18": (21, 10),
    "1.21": (22, 10),
    "1.23": (23, 11),
    "1.24": (25, 13),
    "1.25": (26, 13),
    "1.32": (28, 14),
}
"""The highest opset and IR version, from each release on."""


def limits(version: str) -> tuple[int, int]:
    return [limit for since, limit in LIMITS.items() if Version(since) <= Version(version)][-1]


def pin(version: str) -> Pin:
    release = Version(version)
    if release < Version(OLDEST):
        raise MobilepackError(
            f"ONNX Runtime {version} is too old: torch's exporter writes opset 18, which needs {OLDEST} or later. "
            "Pass a newer --runtime-version."
        )
    return Pin(
        (f"onnxruntime=={version}", "numpy<2" if release < Version("1.19") else "numpy"),
        python=("3.10",) if release < Version("1.15") else ("3.11",) if release < Version("1.17") else (),
    )
