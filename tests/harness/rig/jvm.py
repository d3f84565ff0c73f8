"""The runtimes' published Android libraries, native code included, on a desktop JVM.

Their machine code is left as it is. Only their links to Android's C library are turned to glibc.
"""

import ctypes
import io
import platform
import subprocess
from pathlib import Path

from elftools.elf.elffile import ELFFile

from mobilepack.devices.android.artifacts import QUICK_START
from mobilepack.devices.android.compiling import classpath, jdk_tool
from tests.harness.rig import relocations
from tests.harness.rig.built import built

ABI = "x86_64" if platform.machine() == "x86_64" else "arm64-v8a"
ANDROID_API = ("org.robolectric:android-all:15-robolectric-12650502:jar",)
_SHIM = Path(__file__).with_name("bionic.c")
_DT_DEBUG = (21).to_bytes(8, "little")


def java(libraries: Path, jars: list[Path]) -> list[str]:
    """The command that starts a JVM on a runtime, given the folder that `artifacts.fetch` made of it."""
    sources = [_SHIM, Path(__file__), Path(relocations.__file__)]
    native = built(libraries.name, sources, lambda folder: _adapt(libraries / "jni" / ABI, folder))
    # Android's C++ library must win over the one that the JVM itself brings.
    preload = [f"LD_PRELOAD={file}" for file in native.glob("libc++_shared.so")]
    return [
        *("env", "ORT_DISABLE_TELEMETRY=1", f"LD_LIBRARY_PATH={native}", *preload),
        *(jdk_tool("java"), *QUICK_START, "-XX:-UsePerfData", "-XX:+ErrorFileToStderr"),
        *("-Djava.vendor=The Android Project", f"-Djava.library.path={native}", "-cp", classpath(jars)),
    ]


def _adapt(source: Path, folder: Path) -> None:
    imported, exported, needed = set(), set(), set()
    for library in source.glob("*.so"):
        data = bytearray(library.read_bytes())
        elf = ELFFile(io.BytesIO(data))
        dynamic, names = elf.get_section_by_name(".dynamic"), elf.get_section_by_name(".dynstr")
        for index, tag in enumerate(dynamic.iter_tags()):
            if tag["d_tag"] == "DT_NEEDED":
                needed.add(tag.needed)
            elif str(tag["d_tag"]).startswith("DT_VER"):  # symbol versions, which differ from glibc's
                at = dynamic["sh_offset"] + 16 * index
                data[at : at + 8] = _DT_DEBUG
        for replaced in (b"sysconf", b"fflush", b"fwrite"):
            if (at := names.data().find(b"\0%s\0" % replaced)) >= 0:
                data[names["sh_offset"] + at + 1] = replaced.upper()[0]
        relocations.unpack(elf, data)
        (folder / library.name).write_bytes(data)
        listing = subprocess.check_output(["nm", "-D", "--without-symbol-versions", library], text=True)
        for *_, kind, name in map(str.split, listing.splitlines()):
            (imported if kind == "U" else exported).add(name)
    glibc, own = ctypes.CDLL("libm.so.6"), _SHIM.read_text()
    lacking = [name for name in imported - exported if not hasattr(glibc, name) and name not in own]
    aliases = [f"-Wl,--defsym={name}=unavailable" for name in lacking]
    shim = folder / "libbionic.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", _SHIM, *aliases, "-Wl,--no-as-needed", "-lm", "-o", shim], check=True
    )
    for name in needed:
        if not (folder / name).exists():
            (folder / name).symlink_to(shim.name)
