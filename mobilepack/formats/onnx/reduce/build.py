"""Compile and link ONNX Runtime 1.21 for one slice, with only the kernels of one manifest.

The vendor's CMake project is not used: it compiles some 600 files one by one, whatever the manifest says.
"""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import cache_dir
from mobilepack.core.process import run_tool
from mobilepack.formats.onnx.reduce import kernels, mlas, tree, units
from mobilepack.formats.onnx.reduce.sources import version_of
from mobilepack.runtimes import ninja, tools
from mobilepack.runtimes.targets import ELF_LINK, Slice

_EXPORTS = ("OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU")
_CODE = (
    *("-fPIC", "-flto", "-w", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    *("-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
)
_CXX = (
    *("-std=c++17", "-fno-exceptions", "-fno-rtti", "-fvisibility-inlines-hidden"),
    # The library exports C functions only, so the linker sees every virtual call and can drop unused methods.
    *("-fwhole-program-vtables", "-fvirtual-function-elimination"),
    "-fno-c++-static-destructors",
)
# Repeats found among already outlined code give another 1%. Only code compiled for size is outlined.
_OUTLINE = "-Wl,-mllvm,-machine-outliner-reruns=2"
_SYSTEM_LINK = {
    "linux": ("-Wl,-z,pack-relative-relocs", "-pthread", "-ldl"),
    # Android reads the newer RELR packing only from API 28.
    "android": ("-Wl,--pack-dyn-relocs=android", "-static-libstdc++", "-llog"),
}


def build(checkout: Path, dependencies: Path, manifest: Path, part: Slice, library: Path) -> None:
    clang = tools.require_clang(part)
    with tempfile.TemporaryDirectory() as scratch:
        selection = kernels.select(checkout, manifest, Path(scratch))
    if missing := kernels.unserved(manifest.read_text(encoding="utf-8"), selection.kernels):
        version = version_of(checkout)
        raise MobilepackError(
            f"This build of ONNX Runtime {version} has no kernel for: {', '.join(missing)}. "
            f"Build the bundle again with --runtime-version {version}."
        )
    key = hashlib.sha256(repr((checkout, dependencies, clang)).encode()).hexdigest()[:12]
    work = cache_dir("objects", f"onnxruntime-{part.name}-{key}")
    with FileLock(work / "lock"):
        tree.stage(checkout, dependencies, work)
        objects = _compile(work, clang, part, selection)
        print("Linking", flush=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        run_tool(
            [
                *clang.command,
                "--driver-mode=g++",
                "-flto",
                "-O2",
                *_link_flags(work, part, checkout),
                *objects,
                "-o",
                library,
            ],
            cwd=work,
            failure="The library did not link",
        )


def _compile(work: Path, clang: tools.Clang, part: Slice, selection: kernels.Selection) -> list[str]:
    """Compile the kernels' own files, then those that define what they call, until nothing is missing."""
    common = (*_CODE, *(f"-D{name}" for name in units.DEFINES), *(f"-I{path}" for path in units.INCLUDES))
    if part.system in _SYSTEM_LINK:  # Apple's ABI requires frame pointers
        common += ("-fomit-frame-pointer",)
    compilers = ninja.Compilers(
        c=(*clang.command, *common),
        cxx=(*clang.command, "--driver-mode=g++", *common, *_CXX),
        prelude="gen/prelude.h",
        prelude_flags=units.SMALL,
    )
    traits = units.traits(part)
    files = kernels.KernelFiles(work, selection)
    fixed = [*units.framework(work, traits), *files.registries()]
    names, called, compiled = files.with_kernels(), frozenset[str](), list[ninja.Unit]()
    whole: set[str] = set()
    while True:
        chosen = [*fixed, *(files.unit(name, name in whole) for name in sorted(names))]
        wanted = [*chosen, *mlas.units(work, traits, called)]
        if wanted == compiled:
            return [unit.object for unit in compiled]
        ninja.write_build(work, compilers, wanted)
        if subprocess.run(
            [str(tools.which("ninja")), "-C", work, "-j", str(os.cpu_count())], check=False
        ).returncode:
            raise MobilepackError("The compiler failed.")
        compiled = wanted
        called = _undefined(work, clang, [unit.object for unit in chosen])
        # Still missing from a file that was compiled: a template that only another operator's kernel
        # instantiates, as Upsample's does for Resize.
        whole |= files.instantiating(called) & names
        names |= files.defining(called)


def _undefined(work: Path, clang: tools.Clang, objects: list[str]) -> frozenset[str]:
    def symbols(which: str) -> frozenset[str]:
        listing = run_tool([*clang.nm, "-jC", which, *objects], cwd=work, failure="nm failed").stdout
        return frozenset(line for line in listing.splitlines() if line and not line.endswith(":"))

    return symbols("--undefined-only") - symbols("--defined-only")


def _link_flags(work: Path, part: Slice, checkout: Path) -> list[str]:
    if part.system in _SYSTEM_LINK:
        # The version is the one that the vendor's Java binding and prebuilt callers ask for.
        script = f"VERS_{version_of(checkout)} {{ global: {'; '.join(_EXPORTS)}; local: *; }};\n"
        (work / "exports.map").write_text(script, encoding="utf-8")
        soname = "libonnxruntime.so"
        return [
            *ELF_LINK,
            _OUTLINE,
            *_SYSTEM_LINK[part.system],
            f"-Wl,--version-script=exports.map,-soname,{soname}",
        ]
    home = "onnxruntime.framework/onnxruntime" if part.system == "ios" else "libonnxruntime.dylib"
    exports = (f"-Wl,-exported_symbol,_{name}" for name in _EXPORTS)
    return [
        "-dynamiclib",
        f"-Wl,-dead_strip,-x,-install_name,@rpath/{home}",
        *exports,
        "-framework",
        "Foundation",
    ]
