"""The ONNX operators that the engine is built from. TensorRT has no selective build, so this only informs."""

from collections.abc import Sequence
from pathlib import Path


def read(model_path: Path, runtime_version: str) -> str:
    import onnx

    model = onnx.load(model_path)
    operators = sorted({node.op_type for node in model.graph.node})
    return "".join(f"{operator} {model.opset_import[0].version}\n" for operator in operators)


def merge(manifests: Sequence[str]) -> str:
    return "".join(sorted({f"{line}\n" for manifest in manifests for line in manifest.splitlines()}))
