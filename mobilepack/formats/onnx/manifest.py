"""ONNX Runtime's operator-and-type config, as its `--include_ops_by_config` reads it."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_HEADER = "# For ONNX Runtime's --include_ops_by_config and --enable_reduced_operator_type_support\n"


def read(model_path: Path, runtime_version: str) -> str:
    from onnxruntime.tools.ort_format_model import create_config_from_models

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config")
        create_config_from_models([model_path], config, enable_type_reduction=True)
        return merge([config.read_text(encoding="utf-8")])


def merge(manifests: Sequence[str]) -> str:
    operators: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    for manifest in manifests:
        for domain, opset, name, types in entries(manifest):
            known = operators[domain, opset]
            known[name] = _union(known.get(name, types), types)
    lines = (
        f"{domain};{opset};"
        + ",".join(
            name + (json.dumps(known[name], sort_keys=True) if known[name] else "") for name in sorted(known)
        )
        for (domain, opset), known in sorted(operators.items())
    )
    return _HEADER + "".join(f"{line}\n" for line in lines)


def entries(manifest: str) -> Iterator[tuple[str, int, str, dict[str, Any] | None]]:
    """Domain, opset, operator and its types; None stands for every type."""
    decoder = json.JSONDecoder()
    for line in map(str.strip, manifest.splitlines()):
        if not line or line.startswith("#"):
            continue
        domain, opsets, rest = line.split(";", 2)
        while match := re.match(r"[\s,]*(\w+)", rest):
            types, end = None, match.end()
            if rest[end : end + 1] == "{":
                types, end = decoder.raw_decode(rest, end)
            rest = rest[end:]
            yield from ((domain, int(opset), match[1], types) for opset in opsets.split(","))


def _union(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return None
    if isinstance(first, dict):
        return {
            key: _union(first.get(key, second.get(key)), second.get(key, first.get(key)))
            for key in first | second
        }
    return sorted({json.dumps(item): item for item in (*first, *second)}.values())
