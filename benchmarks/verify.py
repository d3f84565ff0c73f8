"""What `verify --device android` adds to the runtime's own work on a warm device, and what it pushes again.

    python benchmarks/verify.py [BUNDLE]

The device is the test rig (.ci/rigs/android.sh, as root): real adb and adbd over loopback, and the runtime's
Android library on a JVM. A phone adds USB transfer, and starts ART in place of the JVM.
The peer is the same job with everything pushed anew.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import mobilepack
from mobilepack import devices
from mobilepack.bundle.folder import open_bundle
from mobilepack.core.files import cache_dir
from mobilepack.devices.android.device import ROOT
from mobilepack.pipeline.running import Artifact
from tests.harness.rig.android import AndroidRig

MODEL = "timm:mobilenetv3_large_100.ra_in1k"


def seconds(action, times: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(times))


def default_bundle():
    from PIL import Image

    folder = cache_dir("benchmarks", "verify-photos")
    for number in range(8):
        noise = np.random.default_rng(number).integers(0, 256, (12, 16, 3), "uint8")
        Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg")
    return mobilepack.build(MODEL, folder, platform="android", out=cache_dir("benchmarks") / "verify")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", help=f"an Android bundle; by default {MODEL} is built")
    named = parser.parse_args().bundle
    bundle = open_bundle(named) if named else default_bundle()
    cases = {case.name: case.inputs for case in bundle.cases()}
    with tempfile.TemporaryDirectory() as folder, AndroidRig(Path(folder)) as rig:
        rig.teach(bundle.record.format, bundle.record.runtime_version)
        rig.plug(rig.start_device(7001))
        os.environ["PATH"] = rig.path

        def verify() -> None:
            command = [sys.executable, "-m", "mobilepack", "verify", bundle.path, "--device", "android"]
            subprocess.run(command, check=True, capture_output=True)

        cold = seconds(verify)
        rig.commands()
        warm = seconds(verify, 5)
        pushed = [line for line in rig.commands() if " push " in line and bundle.record.model_file in line]
        own, [device] = {}, devices.find("android")
        for place in (Artifact.of(bundle).host, device):
            timings = Artifact.of(bundle).run(place, cases, 0, None).result.timings_ms
            own[place.name] = (timings.load + timings.first_run + timings.median * (len(cases) - 1)) / 1000
        job = seconds(lambda: Artifact.of(bundle).run(device, cases, 0, None), 3)
        rig.adb("shell", f"rm -rf {ROOT}")
        uncached = seconds(lambda: Artifact.of(bundle).run(device, cases, 0, None))
    print(f"{bundle.record.name}: {bundle.record.model_bytes / 1e6:.1f} MB, {len(cases)} cases")
    print(f"whole command: {cold:.2f} s on a bare device, {warm:.2f} s on a warm one")
    print("the runtime's own work: " + ", ".join(f"{work:.2f} s on {name}" for name, work in own.items()))
    print(f"verify adds {warm - sum(own.values()):.2f} s (target: under 2 s)")
    print(
        f"one job on the device: {job:.2f} s warm, {uncached:.2f} s pushing everything ({uncached / job:.1f}x)"
    )
    print(f"pushes of the unchanged model in 5 runs: {len(pushed)}")


if __name__ == "__main__":
    main()
