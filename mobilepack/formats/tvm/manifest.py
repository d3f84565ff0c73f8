"""The functions of TVM's runtime that a compiled model calls. Its operators are compiled into it."""

import re
from collections.abc import Sequence
from pathlib import Path

_FUNCTION = re.compile(rb"(?:vm\.builtin|tvm\.contrib|relax\.run)\.[a-z_0-9.]+")


def read(model_path: Path, runtime_version: str) -> str:
    library = (model_path / "linux-aarch64.so").read_bytes()
    return merge([name.decode() for name in _FUNCTION.findall(library)])


def merge(manifests: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in sorted({name for text in manifests for name in text.split()}))
