"""iOS simulators and phones, through Xcode's tools. See docs/devices.md."""

import shutil

from mobilepack.core.errors import NotRun
from mobilepack.core.protocols import Device
from mobilepack.devices.ios import phone, simulator
from mobilepack.devices.ios.device import IosDevice, Target
from mobilepack.devices.mobile import choose


def find(identifier: str | None) -> list[Device]:
    if not shutil.which("xcrun"):
        raise NotRun(
            "--device ios needs a Mac with Xcode 16 or later. Here, use --device host or --device arm64."
        )
    known: list[Target] = [*simulator.listed(), *phone.listed()]
    # A simulator that is shut down is started only if it is asked for.
    usable = {target.udid: target for target in known if target.ready or target.udid == identifier}
    none = (
        "No iPhone is connected and no simulator is booted. Connect one, or name a simulator from "
        "`xcrun simctl list devices` as --device ios:UDID."
    )
    chosen = choose("ios", identifier, {udid: target.name for udid, target in usable.items()}, none)
    return [IosDevice(usable[udid]) for udid in chosen]
