import pytest

from tests.harness.rig.android import AndroidRig
from tests.harness.rig.models import ORT_VERSION


@pytest.fixture(scope="session")
def android_rig(tmp_path_factory):
    with AndroidRig(tmp_path_factory.mktemp("android")) as rig:
        rig.teach("onnx", ORT_VERSION)
        rig.serials = [rig.start_device(7001), rig.start_device(7002)]
        yield rig


@pytest.fixture
def rig(android_rig, monkeypatch):
    """With one device plugged in, and no fault planted on it."""
    monkeypatch.setenv("PATH", android_rig.path)
    android_rig.adb("disconnect")
    android_rig.plug(android_rig.serials[0])
    android_rig.adb("shell", "rm -f /data/fault /data/filler /data/crash.log")
    android_rig.commands()
    return android_rig
