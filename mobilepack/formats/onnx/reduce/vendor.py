"""A reduced ONNX Runtime through the vendor's own build scripts, for releases that mobilepack does not compile."""

import json

from mobilepack.runtimes import tools
from mobilepack.runtimes.plan import Plan, Release, Request, Step
from mobilepack.runtimes.targets import ANDROID_API, IOS_VERSION, PAGE_ALIGNMENT, Target, host_slice

_SCRIPTS = "${SOURCE}/tools/ci_build"
_SELECTION = ("--config", "MinSizeRel", "--include_ops_by_config", "${WORK}/operators.config")
_FLAGS = (
    *(
        "--minimal_build",
        "--enable_reduced_operator_type_support",
        "--disable_ml_ops",
        "--disable_exceptions",
    ),
    *("--enable_lto", "--parallel", "--skip_tests", "--compile_no_warning_as_error"),
    "--cmake_extra_defines=onnxruntime_BUILD_UNIT_TESTS=OFF",
)
_PAGES = f"--cmake_extra_defines=CMAKE_SHARED_LINKER_FLAGS={PAGE_ALIGNMENT}"
# The Java binding is a CMake module, which the shared libraries' flags do not reach.
_MODULE_PAGES = f"--cmake_extra_defines=CMAKE_MODULE_LINKER_FLAGS={PAGE_ALIGNMENT}"
_SETTINGS = "settings.json"


def plan(request: Request, version: str, release: Release) -> Plan:
    target = request.target
    files = {"operators.config": request.manifest}
    title = f"Building ONNX Runtime {version} for {target.name}"
    if target.system == "android":
        files[_SETTINGS] = _android_settings(target)
        places = (
            "--android_sdk_path",
            "${SDK}",
            "--android_ndk_path",
            "${NDK}",
            "--build_dir",
            "${WORK}/build",
        )
        script = f"{_SCRIPTS}/github/android/build_aar_package.py"
        name = f"com/microsoft/onnxruntime/onnxruntime-android/{version}/onnxruntime-android-{version}.aar"
        needs: tuple[tools.Need, ...] = (tools.SDK, tools.NDK, tools.JDK, tools.NINJA)
        steps = [Step(title, ("${PYTHON}", script, *_SELECTION, *places, f"${{WORK}}/{_SETTINGS}"))]
        product = f"build/aar_out/MinSizeRel/{name}"
    elif target.system == "ios":
        files[_SETTINGS] = _apple_settings(target)
        script = f"{_SCRIPTS}/github/apple/build_apple_framework.py"
        needs = (tools.XCODE,)
        steps = [
            Step(
                title,
                ("${PYTHON}", script, *_SELECTION, "--build_dir", "${WORK}/build", f"${{WORK}}/{_SETTINGS}"),
            )
        ]
        product = "build/framework_out/onnxruntime.xcframework"
    else:
        needs, steps, product = _shared_library(target, title)
    return Plan(version, release, (tools.CMAKE, *needs), files, tuple(steps), product)


def _shared_library(target: Target, title: str) -> tuple[tuple[tools.Need, ...], list[Step], str]:
    [part] = target.slices
    command = ["${PYTHON}", f"{_SCRIPTS}/build.py", *_SELECTION, *_FLAGS, "--build_dir", "${WORK}/build"]
    command += [
        "--build_shared_lib",
        "--update",
        "--build",
        "--skip_submodule_sync",
        "--allow_running_as_root",
    ]
    if part.system == "macos":
        product = "libonnxruntime.dylib"
        strip = ("strip", "-x", f"build/MinSizeRel/{product}", "-o", product)
        return (tools.XCODE,), [Step(title, tuple(command)), Step("Stripping", strip)], product
    prefix = "" if part == host_slice() else f"{part.name}-"
    if prefix:
        cross = (
            "SYSTEM_NAME=Linux",
            "SYSTEM_PROCESSOR=aarch64",
            f"C_COMPILER={prefix}gcc",
            f"CXX_COMPILER={prefix}g++",
        )
        command += [f"--cmake_extra_defines=CMAKE_{setting}" for setting in cross]
    product = "libonnxruntime.so"
    strip = (f"{prefix}strip", "--strip-all", f"build/MinSizeRel/{product}", "-o", product)
    compiler = tools.program(f"{prefix}g++", f"apt-get install g++{'-' + part.name if prefix else ''}")
    return (compiler,), [Step(title, (*command, _PAGES)), Step("Stripping", strip)], product


def _android_settings(target: Target) -> str:
    android = (
        "--android",
        "--build_java",
        "--build_shared_lib",
        "--cmake_generator=Ninja",
        _PAGES,
        _MODULE_PAGES,
    )
    settings = {
        "build_abis": [part.name for part in target.slices],
        "android_min_sdk_version": ANDROID_API,
        "build_params": [*_FLAGS, *android],
    }
    return json.dumps(settings, indent=2) + "\n"


def _apple_settings(target: Target) -> str:
    # The product is a static library, which link-time optimization would leave as bitcode.
    base = [*(flag for flag in _FLAGS if flag != "--enable_lto"), "--use_xcode", "--build_apple_framework"]
    each = {part.name: ["--ios", f"--apple_deploy_target={IOS_VERSION}"] for part in target.slices}
    settings = {
        "build_osx_archs": {part.name: [part.arch] for part in target.slices},
        "build_params": {"base": base, **each},
    }
    return json.dumps(settings, indent=2) + "\n"
