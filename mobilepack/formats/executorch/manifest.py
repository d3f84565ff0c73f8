"""The kernels that a .pte calls, as the kernel-library YAML that EXECUTORCH_SELECT_OPS_YAML takes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mobilepack.binary.blob import open_blob
from mobilepack.formats.executorch.facts import read_model

_HEADING = "# Pass this file to CMake as EXECUTORCH_SELECT_OPS_YAML, and link each backend named here.\n"
_BACKEND, _KERNEL = "# backend: ", "- op: "


def read(model_path: Path, runtime_version: str) -> str:
    with open_blob(model_path) as blob:
        facts = read_model(blob)
    assert facts
    return _text(
        _BACKEND + name.removeprefix("backend ")
        if name.startswith("backend ")
        else _KERNEL + name.removeprefix("aten::")
        for name in facts.operators
    )


def merge(manifests: Sequence[str]) -> str:
    return _text(
        line for text in manifests for line in text.splitlines() if line.startswith((_BACKEND, _KERNEL))
    )


def _text(entries: Iterable[str]) -> str:
    lines = sorted(set(entries))
    if not any(line.startswith(_KERNEL) for line in lines):
        lines.append("[]")  # the generator fails on a file of comments alone
    return _HEADING + "".join(f"{line}\n" for line in lines)
