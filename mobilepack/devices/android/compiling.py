"""Building the harness for one runtime with nothing but a JDK: Kotlin, then Java, then dex."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mobilepack.core import progress
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cached_folder
from mobilepack.core.process import run_tool
from mobilepack.devices.android.adb import sdk_folders
from mobilepack.devices.android.artifacts import QUICK_START, fetch, jars
from mobilepack.runtimes.mobile import AndroidRuntime, harness_folder, kotlin_sources

_KOTLIN = "2.2.21"
COMPILER = (f"org.jetbrains.kotlin:kotlin-compiler-embeddable:{_KOTLIN}",)
LIBRARIES = (f"org.jetbrains.kotlin:kotlin-stdlib:{_KOTLIN}:jar", "com.google.code.gson:gson:2.11.0:jar")
R8 = ("com.android.tools:r8:8.5.35:jar",)
MIN_SDK = 24


@dataclass(frozen=True)
class Harness:
    folder: Path
    """Named by a hash of all that went into it. Holds harness.jar (dex), and classes.jar that it came from."""
    runtime: Path

    def native_libraries(self, abi: str) -> list[Path]:
        return sorted((self.runtime / "jni" / abi).glob("*.so"))


def jdk_tool(name: str) -> str:
    folders = [f"{home}/bin" for home in [os.environ.get("JAVA_HOME")] if home] + [os.environ.get("PATH", "")]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise NotRun(
        f"The Android harness needs a JDK, 11 or later, and there is no '{name}'. Install one (`apt install "
        "default-jdk-headless`, `brew install openjdk`), or set JAVA_HOME to Android Studio's `jbr` folder."
    )


def classpath(paths: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, paths))


def kotlinc(sources: Sequence[Path], libraries: Sequence[Path], output: Path, *options: str) -> None:
    compiler = ["-cp", classpath(jars(fetch(COMPILER))), "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler"]
    settings = ["-no-stdlib", "-no-reflect", "-jvm-target", "1.8", "-cp", classpath(libraries), *options]
    # A runtime may hold code from a later Kotlin, in parts that the engines do not call.
    settings.append("-Xskip-metadata-version-check")
    run_tool(
        [jdk_tool("java"), *QUICK_START, *compiler, *settings, "-d", output, *sources],
        failure="The Kotlin code does not compile against this runtime",
    )


def javac(sources: Sequence[Path], libraries: Sequence[Path], output: Path) -> None:
    # Release 8 keeps out the methods of later Javas, which older Androids lack.
    settings = ["--release", "8", "-nowarn", "-encoding", "UTF-8", "-cp", classpath(libraries)]
    run_tool(
        [jdk_tool("javac"), *(f"-J{option}" for option in QUICK_START), *settings, "-d", output, *sources],
        failure="The harness does not compile",
    )


def d8(classes: Sequence[Path], output: Path) -> None:
    # Build tools before 33 cannot read the Java 17 classes of today's runtimes.
    installed = [jar for sdk in sdk_folders() for jar in sorted(sdk.glob("build-tools/[3-9]*/lib/d8.jar"))]
    recent = [jar for jar in installed if jar.parents[1].name >= "33"]
    tool = ["-cp", classpath(recent[-1:] or jars(fetch(R8))), "com.android.tools.r8.D8"]
    run_tool(
        [
            jdk_tool("java"),
            *QUICK_START,
            *tool,
            "--release",
            "--min-api",
            str(MIN_SDK),
            "--output",
            output,
            *classes,
        ],
        failure="The harness could not be turned into dex",
    )


def prepare(format: str, runtime: AndroidRuntime) -> Harness:
    """The harness for this very runtime, built on first use."""
    kotlin = kotlin_sources("runtime", format)
    java = sorted((harness_folder("android-harness") / "src/main/java/mobilepack/harness").glob("*.java"))
    ingredients = [
        *(file.read_bytes() for file in kotlin + java),
        str((runtime.artifacts, LIBRARIES)).encode(),
    ]

    def build(folder: Path) -> None:
        jdk_tool("javac")  # before anything is downloaded
        libraries = jars(fetch(runtime.artifacts), fetch(LIBRARIES))
        progress.report(f"Building the Android harness for {runtime.dependency} (once)")
        classes = folder / "classes"
        kotlinc(kotlin, libraries, classes)
        javac(java, [classes, *libraries], classes)
        archive = Path(shutil.make_archive(str(classes), "zip", classes)).rename(folder / "classes.jar")
        shutil.rmtree(classes)
        d8([archive, *libraries], folder / "harness.jar")

    key = hashlib.sha256(b"\0".join(ingredients)).hexdigest()[:16]
    return Harness(cached_folder("android-harness", key, build), fetch(runtime.artifacts))
