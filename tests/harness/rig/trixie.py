"""Programs from the Debian 13 folder that .ci/rigs/trixie.inc makes."""

import os
import platform
import subprocess
from pathlib import Path

TRIXIE = Path(os.environ.get("MOBILEPACK_RIGS", "/var/cache/mobilepack-rigs"), "trixie")
_LIBRARIES = TRIXIE / f"usr/lib/{platform.machine()}-linux-gnu"
# Each named folder appears inside at its own path, for this one command.
_ENTER = """
root=$1; shift
mount -t proc proc "$root/proc"; mount --rbind /dev "$root/dev"; mount -t tmpfs tmp "$root/tmp"
while [ "$1" != -- ]; do mkdir -p "$root$1"; mount --bind "$1" "$root$1"; shift; done; shift
exec chroot "$root" "$@"
"""


def program(path: str, *loader_options: str) -> list[str]:
    """The command that runs a program here, on trixie's own libraries."""
    loader = next(_LIBRARIES.glob("ld-linux*.so.*"))
    folders = f"{_LIBRARIES}:{_LIBRARIES}/android"
    return [str(loader), "--library-path", folders, *loader_options, str(TRIXIE / path)]


def inside(folders: list[Path]) -> list[str]:
    """The start of a command that runs in trixie, with no network."""
    return ["unshare", "--mount", "--net", "sh", "-ec", _ENTER, "sh", str(TRIXIE), *map(str, folders), "--"]


def run_inside(folders: list[Path], *command: str | Path) -> str:
    done = subprocess.run([*inside(folders), *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
