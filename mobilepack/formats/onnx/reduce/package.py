"""Wrapping the built libraries as each platform takes them: an AAR with the Java binding, or frameworks."""

import plistlib
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from mobilepack.core.process import run_tool
from mobilepack.formats.onnx.reduce.sources import version_of
from mobilepack.runtimes.targets import ANDROID_API, ELF_LINK, IOS_VERSION, Slice
from mobilepack.runtimes.tools import require_clang

_HEADERS = (
    *("session/onnxruntime_c_api.h", "session/onnxruntime_cxx_api.h", "session/onnxruntime_cxx_inline.h"),
    *("session/onnxruntime_float16.h", "session/onnxruntime_run_options_config_keys.h"),
    *("session/onnxruntime_session_options_config_keys.h", "providers/cpu/cpu_provider_factory.h"),
)
_JNI_INCLUDES = (
    *("include", "include/onnxruntime", "include/onnxruntime/core/session"),
    "orttraining/orttraining/training_api/include",
)
_ANDROID_MANIFEST = f"""\
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="ai.onnxruntime">
  <uses-sdk android:minSdkVersion="{ANDROID_API}" />
</manifest>
"""
# The native half of the binding finds these classes by name, which R8 cannot see.
_KEEP_RULES = "-keep class ai.onnxruntime.** { *; }\n"


def aar(checkout: Path, libraries: Mapping[Slice, Path], scratch: Path, destination: Path) -> None:
    """Laid out as the vendor's `onnxruntime-android`, which it replaces."""
    java, classes, headers = checkout / "java/src/main", scratch / "classes", scratch / "headers"
    sources = [file for part in ("java", "android") for file in sorted((java / part).rglob("*.java"))]
    run_tool(
        ["javac", "--release", "8", "-encoding", "UTF-8", "-d", classes, "-h", headers, *sources],
        failure="The Java binding did not compile",
    )
    (headers / "onnxruntime_config.h").write_text(f'#define ORT_VERSION "{version_of(checkout)}"\n')
    jar = {file.relative_to(classes).as_posix(): file.read_bytes() for file in classes.rglob("*.class")}
    _zip(scratch / "classes.jar", jar)
    entries = {
        "AndroidManifest.xml": _ANDROID_MANIFEST.encode(),
        "R.txt": b"",
        "proguard.txt": _KEEP_RULES.encode(),
        "classes.jar": (scratch / "classes.jar").read_bytes(),
        **{f"headers/{file.name}": file.read_bytes() for file in _headers(checkout)},
    }
    for part, library in libraries.items():
        binding = library.with_name("libonnxruntime4j_jni.so")
        includes = (f"-I{path}" for path in (headers, *(checkout / name for name in _JNI_INCLUDES)))
        native = sorted((java / "native").glob("*.c"))
        flags = ("-std=c11", "-Oz", "-flto", "-w", "-fPIC", "-fvisibility=hidden", *ELF_LINK)
        run_tool(
            [*require_clang(part).command, *flags, *includes, *native, library, "-lm", "-ldl", "-o", binding],
            failure="The native half of the Java binding did not compile",
        )
        entries |= {f"jni/{part.name}/{file.name}": file.read_bytes() for file in (library, binding)}
    _zip(destination, entries)


def framework(checkout: Path, part: Slice, library: Path) -> None:
    """`onnxruntime.framework`, beside the library, for `xcodebuild -create-xcframework`."""
    folder = library.with_name("onnxruntime.framework")
    for name in ("Headers", "Modules"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(library, folder / "onnxruntime")
    for header in _headers(checkout):
        shutil.copy(header, folder / "Headers")
    module = 'framework module onnxruntime {\n  header "onnxruntime_c_api.h"\n  export *\n}\n'
    (folder / "Modules/module.modulemap").write_text(module)
    facts = {
        "CFBundleExecutable": "onnxruntime",
        "CFBundleName": "onnxruntime",
        "CFBundleIdentifier": "com.microsoft.onnxruntime",
        "CFBundlePackageType": "FMWK",
        "CFBundleVersion": version_of(checkout),
        "CFBundleShortVersionString": version_of(checkout),
        "CFBundleSupportedPlatforms": ["iPhoneOS" if part.name == "iphoneos" else "iPhoneSimulator"],
        "MinimumOSVersion": IOS_VERSION,
    }
    (folder / "Info.plist").write_bytes(plistlib.dumps(facts))


def _headers(checkout: Path) -> list[Path]:
    return [checkout / "include/onnxruntime/core" / name for name in _HEADERS]


def _zip(path: Path, entries: Mapping[str, bytes]) -> None:
    """With no dates in it, so that the same build gives the same bytes."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in sorted(entries):
            archive.writestr(zipfile.ZipInfo(name), entries[name], zipfile.ZIP_DEFLATED)
