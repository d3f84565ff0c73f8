"""A real bundle, from photos, through `verify` on both harnesses."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mobilepack
from mobilepack import devices
from mobilepack.devices import photo_parity
from tests.harness.rig import swift

pytestmark = pytest.mark.rig


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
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


def test_photo_in_parity_on_android(rig, bundle, monkeypatch):
    [device] = devices.find("android")
    assert photo_parity.problems(device, bundle) == []
    fit = photo_parity.photos.fit
    aliased = lambda photo, recipe: fit(photo, recipe.model_copy(update={"interpolation": "nearest"}))  # noqa: E731
    monkeypatch.setattr(photo_parity.photos, "fit", aliased)
    [problem] = photo_parity.problems(device, bundle)
    assert problem.startswith("preprocessing:")


def test_the_swift_harness(bundle):
    device = SwiftOnLinux(bundle.path)
    assert mobilepack.verify(bundle, device).checks[1].status == "passed"
    assert photo_parity.problems(device, bundle) == []
