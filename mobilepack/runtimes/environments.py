"""Pinned environments: a Python that holds one very version of a runtime, set up on first use."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from mobilepack.core import progress
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cache_dir, cached_folder
from mobilepack.core.process import run_tool, tail
from mobilepack.core.protocols import Pin

_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def python_for(pin: Pin) -> Path:
    """This interpreter if it already holds the pinned packages, else one in the cache. Raises NotRun."""
    if all(map(_installed, pin.requirements)):
        return Path(sys.executable)
    return (
        cached_folder("environments", _key(pin), lambda path: _create(path, pin)) / "venv" / "bin" / "python"
    )


def is_ready(pin: Pin) -> bool:
    return (
        all(map(_installed, pin.requirements))
        or (cache_dir("environments") / _key(pin) / ".complete").exists()
    )


def uv_command(*arguments: str | Path) -> list[str]:
    """uv, deaf to the configuration of whichever project the user stands in."""
    from uv import find_uv_bin

    return [find_uv_bin(), "--directory", str(Path.home()), "--color", "never", *map(str, arguments)]


def install_pin(pin: Pin, *target: str | Path) -> None:
    """Install a pin's wheels. `target` is uv's options that say where, and for which platform."""
    whole = [requirement for requirement in pin.requirements if requirement not in pin.bare]
    for requirements, options in ((whole, ()), (pin.bare, ("--no-deps",))):
        if requirements:
            install(pin.requirements[0], *target, "--only-binary", ":all:", *options, *requirements)


def install(what: str, *arguments: str | Path) -> None:
    """Run `uv pip install`, and report its downloads as progress."""
    environment = dict(os.environ)
    if index := environment.get("PIP_INDEX_URL"):
        environment.setdefault("UV_DEFAULT_INDEX", index)
    step = f"Setting up {what} (first use only)"
    progress.report(step, 0)
    lines: list[str] = []
    with subprocess.Popen(
        uv_command("pip", "install", *arguments),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            lines.append(line.strip())
            started = sum(text.startswith("Downloading") for text in lines)
            progress.report(step, sum(text.startswith("Downloaded") for text in lines) / (started + 1))
    if process.returncode:
        output = tail("\n".join(lines), lines=5)
        raise NotRun(f"{what} could not be installed. Check the network, or pick another version.\n{output}")


def _installed(text: str) -> bool:
    requirement = Requirement(text)
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def _python_version(pin: Pin) -> str:
    return _THIS_PYTHON if not pin.python or _THIS_PYTHON in pin.python else pin.python[-1]


def _key(pin: Pin) -> str:
    facts = (pin.requirements, pin.bare, _python_version(pin), platform.machine())
    return (
        re.sub(r"[^\w.]+", "-", pin.requirements[0])
        + "-"
        + hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
    )


def _create(folder: Path, pin: Pin) -> None:
    what, venv, version = pin.requirements[0], folder / "venv", _python_version(pin)
    python = sys.executable if version == _THIS_PYTHON else version
    run_tool(
        uv_command("venv", "--no-project", "--python", python, venv),
        failure=f"{what} needs Python {version}, which could not be found or fetched. Install it.",
    )
    install_pin(pin, "--python", venv / "bin" / "python")
    if pin.finish:
        pin.finish(venv)
