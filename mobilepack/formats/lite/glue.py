"""PyTorch Mobile in an app."""

from mobilepack.formats.lite import release
from mobilepack.runtimes.mobile import AndroidRuntime, IosRuntime


def android(version: str) -> AndroidRuntime:
    numbers = release(version)
    published = "1.12.2" if numbers == (1, 12, 1) else ".".join(map(str, numbers))
    return AndroidRuntime(
        artifacts=(
            f"org.pytorch:pytorch_android_lite:{published}:aar",
            "com.facebook.fbjni:fbjni-java-only:0.2.2:jar",
            "com.facebook.soloader:nativeloader:0.10.5:jar",
        ),
        keep=("org.pytorch", "com.facebook.jni"),
    )


def ios(version: str) -> IosRuntime:
    last = "1.13.0.1"
    return IosRuntime(
        minimum_ios="15.0",
        pod=("LibTorch-Lite", last),
        settings=(
            ("CLANG_CXX_LANGUAGE_STANDARD", "c++17"),
            ("HEADER_SEARCH_PATHS", '$(inherited) "$(PODS_ROOT)/LibTorch-Lite/install/include"'),
        ),
        # The pod is the only release of its series, and patch releases read the same files.
        substitute=None
        if release(version)[:2] == (1, 13)
        else f"The last LibTorch-Lite pod is {last}, not {version}. Build with --runtime-version {last}.",
    )
