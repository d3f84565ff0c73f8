"""The harness as an app: compiled against the Android API and the runtime's classes, into a signed APK."""

import shutil
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mobilepack import formats
from mobilepack.devices.android import compiling
from mobilepack.devices.android.artifacts import fetch, jars
from mobilepack.runtimes.mobile import harness_folder
from tests.harness.rig import jvm
from tests.harness.rig.built import built
from tests.harness.rig.models import ORT_VERSION

pytestmark = pytest.mark.rig
MAIN = harness_folder("android-harness") / "src/main"


def tool(*command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def merged_manifest(path: Path) -> Path:
    """What Gradle would hand to aapt2."""
    tree = ElementTree.parse(MAIN / "AndroidManifest.xml")
    tree.getroot().set("package", "mobilepack.harness")
    for parent in list(tree.iter()):
        parent[:] = [child for child in parent if "remove" not in child.attrib.values()]
    tree.write(path)
    return path


def test_the_app_becomes_a_signed_apk(tmp_path):
    harness = compiling.prepare("onnx", formats.part("onnx", "glue").android(ORT_VERSION))
    activity = sorted(MAIN.glob("java/mobilepack/harness/app/*.java"))

    def build(folder: Path) -> None:
        libraries = [
            harness.folder / "classes.jar",
            *jars(fetch(compiling.LIBRARIES), fetch(jvm.ANDROID_API)),
        ]
        compiling.javac(activity, libraries, folder)
        compiling.d8([harness.folder / "harness.jar", *folder.rglob("*.class")], folder)

    dex = built(f"app-{harness.folder.name}", activity, build) / "classes.dex"
    plain, apk, keys = tmp_path / "plain.apk", tmp_path / "harness.apk", tmp_path / "keys.p12"
    framework = "/usr/share/android-framework-res/framework-res.apk"
    manifest = ["--manifest", merged_manifest(tmp_path / "AndroidManifest.xml")]
    tool(
        "aapt2",
        "link",
        "-I",
        framework,
        *manifest,
        "--min-sdk-version",
        "24",
        "--target-sdk-version",
        "35",
        "-o",
        plain,
    )
    with zipfile.ZipFile(plain, "a") as archive:
        archive.write(dex, dex.name)
        for library in harness.native_libraries(jvm.ABI):
            archive.write(library, f"lib/{jvm.ABI}/{library.name}")
    tool("zipalign", "-p", "4", plain, apk)
    tool(
        shutil.which("keytool"),
        "-genkeypair",
        "-keyalg",
        "EC",
        "-dname",
        "CN=test",
        "-keystore",
        keys,
        "-storepass",
        "for-tests",
    )
    tool("apksigner", "sign", "--ks", keys, "--ks-pass", "pass:for-tests", apk)

    assert "(APK Signature Scheme v2): true" in tool("apksigner", "verify", "--verbose", apk)
    badging = tool("aapt", "dump", "badging", apk)
    assert (
        "launchable-activity: name='mobilepack.harness.app.MainActivity'" in badging
        and "INTERNET" not in badging
    )
    for name in (
        b"mobilepack/harness/app/MainActivity",
        b"mobilepack/OnnxEngine",
        b"ai/onnxruntime/OrtSession",
    ):
        assert b"L%s;" % name in dex.read_bytes()
