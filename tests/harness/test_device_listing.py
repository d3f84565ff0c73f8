"""What needs no device tools."""

import pytest

from mobilepack import devices
from mobilepack.core.errors import NotRun
from mobilepack.devices.android import adb, artifacts
from tests.harness.rig.android import script


@pytest.fixture
def bare(tmp_path, monkeypatch):
    for name in ("PATH", "HOME", "ANDROID_HOME", "ANDROID_SDK_ROOT", "MOBILEPACK_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def test_adb_listings():
    listing = (
        "* daemon not running; starting now at tcp:5037\n"
        "adb server version (39) doesn't match this client (41); killing...\n"
        "List of devices attached\n"
        "emulator-5554\tdevice\n"
        "adb-1 (2)._adb-tls-connect._tcp\toffline\r\n"
        "R58M\tunauthorized\n"
        "0123\tno permissions (user in plugdev group; are your udev rules wrong?); see [the device page]\n\n"
    )
    assert adb.parse_devices(listing) == {
        "emulator-5554": "device",
        "adb-1 (2)._adb-tls-connect._tcp": "offline",
        "R58M": "unauthorized",
        "0123": "no permissions",
    }


@pytest.mark.parametrize(("kind", "step"), [("android", "platform tools"), ("ios", "needs a Mac")])
def test_missing_tools_are_named(bare, kind, step):
    with pytest.raises(NotRun, match=step):
        devices.find(kind)


def test_adb_is_found_in_the_sdk(bare):
    script(bare / "platform-tools/adb", "printf 'A1\\trecovery\\n'")
    with pytest.raises(NotRun, match="A1 is in state 'recovery'"):
        devices.find("android")


def test_a_runtime_that_cannot_be_fetched_is_not_replaced(bare):
    with pytest.raises(NotRun, match="neither Gradle nor Maven"):
        artifacts.fetch(["a:b:9.9:aar"])
    script(bare / "mvn", "echo '[ERROR] Could not find artifact a:b:aar:9.9'; exit 1")
    with pytest.raises(NotRun, match=r"(?s)a:b:9\.9:aar could not be fetched, and no other.*Could not find"):
        artifacts.fetch(["a:b:9.9:aar"])
