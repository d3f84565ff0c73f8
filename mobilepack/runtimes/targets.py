"""What a reduced runtime can be built for."""

import platform
import sys
from dataclasses import dataclass
from typing import Literal

from mobilepack.core.errors import MobilepackError

System = Literal["linux", "android", "ios", "macos"]
ANDROID_API = 24
IOS_VERSION = "15.1"
PAGE_ALIGNMENT = "-Wl,-z,max-page-size=16384,-z,common-page-size=16384"
ELF_LINK = (
    *("-shared", "-fuse-ld=lld", "-Wl,--gc-sections,--icf=all,--no-undefined,--as-needed,-O2,--strip-all"),
    *("-Wl,-z,relro,-z,now,-z,noexecstack,--build-id", PAGE_ALIGNMENT),
)


@dataclass(frozen=True)
class Slice:
    """One processor on one system. An AAR or an xcframework may hold several."""

    system: System
    arch: Literal["arm64", "x86_64"]
    name: str
    """As the platform's own tools call it: an Android ABI, an Apple SDK or a GNU triple."""


@dataclass(frozen=True)
class Target:
    name: str
    slices: tuple[Slice, ...]

    @property
    def system(self) -> System:
        return self.slices[0].system


_ANDROID_ARM64 = Slice("android", "arm64", "arm64-v8a")
_ANDROID_X86_64 = Slice("android", "x86_64", "x86_64")
_LINUX_ARM64 = Slice("linux", "arm64", "aarch64-linux-gnu")
_LINUX_X86_64 = Slice("linux", "x86_64", "x86_64-linux-gnu")


def host_slice() -> Slice:
    arm = platform.machine() in ("aarch64", "arm64")
    if sys.platform == "darwin":
        return Slice("macos", "arm64" if arm else "x86_64", "macosx")
    return _LINUX_ARM64 if arm else _LINUX_X86_64


TARGETS = {
    target.name: target
    for target in (
        Target("android-arm64", (_ANDROID_ARM64,)),
        Target("android-x86_64", (_ANDROID_X86_64,)),
        Target("android", (_ANDROID_ARM64, _ANDROID_X86_64)),
        Target("ios", (Slice("ios", "arm64", "iphoneos"), Slice("ios", "arm64", "iphonesimulator"))),
        Target("linux-arm64", (_LINUX_ARM64,)),
        Target("host", (host_slice(),)),
    )
}


def get_target(name: str) -> Target:
    if name not in TARGETS:
        raise MobilepackError(f"There is no target '{name}'. Use one of: {', '.join(TARGETS)}.")
    return TARGETS[name]
