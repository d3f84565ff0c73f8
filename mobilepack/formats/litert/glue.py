"""LiteRT, or TensorFlow Lite, in an app."""

from mobilepack.core.errors import MobilepackError
from mobilepack.formats.litert import is_tensorflow_lite
from mobilepack.runtimes.mobile import AndroidRuntime, IosRuntime

_LAST_POD = "2.17.0"


def _published(version: str) -> str:
    return version if version.count(".") == 2 else f"{version}.0"


def android(version: str) -> AndroidRuntime:
    if version.split(".")[:2] == ["2", "0"]:
        raise MobilepackError(
            "LiteRT 2.0 for Android has no Interpreter class. Pass --runtime-version 2.3.0 or 1.4.0."
        )
    name = (
        "org.tensorflow:tensorflow-lite"
        if is_tensorflow_lite(version)
        else "com.google.ai.edge.litert:litert"
    )
    return AndroidRuntime(
        artifacts=tuple(f"{name}{part}:{_published(version)}:aar" for part in ("", "-api")),
        keep=("org.tensorflow.lite",),
    )


def ios(version: str) -> IosRuntime:
    if is_tensorflow_lite(version):
        return IosRuntime(minimum_ios="15.0", pod=("TensorFlowLiteSwift", _published(version)))
    return IosRuntime(
        minimum_ios="15.0",
        pod=("TensorFlowLiteSwift", _LAST_POD),
        substitute=f"No pod holds LiteRT {version}: the nearest is TensorFlow Lite {_LAST_POD}, which may lack "
        "operators that the file uses. Build with --runtime-version 2.14 for a file that is checked against a pod.",
    )
