"""How to add an optional part to this installation."""

import shlex
import sys
from importlib import metadata
from importlib.util import find_spec

from mobilepack.core.errors import MobilepackError


def install_command(extra: str | None) -> str:
    """The exact command. It names the extra's packages, so it works however mobilepack was installed."""
    from packaging.requirements import Requirement

    wanted = []
    for text in metadata.requires("mobilepack") or ():
        requirement = Requirement(text)
        if requirement.marker.evaluate({"extra": extra or ""}) if requirement.marker else extra is None:
            wanted.append(f"{requirement.name}{requirement.specifier}")
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *wanted])
    return shlex.join([sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, *wanted])


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MobilepackError(f"{purpose} needs mobilepack[{extra}]. Install it: {install_command(extra)}")
