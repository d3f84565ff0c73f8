"""The generated Kotlin and Swift, compiled by the real compilers and run on the real ONNX Runtime."""

import subprocess
from pathlib import Path

import pytest

from mobilepack import formats
from mobilepack.core.files import files_under
from mobilepack.devices.android import compiling
from mobilepack.devices.android.artifacts import QUICK_START, fetch, jars
from tests.glue import scenario
from tests.harness.rig import jvm, swift
from tests.harness.rig.built import built
from tests.harness.rig.models import ORT_VERSION
from tests.harness.rig.trixie import run_inside

pytestmark = pytest.mark.rig
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def kotlin(tmp_path_factory):
    """The glue's folder, the runtime's, and the jars of the app."""
    app = scenario.write_glue(tmp_path_factory.mktemp("bundle"), "android")
    runtime = fetch(formats.part("onnx", "glue").android(ORT_VERSION).artifacts)
    libraries = jars(runtime, fetch(compiling.LIBRARIES))
    sources = [*files_under(app / "kotlin"), HERE / "Driver.kt"]

    def build(folder: Path) -> None:
        compiling.kotlinc(sources, [*libraries, *jars(fetch(jvm.ANDROID_API))], folder / "app.jar", "-Werror")

    return app, runtime, [built("glue-kotlin", sources, build) / "app.jar", *libraries]


def run_kotlin(runtime: Path, classes: list[Path], folder: Path) -> subprocess.CompletedProcess:
    scenario.write_inputs(folder)
    command = [*jvm.java(runtime, classes), "DriverKt", folder]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_kotlin(kotlin, tmp_path):
    done = run_kotlin(*kotlin[1:], tmp_path)
    assert done.returncode == 0, done.stderr
    scenario.check_calls(tmp_path, done.stdout)
    scenario.check_pixels(tmp_path)


@pytest.mark.parametrize("with_rules", [True, False])
def test_a_release_build_works_only_with_the_keep_rules(kotlin, tmp_path, with_rules):
    app, runtime, classes = kotlin
    base = tmp_path / "base.pro"
    # The second and third rules are among the Android Gradle plugin's defaults.
    base.write_text(
        "-keep class DriverKt { *; }\n"
        "-keepclasseswithmembernames,includedescriptorclasses class * { native <methods>; }\n"
        "-keepclassmembers enum * { public static **[] values(); public static ** valueOf(java.lang.String); }\n"
        "-dontwarn **\n"
    )
    rules = [base, app / "proguard-rules.pro"] if with_rules else [base]

    def minify(folder: Path) -> None:
        java = Path(compiling.jdk_tool("java")).resolve()
        tool = [
            java,
            *QUICK_START,
            "-cp",
            *jars(fetch(compiling.R8)),
            "com.android.tools.r8.R8",
            "--classfile",
        ]
        options = [word for file in rules for word in ("--pg-conf", file)]
        done = subprocess.run(
            [*tool, "--lib", java.parents[1], *options, "--output", folder / "app.jar", *classes],
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr

    done = run_kotlin(runtime, [built("glue-r8", [classes[0], *rules], minify) / "app.jar"], tmp_path)
    assert (done.returncode == 0) == with_rules, done.stderr
    if with_rules:
        scenario.check_calls(tmp_path, done.stdout)


def test_swift(tmp_path):
    app = scenario.write_glue(tmp_path, "ios")
    sources = [file for file in app.glob("swift/*.swift") if "+Apple" not in file.name] + [
        HERE / "main.swift"
    ]

    def build(folder: Path) -> None:
        header = ["-import-objc-header", app / "swift/OnnxBridge.h"]
        swift.swiftc(folder, sources, "-swift-version", "6", *header, *swift.add_onnxruntime(folder))

    folder = built("glue-swift", sources, build)
    scenario.write_inputs(tmp_path)
    scenario.check_calls(tmp_path, run_inside([folder, tmp_path], folder / "program", tmp_path))
    scenario.check_pixels(tmp_path)
