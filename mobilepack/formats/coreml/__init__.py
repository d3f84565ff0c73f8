"""Core ML: an ML Program in an .mlpackage."""

import re

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Abilities, Format, Pin

# The iOS releases that changed the format, and the specification version that each brought.
_SPECIFICATIONS = {15: 6, 16: 7, 17: 8, 18: 9, 26: 10}


def specification(version: str) -> int:
    """The newest specification version that an iOS release loads."""
    major = int(version.partition(".")[0]) if re.fullmatch(r"\d+(\.\d+){0,2}", version) else 0
    if major < min(_SPECIFICATIONS) or 18 < major < 26:
        raise MobilepackError(
            f"Core ML's runtime version is the oldest iOS that the app supports, and '{version}' is none that "
            "runs an ML Program. Use 15, 16, 17, 18, 26 or later."
        )
    return max(number for ios, number in _SPECIFICATIONS.items() if ios <= major)


def _pin(version: str) -> Pin:
    specification(version)
    return Pin(("coremltools>=9.0,<10", "numpy"))


FORMAT = Format(
    name="coreml",
    suffix=".mlpackage",
    runtime="Core ML",
    versions={"ios": "17"},
    pin=_pin,
    routes=("export", "padded", "trace"),
    manifest_file="operators.txt",
    max_bytes=4_000_000_000,  # the App Store's limit for a whole app
    native_hosts=("darwin",),
    default_for=("ios",),
    abilities=Abilities(half_arithmetic=True),
)
