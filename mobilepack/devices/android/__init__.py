"""Android phones and emulators, through adb. See docs/devices.md."""

from mobilepack.core.protocols import Device
from mobilepack.devices.android import adb
from mobilepack.devices.android.device import AndroidDevice, Unready
from mobilepack.devices.mobile import choose


def find(identifier: str | None) -> list[Device]:
    states = adb.attached()
    none = (
        "No Android device is attached. Connect a phone with USB debugging on, or start an emulator. "
        "--device arm64 needs neither."
    )
    serials = choose("android", identifier, states, none)
    if len(serials) == 1 and states[serials[0]] != "device":
        raise adb.not_ready(serials[0], states[serials[0]])
    return [
        AndroidDevice(adb.Adb(serial)) if states[serial] == "device" else Unready(serial, states[serial])
        for serial in serials
    ]
