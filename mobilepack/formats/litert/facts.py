"""Reading a .tflite (schema.fbs), and recognizing LiteRT."""

import re
from collections import Counter
from pathlib import Path

from mobilepack.binary.blob import Blob
from mobilepack.binary.flatbuffer import Table
from mobilepack.binary.library import Library
from mobilepack.formats.facts import (
    Footprint,
    Layer,
    ModelFacts,
    Need,
    Reduction,
    RuntimeFacts,
    describe_tensor,
)

COUNTED_AS = "TensorFlow Lite"
FOOTPRINT = Footprint(
    download_bytes=1_377_640,
    installed_bytes=3_401_672,
    basis="The stock runtime is weighed as in tensorflow-lite 2.16.1.",
    reduction=Reduction(
        base=0.28, basis="The reduced one follows the published selective build for MobileNet."
    ),
)

_DTYPES = dict(
    enumerate(
        "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource "  # noqa: SIM905
        "variant uint32 uint16 int4 bfloat16 int2 uint4 float8e4m3fn float8e5m2".split()
    )
)


def read_model(blob: Blob) -> ModelFacts | None:
    if blob.head(8)[4:] != b"TFL3":
        return None
    model = Table.root(blob)
    buffers = [_buffer(blob, buffer) for buffer in model.tables(4)]
    builtins = dict(enumerate(Path(__file__).with_name("builtin_operators.txt").read_text("ascii").split()))
    codes = [_operator(code, builtins) for code in model.tables(1)]
    operators: Counter[str] = Counter()
    layers = {}
    graphs = model.tables(2)
    for graph in graphs:
        operators.update(codes[operator.number(0, "I")] for operator in graph.tables(3))
        for tensor in graph.tables(0):
            index = tensor.number(2, "I")  # tensors with equal data share a buffer
            layers[index] = Layer(
                name=_layer_name(tensor.text(3)), dtype=_dtype(tensor), bytes=buffers[index].size
            )
    metadata = {entry.text(0): buffers[entry.number(1, "I")] for entry in model.tables(6)}
    stated = metadata.get("min_runtime_version")
    oldest = re.match(rb"\d+(\.\d+)+", stated.head(16)) if stated else None
    versions, needs = {"schema": str(model.number(0, "I"))}, []
    if oldest:
        versions["min_runtime_version"] = oldest[0].decode()
        needs.append(Need(what="its newest operator", version=oldest[0].decode()))
    custom = [name for name in operators if name.startswith("custom ")]
    tensors, signatures = graphs[0].tables(0), model.tables(7)

    def interface(slot: int) -> tuple[str, ...]:
        names = {
            entry.number(1, "I"): entry.text(0) for first in signatures[:1] for entry in first.tables(slot)
        }
        return tuple(_describe(tensors[n], names.get(n)) for n in graphs[0].numbers(slot + 1, "i"))

    return ModelFacts(
        format="litert",
        kind="LiteRT model (.tflite)",
        writer=model.text(3) or None,
        versions=versions,
        needs=tuple(needs),
        inputs=interface(0),
        outputs=interface(1),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers.values()),
        mapped=True,
        notes=(f"The app must register: {', '.join(custom)}.",) if custom else (),
    )


def _buffer(blob: Blob, buffer: Table) -> Blob:
    """A large model keeps its data after the FlatBuffer."""
    offset = buffer.number(1, "Q")
    return blob.window(offset, buffer.number(2, "Q")) if offset > 1 else buffer.data(0)


def _operator(code: Table, builtins: dict[int, str]) -> str:
    number = max(code.number(0, "b"), code.number(3, "i"))
    name = f"custom {code.text(1)}" if code.text(1) else builtins.get(number, f"builtin {number}")
    return f"{name} v{code.number(2, 'i', default=1)}"


def _layer_name(name: str) -> str:
    """litert-torch names a tensor after all that was fused into it, each as `package.Class_attribute/...`."""
    steps = re.sub(r";\d*$", "", name).rpartition(";")[2].split("/")
    attributes = [re.fullmatch(r"[\w.]+\.[A-Z][^\W_]*_(.+)", step[:256]) for step in steps]
    return ".".join(match[1] for match in attributes if match) or name


def _dtype(tensor: Table) -> str | None:
    return _DTYPES.get(tensor.number(1, "b"))


def _describe(tensor: Table, name: str | None) -> str:
    shape = tensor.numbers(7, "i") or tensor.numbers(0, "i")
    return describe_tensor(
        name or tensor.text(3), _dtype(tensor) or "?", (n if n >= 0 else "?" for n in shape)
    )


def comparable(version: str) -> bool:
    """A file states its needs in TensorFlow's numbers, and LiteRT's own began again from 1.0."""
    return re.match(r"2\.\d\d", version) is not None


def read_runtime(library: Library) -> RuntimeFacts | None:
    own = library.exports(b"TfLiteInterpreterCreate", b"LiteRtCreateModel", b"Java_org_tensorflow_lite_")
    if b"Didn't find op for builtin opcode" not in library.constants:
        return RuntimeFacts(format="litert", role="binding") if own else None
    # A library with LiteRT's own interface may hold a number on either scale.
    counted = own and not library.exports(b"LiteRtCreateModel")
    return RuntimeFacts(
        format="litert",
        version=library.sole_constant(rb"2\.\d\d?\.\d") if counted else None,
        role="runtime" if own else "linked in",
    )
