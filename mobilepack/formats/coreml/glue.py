"""Core ML in an app."""

from mobilepack.runtimes.mobile import IosRuntime


def ios(version: str) -> IosRuntime:
    return IosRuntime(minimum_ios=version if "." in version else f"{version}.0", compiled_suffix=".mlmodelc")
