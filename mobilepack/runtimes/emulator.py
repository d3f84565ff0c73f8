"""An aarch64 Python under qemu, set up in the user's cache on first use."""

import hashlib
import platform
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mobilepack.core import progress
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cached_folder
from mobilepack.core.protocols import Pin
from mobilepack.runtimes import debian
from mobilepack.runtimes.environments import install_pin

# Debian 13's qemu is one static file, and unlike older ones it shows the guest an Arm /proc/cpuinfo.
_QEMU_RELEASE = "trixie"
_QEMU = "usr/bin/qemu-aarch64"


@dataclass(frozen=True)
class _Release:
    name: str
    python: str
    glibc: str


# Best first: more runtime releases have wheels for Python 3.11 than for any other.
_RELEASES = (
    _Release("bookworm", "3.11", "2_36"),
    _Release("trixie", "3.13", "2_40"),
    _Release("bullseye", "3.9", "2_31"),
)


@dataclass(frozen=True)
class EmulatedPython:
    qemu: Path
    root: Path
    python: Path
    packages: Path

    def prefix(self, cpu: str) -> list[str]:
        """What goes before the interpreter's own command line."""
        return [str(self.qemu), "-cpu", cpu, "-L", str(self.root)]

    def environment(self, inherited: dict[str, str]) -> dict[str, str]:
        """Settings for the host's loader and processor would break the guest."""
        host_only = ("LD_", "QEMU_", "OPENBLAS_CORETYPE", "NPY_")
        kept = {name: value for name, value in inherited.items() if not name.startswith(host_only)}
        home = {"PYTHONHOME": str(self.root / "usr"), "PYTHONPATH": str(self.packages)}
        return {**kept, **home, "PYTHONNOUSERSITE": "1"}


def emulated_python(pin: Pin) -> EmulatedPython:
    """Raises NotRun if it cannot be set up."""
    release, packages = _wheels(pin)
    qemu = cached_folder("arm64", f"qemu-{_QEMU_RELEASE}-{platform.machine()}", _fetch_qemu)
    root = cached_folder("arm64", f"python-{release.name}", lambda path: _fetch_python(path, release))
    return EmulatedPython(qemu / _QEMU, root, root / f"usr/bin/python{release.python}", packages)


def _wheels(pin: Pin) -> tuple[_Release, Path]:
    """The first Python for which the wheels exist: a release often has fewer for Arm than for x86."""
    name, failures = re.sub(r"[^\w.]+", "-", pin.requirements[0]), []
    for release in (each for each in _RELEASES if not pin.python or each.python in pin.python):
        digest = hashlib.sha256(repr((pin.requirements, pin.bare, release)).encode()).hexdigest()[:12]
        try:
            return release, cached_folder("arm64", f"{name}-{digest}", partial(_fetch_wheels, pin, release))
        except NotRun as error:
            failures.append(error)
    raise next(iter(failures), None) or NotRun(
        f"{pin.requirements[0]} runs on no Python that Debian has for Arm. Pick another --runtime-version."
    )


def _fetch_qemu(folder: Path) -> None:
    progress.report("Setting up qemu (first use only)")
    with debian.archive(_QEMU_RELEASE, "arm64" if platform.machine() == "aarch64" else "amd64") as archive:
        debian.unpack(archive.binary("qemu-user"), folder, _QEMU)


def _fetch_python(root: Path, release: _Release) -> None:
    progress.report(f"Setting up Python {release.python} for Arm (first use only)")
    # Some packages install into /lib and some into /usr/lib, and the loader looks only in the first.
    (root / "usr/lib").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    with debian.archive(release.name, "arm64") as archive:
        for package in archive.with_dependencies([f"python{release.python}", "libstdc++6", "libgomp1"]):
            debian.unpack(package, root)
    # It links to /etc, which would be the host's.
    (root / f"usr/lib/python{release.python}/sitecustomize.py").unlink(missing_ok=True)


def _fetch_wheels(pin: Pin, release: _Release, folder: Path) -> None:
    where = ("--target", folder, "--python-version", release.python)
    install_pin(pin, *where, "--python-platform", f"aarch64-manylinux_{release.glibc}")
