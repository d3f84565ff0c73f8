"""The plan for a reduced LiteRT. The vendor's selective build takes the models themselves, not a list."""

import sys

from mobilepack.core.errors import MobilepackError
from mobilepack.formats.litert import is_tensorflow_lite
from mobilepack.runtimes import tools
from mobilepack.runtimes.plan import Plan, Release, Request, Step
from mobilepack.runtimes.targets import PAGE_ALIGNMENT

_REPOSITORY = "https://github.com/tensorflow/tensorflow.git"
# LiteRT's own copy of the scripts still names TensorFlow's tree, so they run only there.
_TENSORFLOW_FOR_LITERT = "2.20.0"
_BAZEL = tools.program("bazel", "install Bazelisk as `bazel`")
_LINUX = tools.Need("Linux", "TensorFlow's Android build runs there", lambda: sys.platform == "linux")
# Every question of ./configure that is not answered here takes its default.
_CONFIGURE = ("sh", "-c", "./configure < /dev/null")
_ANSWERS = {"PYTHON_BIN_PATH": "${PYTHON}", "TF_NEED_CUDA": "0", "TF_NEED_ROCM": "0"}


def plan(request: Request) -> Plan:
    target = request.target
    version, notes = _TENSORFLOW_FOR_LITERT, []
    if is_tensorflow_lite(request.version):
        version = ".".join([*request.version.split("."), "0"][:3])
    else:
        notes.append(
            "LiteRT's selective build runs only in TensorFlow's tree. The library has the Interpreter API, and "
            f"TensorFlow Lite's kernels in place of those of LiteRT {request.version}."
        )
    version = request.source_version("RELEASE.md", "TensorFlow") or version
    files = {f"model{index}.tflite": path for index, path in enumerate(request.models)}
    models = "--input_models=" + ",".join(f"${{WORK}}/{name}" for name in files)
    if target.system == "android":
        needs: tuple[tools.Need, ...] = (_LINUX, tools.SDK, tools.NDK, tools.JDK)
        answers = {
            "TF_SET_ANDROID_WORKSPACE": "1",
            "ANDROID_NDK_HOME": "${NDK}",
            "ANDROID_SDK_HOME": "${SDK}",
        }
        # The script takes no Bazel options. ./configure writes this file anew each time.
        pages = ("sh", "-c", f"echo build --linkopt={PAGE_ALIGNMENT} >> .tf_configure.bazelrc")
        extra = [Step("Asking for 16 KB pages", pages, "${SOURCE}")]
        script, archs = "tensorflow/lite/tools/build_aar.sh", ",".join(part.name for part in target.slices)
        built = "tmp/tensorflow-lite.aar"
    elif target.system == "ios":
        needs, answers, extra = (tools.XCODE,), {"TF_CONFIGURE_IOS": "1"}, []
        script, archs = "tensorflow/lite/ios/build_frameworks.sh", "arm64"
        built = "tensorflow/lite/ios/tmp/TensorFlowLiteC_framework.zip"
    else:
        raise MobilepackError(
            f"LiteRT's selective build serves Android and iOS, not {target.name}. In your own C++ build, register "
            "operators with the bundle's app/register_ops.cc."
        )
    product = built.rpartition("/")[2]
    steps = (
        Step("Configuring TensorFlow", _CONFIGURE, "${SOURCE}", {**_ANSWERS, **answers}),
        *extra,
        Step(
            f"Building LiteRT for {target.name}",
            ("bash", script, models, f"--target_archs={archs}"),
            "${SOURCE}",
        ),
        Step("Collecting the library", ("cp", "-f", f"${{SOURCE}}/bazel-bin/{built}", product)),
    )
    return Plan(
        version, Release(_REPOSITORY, f"v{version}"), (_BAZEL, *needs), files, steps, product, tuple(notes)
    )
