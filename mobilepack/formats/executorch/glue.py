"""ExecuTorch in an app."""

from mobilepack.runtimes.mobile import AndroidRuntime, IosRuntime, SwiftPackage


def android(version: str) -> AndroidRuntime:
    return AndroidRuntime(
        artifacts=(
            f"org.pytorch:executorch-android:{version}:aar",
            "com.facebook.fbjni:fbjni:0.7.0:aar",
            "com.facebook.soloader:nativeloader:0.10.5:jar",
        ),
        keep=("org.pytorch.executorch", "com.facebook.jni"),
    )


def ios(version: str) -> IosRuntime:
    return IosRuntime(
        minimum_ios="17.0",
        package=SwiftPackage(
            url="https://github.com/pytorch/executorch.git",
            branch=f"swiftpm-{version}",
            products=(
                "executorch",
                "backend_coreml",
                "backend_xnnpack",
                "kernels_optimized",
                "kernels_quantized",
            ),
        ),
        # Kernels and backends register themselves, so the linker sees no use of them.
        settings=(("OTHER_LDFLAGS", "$(inherited) -all_load"),),
    )
