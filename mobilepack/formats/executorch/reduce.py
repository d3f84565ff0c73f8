"""The plan for a reduced ExecuTorch AAR.

The vendor's script cannot make one: it passes no selection, and its JNI library links the table of all kernels
even when there is one. This plan configures the same project itself, and relinks that library from outside.
"""

from collections.abc import Iterator

import yaml

from mobilepack.core.errors import MobilepackError
from mobilepack.runtimes import tools
from mobilepack.runtimes.plan import Plan, Release, Request, Step
from mobilepack.runtimes.targets import PAGE_ALIGNMENT, Slice

_REPOSITORY = "https://github.com/pytorch/executorch.git"
_STAGE = "${SOURCE}/cmake-out-android-so"  # where the vendor's Gradle project looks for native libraries
_PRODUCT = "executorch.aar"
_LEFT_OUT = (
    *("EXTENSION_LLM", "EXTENSION_LLM_RUNNER", "EXTENSION_ASR_RUNNER", "EXTENSION_TRAINING", "LLAMA_JNI"),
    *("KERNELS_LLM", "VULKAN", "QNN", "NEURON", "EXECUTOR_RUNNER", "TESTS"),
)
# With a selection the kernel table is sized to it alone, and the quantized kernels would overflow it at start-up.
_ROOM_FOR_KERNELS = 512

RELINK = """\
# Included by project(). Once the whole project is read, swap the JNI library's table of all kernels for the
# table of the selected ones. The linker then drops every kernel that the table does not name.
function(mobilepack_relink)
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_target_property(libraries executorch_jni ${property})
    set(before "${libraries}")
    list(FILTER libraries EXCLUDE REGEX "(optimized_native_cpu|portable)_ops_lib")
    if(property STREQUAL LINK_LIBRARIES AND "${libraries}" STREQUAL "${before}")
      message(FATAL_ERROR "This release links its kernels in a way that mobilepack cannot reduce.")
    endif()
    if(TARGET executorch_selected_kernels)
      list(APPEND libraries executorch_selected_kernels)
    endif()
    set_target_properties(executorch_jni PROPERTIES ${property} "${libraries}")
  endforeach()
endfunction()

if(PROJECT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL mobilepack_relink)
endif()
"""


def plan(request: Request) -> Plan:
    if request.target.system != "android":
        raise MobilepackError(
            f"mobilepack reduces ExecuTorch for Android only, not for {request.target.name}. In your own CMake "
            "build, pass the output of `mobilepack ops` as EXECUTORCH_SELECT_OPS_YAML and link executorch_kernels."
        )
    version = request.source_version("version.txt", "ExecuTorch") or request.version
    entries = yaml.safe_load(request.manifest) or []
    # Quantized kernels come from a library of their own, which the selection does not reach.
    core = [entry for entry in entries if "quantized_decomposed::" not in str(entry)]
    options = {
        **{f"BUILD_{part}": False for part in _LEFT_OUT},
        "BUILD_ANDROID_JNI": True,
        "BUILD_XNNPACK": "xnnpack" in request.manifest.lower(),
        "BUILD_KERNELS_OPTIMIZED": True,
        "BUILD_KERNELS_QUANTIZED": len(core) < len(entries),
        "ENABLE_EVENT_TRACER": False,
    }
    flags = [f"-DEXECUTORCH_{name}={'ON' if value else 'OFF'}" for name, value in options.items()]
    flags.append(f"-DMAX_KERNEL_NUM={_ROOM_FOR_KERNELS}")
    if core:
        flags.append("-DEXECUTORCH_SELECT_OPS_YAML=${WORK}/selected.yaml")
    gradle = "${SOURCE}/extension/android"
    steps = (
        Step("Clearing libraries of earlier builds", ("rm", "-rf", _STAGE)),
        *(step for part in request.target.slices for step in _native(part, flags)),
        Step(
            "Packaging the AAR",
            ("./gradlew", ":executorch_android:assembleRelease"),
            gradle,
            {"ANDROID_HOME": "${SDK}"},
        ),
        Step(
            "Collecting the AAR",
            ("cp", f"{gradle}/executorch_android/build/outputs/aar/executorch_android-release.aar", _PRODUCT),
        ),
    )
    return Plan(
        version,
        Release(_REPOSITORY, f"v{version}", submodules=True),
        (tools.SDK, tools.NDK, tools.JDK, tools.CMAKE, tools.module("executorch", f"executorch=={version}")),
        {"selected.yaml": yaml.safe_dump(core), "relink.cmake": RELINK},
        steps,
        _PRODUCT,
        ("A local AAR brings no dependencies: add the stock one's, fbjni and nativeloader, to the app.",),
    )


def _native(part: Slice, flags: list[str]) -> Iterator[Step]:
    build = f"${{WORK}}/{part.name}"
    sections = "-ffunction-sections -fdata-sections"
    configure = (
        *("cmake", "--preset", f"android-{part.name}", "-B", build, "-DCMAKE_BUILD_TYPE=Release"),
        "-DCMAKE_TOOLCHAIN_FILE=${NDK}/build/cmake/android.toolchain.cmake",
        *("-DANDROID_PLATFORM=android-26", "-DPYTHON_EXECUTABLE=${PYTHON}"),
        *(
            "-DCMAKE_PROJECT_INCLUDE=${WORK}/relink.cmake",
            f"-DCMAKE_C_FLAGS={sections}",
            f"-DCMAKE_CXX_FLAGS={sections}",
        ),
        f"-DCMAKE_SHARED_LINKER_FLAGS=-Wl,--gc-sections,--icf=safe,--strip-all {PAGE_ALIGNMENT}",
    )
    library = f"{build}/extension/android/libexecutorch_jni.so"
    yield Step(f"Configuring ExecuTorch for {part.name}", (*configure, *flags), "${SOURCE}")
    yield Step(
        f"Compiling ExecuTorch for {part.name}",
        ("cmake", "--build", build, "--target", "executorch_jni", "-j", "${JOBS}"),
    )
    yield Step("Making room for the library", ("mkdir", "-p", f"{_STAGE}/{part.name}"))
    yield Step("Staging the library", ("cp", library, f"{_STAGE}/{part.name}/libexecutorch.so"))
