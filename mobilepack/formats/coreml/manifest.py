"""The operators of an .mlpackage, one a line. Core ML is part of iOS, so there is no runtime to reduce."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mobilepack.formats.coreml.evaluator.saved import main_block, read_model


def read(model_path: Path, runtime_version: str) -> str:
    _, model = read_model(model_path)
    return _text(_operators(main_block(model)))


def merge(manifests: Sequence[str]) -> str:
    return _text(name for manifest in manifests for name in manifest.split())


def _operators(block: Any) -> Iterator[str]:
    for operation in block.operations:
        if operation.type != "const":
            yield operation.type
        for inner in operation.blocks:
            yield from _operators(inner)


def _text(names: Iterable[str]) -> str:
    return "".join(f"{name}\n" for name in sorted(set(names)))
