"""Finding the programs that a runtime build needs, before it starts."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from packaging.version import Version

from mobilepack.core.errors import NotRun
from mobilepack.core.process import run_tool
from mobilepack.runtimes.targets import ANDROID_API, IOS_VERSION, Slice, host_slice

# The release that the builds are tested with comes first.
_LLVM_SUFFIXES = ("-19", "", "-21", "-20", "-18", "-17", "-16")
_OLDEST_LLVM = 16


@dataclass(frozen=True)
class Need:
    what: str
    how: str
    """How to get it."""
    find: Callable[[], object]
    """Something true that tells this installation from another, or something false if there is none."""


@dataclass(frozen=True)
class Clang:
    """Clang, set up for one slice."""

    command: tuple[str, ...]
    nm: tuple[str, ...]
    version: str


def check(needs: Iterable[Need]) -> list[str]:
    """What was found of each. Raises NotRun, naming all that is missing at once."""
    found = {need: need.find() for need in needs}
    if missing := {f"  {need.what}: {need.how}": None for need, value in found.items() if not value}:
        raise NotRun(
            "This build needs tools that are not here:\n" + "\n".join(missing) + "\n"
            "Install them, or add --plan to get the commands for another machine."
        )
    return [str(value) for value in found.values()]


def which(name: str) -> str | None:
    """On the PATH, or installed by pip beside this Python."""
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)


def program(name: str, how: str) -> Need:
    return Need(name, how, lambda: which(name))


def module(name: str, package: str) -> Need:
    return Need(
        f"the Python package {package}", f"pip install {package}", lambda: find_spec(name) is not None
    )


def android_sdk() -> Path | None:
    return _folder_named_by("ANDROID_HOME", "ANDROID_SDK_ROOT")


def android_ndk() -> Path | None:
    """The one that the environment names, else the newest in the SDK."""
    sdk = android_sdk()
    installed = sorted(sdk.glob("ndk/[0-9]*.*.*[0-9]"), key=lambda path: Version(path.name)) if sdk else []
    return _folder_named_by("ANDROID_NDK_HOME", "ANDROID_NDK") or (installed[-1] if installed else None)


NDK = Need("the Android NDK", "install r26 or later, and set ANDROID_NDK_HOME to its folder", android_ndk)
SDK = Need("the Android SDK", "install it, and set ANDROID_HOME to its folder", android_sdk)
MOBILEPACK = Need("mobilepack", "install it in the Python that $PYTHON names", lambda: __name__)
JDK = program("javac", "install JDK 17 (Debian: apt-get install default-jdk-headless)")
GIT = program("git", "apt-get install git, or pass --source")
CMAKE = program("cmake", "pip install cmake")
NINJA = program("ninja", "pip install ninja")
XCODE = Need("Xcode", "iOS builds need a Mac with Xcode", lambda: which("xcodebuild"))


def clang_need(part: Slice) -> Need:
    if part.system == "android":
        return Need(NDK.what, NDK.how, lambda: find_clang(part))
    if part.system != "linux":
        return Need(XCODE.what, XCODE.how, lambda: find_clang(part))
    libraries = "g++" if part == host_slice() else f"g++-{part.name}"
    return Need(
        f"Clang {_OLDEST_LLVM} or later with lld, llvm-nm and the C++ library for {part.name}",
        f"apt-get install clang-19 lld-19 llvm-19 {libraries}",
        lambda: find_clang(part),
    )


def require_clang(part: Slice) -> Clang:
    check([clang_need(part)])
    return cast(Clang, find_clang(part))


@cache
def find_clang(part: Slice) -> Clang | None:
    if part.system == "android":
        ndk = android_ndk()
        triple = f"{'aarch64' if part.arch == 'arm64' else part.arch}-linux-android{ANDROID_API}"
        candidates = sorted(ndk.glob("toolchains/llvm/prebuilt/*/bin/clang")) if ndk else []
    elif part.system == "linux":
        triple = part.name
        candidates = [Path(path) for suffix in _LLVM_SUFFIXES if (path := which(f"clang{suffix}"))]
    else:
        return _apple_clang(part)
    return next(filter(None, (_elf_clang(path, triple) for path in candidates)), None)


def _elf_clang(path: Path, triple: str) -> Clang | None:
    command = (str(path), f"--target={triple}")
    version = run_tool([*command, "-dumpversion"]).stdout.strip()
    folder = path.resolve().parent
    complete = (folder / "ld.lld").exists() and (folder / "llvm-nm").exists()
    if not complete or int(re.split(r"\D", version)[0] or 0) < _OLDEST_LLVM:
        return None
    # Clang can aim at any processor, but borrows the C++ library from a GCC for that processor.
    if run_tool([*command, "-x", "c++", "-E", "-include", "cstddef", os.devnull]).returncode:
        return None
    return Clang(command, (str(folder / "llvm-nm"),), version)


def _apple_clang(part: Slice) -> Clang | None:
    if not which("xcrun"):
        return None
    system = {"iphoneos": f"ios{IOS_VERSION}", "iphonesimulator": f"ios{IOS_VERSION}-simulator"}
    xcrun = ("xcrun", "--sdk", part.name)
    command = (*xcrun, "clang", f"--target={part.arch}-apple-{system.get(part.name, 'macos13.3')}")
    probe = run_tool([*command, "-dumpversion"])
    return None if probe.returncode else Clang(command, (*xcrun, "nm"), probe.stdout.strip())


def _folder_named_by(*variables: str) -> Path | None:
    folders = (Path(value) for name in variables if (value := os.environ.get(name)))
    return next((folder for folder in folders if folder.is_dir()), None)
