"""Apache TVM: the model compiled ahead of time to native libraries. See docs/formats/tvm.md."""

import re
from importlib import metadata

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Format, Pin


def _compiler_version() -> str:
    """Compiled code is meant for its compiler's own runtime."""
    try:
        return metadata.version("apache-tvm")
    except metadata.PackageNotFoundError:
        return "0.26.0"


def pin(version: str) -> Pin:
    if not re.fullmatch(r"0\.(2[5-9]|[3-9]\d)\.\d+(\.post\d+)?", version):
        raise MobilepackError(
            f"TVM {version} has no published runtime to check on. Give --runtime-version 0.25.0 or later."
        )
    return Pin((f"apache-tvm=={version}", "numpy"))


FORMAT = Format(
    name="tvm",
    suffix=".tvm",
    runtime="TVM",
    versions=dict.fromkeys(("android", "jetson"), _compiler_version()),
    pin=pin,
    routes=("export", "padded"),
    manifest_file="tvm_functions.txt",
    needs=("tvm", "ziglang"),
    extra="tvm",
)
