"""The builtin operators of a .tflite with their versions, and the op resolver that registers only those."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mobilepack.core.errors import ConversionFailed

RESOLVER_FILE = "app/register_ops.cc"
_HEADING = "# LiteRT builtin operators, each with the lowest and highest version in use.\n"
_RESOLVER = """\
// Registers only the operators that the model uses, so that the linker can drop the other kernels.
// Pass the resolver to tflite::InterpreterBuilder in place of BuiltinOpResolver.
#if __has_include("tflite/mutable_op_resolver.h")
#include "tflite/kernels/builtin_op_kernels.h"
#include "tflite/mutable_op_resolver.h"
#else
#include "tensorflow/lite/kernels/builtin_op_kernels.h"
#include "tensorflow/lite/mutable_op_resolver.h"
#endif

void RegisterSelectedOps(::tflite::MutableOpResolver* resolver) {{
{}}}
"""
_REGISTER = "  resolver->AddBuiltin(::tflite::BuiltinOperator_{0}, ::tflite::ops::builtin::Register_{0}(), {1}, {2});\n"

Versions = dict[str, tuple[int, int]]


def read(model_path: Path, runtime_version: str) -> str:
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    names = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
    found = []
    with _opened(model_path) as model:
        for index in range(model.OperatorCodesLength()):
            code = model.OperatorCodes(index)
            if custom := code.CustomCode():
                raise ConversionFailed(
                    f"The model needs {custom.decode()}, which is no builtin operator of LiteRT."
                )
            found.append(
                (names[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())], code.Version(), code.Version())
            )
    return _text(found)


def merge(manifests: Sequence[str]) -> str:
    return _text((name, *span) for manifest in manifests for name, span in parse(manifest).items())


def parse(manifest: str) -> Versions:
    entries = (line.replace("-", " ").split() for line in manifest.splitlines() if line and line[0] != "#")
    return {name: (int(span[0]), int(span[-1])) for name, *span in entries}


def resolver_source(manifest: str) -> str:
    return _RESOLVER.format("".join(_REGISTER.format(name, *span) for name, span in parse(manifest).items()))


def oldest_tensorflow(model_path: Path) -> str | None:
    """The first TensorFlow Lite release that has all of the file's operators, as its converter recorded."""
    with _opened(model_path) as model:
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == b"min_runtime_version":
                buffer = model.Buffers(entry.Buffer())
                return bytes(map(buffer.Data, range(buffer.DataLength()))).rstrip(b"\0").decode() or None
    return None


@contextmanager
def _opened(model_path: Path) -> Iterator[Any]:
    from ai_edge_litert.schema_py_generated import Model

    with model_path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield Model.GetRootAs(data)


def _text(entries: Iterable[tuple[str, int, int]]) -> str:
    spans: Versions = {}
    for name, low, high in sorted(entries):
        first, last = spans.get(name, (low, high))
        spans[name] = (first, max(last, high))
    return _HEADING + "".join(f"{name} {low}-{high}\n" for name, (low, high) in spans.items())
