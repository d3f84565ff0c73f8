"""`mobilepack doctor`: the tools, runtimes and devices found here, and how to get the rest."""

import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal

from mobilepack import devices, formats
from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import cache_dir
from mobilepack.core.install import install_command
from mobilepack.core.value import Value
from mobilepack.pipeline.targets import tool_versions
from mobilepack.runtimes.environments import is_ready

_ZOOS = {"timm": "vision", "torchvision": "vision", "transformers": "text"}
_TOOLS = {
    "adb": ("--device android", "install Android's platform-tools"),
    "javac": ("--device android", "install a JDK, version 17 or later"),
    "mvn": ("--device android", "install Maven"),
    "xcrun": ("--device ios", "install Xcode, on macOS"),
    "cmake": ("mobilepack runtime", "install CMake"),
    "aarch64-linux-gnu-g++": ("mobilepack runtime --target linux-arm64", "apt install g++-aarch64-linux-gnu"),
}


class Finding(Value):
    kind: Literal["package", "format", "runtime", "tool", "device"]
    name: str
    found: bool
    detail: str
    """What was found, or how to get it."""


class Health(Value):
    python: str
    cache: str
    findings: tuple[Finding, ...]


def doctor() -> Health:
    """It only looks: nothing is installed, and no framework is imported."""
    return Health(python=sys.version.split()[0], cache=str(cache_dir()), findings=tuple(_findings()))


def _findings() -> Iterator[Finding]:
    versions = tool_versions()
    for name in ("mobilepack", "torch", *_ZOOS):
        detail = versions[name] if find_spec(name) else install_command(_ZOOS.get(name))
        yield Finding(kind="package", name=name, found=find_spec(name) is not None, detail=detail)
    for format in formats.every():
        hint = formats.install_hint(format)
        yield Finding(
            kind="format",
            name=format.name,
            found=not hint,
            detail=hint or f"for {', '.join(format.versions)}",
        )
    for format in formats.every():
        for version in dict.fromkeys(format.versions.values()):
            ready = is_ready(format.pin(version))
            detail = f"checked with {format.pin(version).requirements[0]}" if ready else "set up on first use"
            if format.host_place == "evaluated":
                detail = "does not run on this system: the saved program is evaluated instead"
            yield Finding(
                kind="runtime",
                name=f"{format.runtime} {version}",
                found=ready and format.host_place == "host",
                detail=detail,
            )
    for name, (purpose, remedy) in _TOOLS.items():
        path = shutil.which(name)
        yield Finding(kind="tool", name=name, found=bool(path), detail=path or f"for {purpose}: {remedy}")
    for kind in devices.KINDS:
        try:
            for device in devices.find(f"{kind}:all" if kind == "android" else kind):
                yield Finding(kind="device", name=device.name, found=True, detail=device.place)
        except MobilepackError as error:
            yield Finding(kind="device", name=kind, found=False, detail=str(error))
