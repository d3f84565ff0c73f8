"""ONNX Runtime in an app."""

from packaging.version import Version

from mobilepack.runtimes.mobile import AndroidRuntime, IosRuntime


def _published(version: str) -> str:
    release = Version(version)
    return f"{release.major}.{release.minor}.{release.micro}"


def android(version: str) -> AndroidRuntime:
    return AndroidRuntime(
        artifacts=(f"com.microsoft.onnxruntime:onnxruntime-android:{_published(version)}:aar",),
        keep=("ai.onnxruntime",),
        unwanted_providers=("ai.onnxruntime.TelemetryInitializer",),
    )


def ios(version: str) -> IosRuntime:
    return IosRuntime(minimum_ios="15.1", pod=("onnxruntime-c", _published(version)))
