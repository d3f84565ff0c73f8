"""A real bundle, from photos, through `verify` on both harnesses."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mobilepack
from mobilepack.core.errors import CheckFailed
from mobilepack.devices.android.device import ROOT
from tests.harness.rig import swift

pytestmark = pytest.mark.rig


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, warm):
    import torch

    folder = tmp_path_factory.mktemp("photo-bundle")
    (folder / "photos").mkdir()
    for number, size in enumerate([(90, 61), (40, 75)]):
        noise = np.random.default_rng(number).integers(0, 256, (*size, 3), "uint8")
        Image.fromarray(noise).save(folder / f"photos/{number}.png")
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(784, 5)
    )
    image = {"size": (16, 16), "fit": "crop", "resize": 18, "mean": (0.5,) * 3, "std": (0.2,) * 3}
    return mobilepack.build(layers, folder / "photos", platform="android", image=image, out=folder / "bundle")


@dataclass
class SwiftOnLinux:
    bundle: Path
    name: str = "Swift on Linux"
    place: str = "emulated"
    fits_photos: bool = True

    def run(self, job, result) -> None:
        subprocess.run([*swift.harness(job, result, self.bundle), job, result], check=True)


def test_two_android_devices_share_one_table(rig, bundle):
    rig.plug(rig.serials[1])
    checks = mobilepack.verify(bundle, "android:all").checks
    assert [(check.where, check.status) for check in checks[1:]] == [
        (f"JVM ({serial})", "passed") for serial in rig.serials
    ]
    assert checks[1].runtime == "ONNX Runtime 1.32.0" and checks[1].timings is None
    assert checks[1].facts["photos_checked"] == "2"


def test_a_device_that_resizes_otherwise_is_blamed_on_preprocessing(rig, bundle):
    fault = f"sed -i s/bilinear/nearest/ {ROOT}/work/job/job.json"
    rig.adb("shell", f"echo '{fault}' >/data/fault")
    with pytest.raises(CheckFailed, match="preprocessing"):
        mobilepack.verify(bundle, "android")


def test_the_swift_harness(bundle):
    check = mobilepack.verify(bundle, SwiftOnLinux(bundle.path)).checks[-1]
    assert (check.where, check.status, check.facts["photos_checked"]) == ("Swift on Linux", "passed", "2")
