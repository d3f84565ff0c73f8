"""Java libraries and tools, fetched once into the cache by Maven or Gradle, with the user's own settings."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from mobilepack.core import progress
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cached_folder
from mobilepack.core.process import run_tool, tail

QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
"""For short runs of the JVM, whose optimizing compiler would take longer than it saves."""
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_ALONE = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"


def fetch(artifacts: Sequence[str]) -> Path:
    """A folder with each GROUP:NAME:VERSION:TYPE. With no TYPE, it is a jar that comes with its dependencies.

    An Android library is unpacked: its classes become a jar here, and its native code goes to jni/ABI/.
    """

    def fill(folder: Path) -> None:
        progress.report(f"Fetching {artifacts[0]}")
        _download(artifacts, folder)
        for library in folder.glob("*.aar"):
            with zipfile.ZipFile(library) as archive:
                names = archive.namelist()
                archive.extractall(folder, [name for name in names if name.startswith(("jni/", "headers/"))])
                jars = [name for name in names if name.endswith(".jar")]
                for number, name in enumerate(jars):
                    (folder / f"{library.stem}.{number}.jar").write_bytes(archive.read(name))
            library.unlink()

    return cached_folder("maven", hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:16], fill)


def jars(*folders: Path) -> list[Path]:
    return [jar for folder in folders for jar in sorted(folder.glob("*.jar"))]


def _download(artifacts: Sequence[str], folder: Path) -> None:
    # Android Studio leaves a Gradle behind for every project that it has built.
    wrapped = sorted(Path.home().glob(".gradle/wrapper/dists/*/*/gradle-*/bin/gradle"), key=os.path.getmtime)
    clients = (
        (shutil.which("mvn"), _maven),
        (shutil.which("gradle") or (wrapped and str(wrapped[-1])), _gradle),
    )
    environment = {**os.environ, "MAVEN_OPTS": " ".join([*QUICK_START, os.environ.get("MAVEN_OPTS", "")])}
    complaints = []
    for client, prepare in clients:
        if client:
            with tempfile.TemporaryDirectory() as project:
                command = [client, *prepare(artifacts, Path(project), folder)]
                done = run_tool(command, cwd=Path(project), env=environment, timeout=1800)
            if done.returncode == 0:
                return
            complaints += [line for line in (done.stdout + done.stderr).splitlines() if line.strip()][:3]
    if not complaints:
        raise NotRun(
            "The Android harness is built from Java libraries, and there is neither Gradle nor Maven to fetch "
            "them. Install one: `brew install gradle`, `apt install maven`."
        )
    raise NotRun(
        f"{artifacts[0]} could not be fetched, and no other version is run in its place. Check the network, and "
        "that this version is published for Android. For Google's libraries, install Gradle, or add Google's "
        f"repository to Maven's settings.xml.\n{tail(chr(10).join(complaints[:1] + complaints[3:]), width=400)}"
    )


def _maven(artifacts: Sequence[str], project: Path, folder: Path) -> list[str]:
    entries = ""
    for artifact in artifacts:
        group, name, version, *kind = escape(artifact).split(":")
        entries += f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        entries += (
            f"<version>{version}</version>{f'<type>{kind[0]}</type>{_ALONE}' if kind else ''}</dependency>"
        )
    (project / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>mobilepack</groupId><artifactId>fetch</artifactId>"
        f"<version>1</version><packaging>pom</packaging><dependencies>{entries}</dependencies></project>"
    )
    return ["--batch-mode", "--quiet", "-Dstyle.color=never", _COPY, f"-DoutputDirectory={folder}"]


def _gradle(artifacts: Sequence[str], project: Path, folder: Path) -> list[str]:
    (project / "settings.gradle").write_text("")
    (project / "build.gradle").write_text(
        "apply plugin: 'java'\n"
        "repositories { mavenCentral(); google() }\n"
        "wanted.split(' ').each { dependencies.add('runtimeOnly', it) }\n"
        "tasks.register('fetch', Copy) { from configurations.runtimeClasspath; into destination }\n"
    )
    wanted = " ".join("@".join(name.rsplit(":", 1)) if name.count(":") == 3 else name for name in artifacts)
    return ["--quiet", "--no-daemon", "fetch", f"-Pwanted={wanted}", f"-Pdestination={folder}"]
