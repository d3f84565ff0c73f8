"""Reading .onnx (onnx.proto) and .ort (ort.fbs) files, and recognizing ONNX Runtime."""

import re
from collections import Counter
from collections.abc import Iterator

from mobilepack.binary import protobuf
from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.flatbuffer import Table
from mobilepack.binary.library import Library
from mobilepack.binary.protobuf import Message
from mobilepack.formats.facts import (
    Footprint,
    Layer,
    ModelFacts,
    Need,
    Reduction,
    RuntimeFacts,
    describe_tensor,
    first_with,
)
from mobilepack.formats.onnx.releases import LIMITS

ONNX = "ONNX model (.onnx)"
FOOTPRINT = Footprint(
    download_bytes=13_775_513,
    installed_bytes=36_429_976,
    basis="The stock runtime is weighed as in onnxruntime-android 1.32.0.",
    reduction=Reduction(
        base=0.05,
        per_operator=0.003,
        most=0.26,
        basis="The reduced one is scaled, by its number of operators, from minimal builds of 1.21.0.",
    ),
)

_DTYPES = dict(
    enumerate(
        "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 "  # noqa: SIM905
        "complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1".split()
    )
)
_ORT_FORMATS = (("1.8", 4), ("1.13", 5), ("1.16", 6))
_STANDARD = ("", "ai.onnx")
_BUILT_IN = ("ai.onnx", "com.microsoft", "com.ms.internal")
_GRAPH = 7
_TENSOR_DATA = (4, 5, 6, 7, 9, 10, 11)


def read_model(blob: Blob) -> ModelFacts | None:
    head = blob.head(8)
    if head[4:] == b"ORTM":
        return _read_ort(Table.root(blob))
    # Protobuf has no magic number. Every writer starts with a small IR version, then the producer or the graph.
    if not re.match(rb"\x08[\x03-\x3f][\x12\x1a\x22\x28\x32\x3a]", head) or not _has_graph(blob):
        return None
    return _read_onnx(Message(blob))


def _has_graph(blob: Blob) -> bool:
    """One that is cut short inside its graph is left to source.identify, which tells it from other data."""
    try:
        for number, value in protobuf.fields(blob):
            if number >= _GRAPH:
                graph = Message(value) if number == _GRAPH and isinstance(value, Blob) else None
                return bool(graph and graph.message(12).text(1) and (graph.blobs(1) or graph.blobs(11)))
    except Damaged:
        pass
    return False


def _operator(domain: str, name: str) -> str:
    return name if domain in _STANDARD else f"{domain}::{name}"


def _opset_need(opset: int) -> Need:
    return first_with("opset", opset, ((version, most) for version, (most, _) in LIMITS.items()))


def _custom_notes(operators: Counter[str]) -> tuple[str, ...]:
    custom = [name for name in operators if "::" in name and not name.startswith(_BUILT_IN)]
    return (f"The stock runtime lacks these custom operators: {', '.join(custom)}.",) if custom else ()


def _nested(graph: Message) -> Iterator[tuple[Message, list[Message]]]:
    nodes = list(graph.messages(1))
    yield graph, nodes
    for attribute in (attribute for node in nodes for attribute in node.messages(5)):
        for inner in (*attribute.messages(6), *attribute.messages(11)):
            yield from _nested(inner)


def _read_onnx(model: Message) -> ModelFacts:
    opsets = {entry.text(1) or "ai.onnx": entry.number(2) for entry in model.messages(8)}
    if not opsets:
        raise Damaged("it is cut short before its opsets")
    main = model.message(_GRAPH)
    operators: Counter[str] = Counter()
    tensors = []
    for graph, nodes in _nested(main):
        tensors += [(tensor.text(8), tensor) for tensor in graph.messages(5)]
        operators.update(_operator(node.text(7), node.text(4)) for node in nodes)
        tensors += [(node.text(2), node.message(5, 5)) for node in nodes if node.text(4) == "Constant"]
    for function in model.messages(25):
        operators.pop(_operator(function.text(10), function.text(1)), None)
    layers = []
    companions: dict[str, int] = {}
    for name, tensor in tensors:
        size = tensor.size(*_TENSOR_DATA)
        if "location" in (external := tensor.text_map(13)):
            size, file = int(external.get("length", 0)), external["location"]
            companions[file] = max(companions.get(file, 1), int(external.get("offset", 0)) + size)
        layers.append(Layer(name=name, dtype=_DTYPES.get(tensor.number(2)), bytes=size))
    weights = {name for name, _ in tensors}
    ir = first_with("IR version", model.number(1), ((version, most) for version, (_, most) in LIMITS.items()))
    return ModelFacts(
        format="onnx",
        kind=ONNX,
        writer=f"{model.text(2)} {model.text(3)}".strip() or None,
        versions={"IR": str(model.number(1))} | {f"opset {name}": str(n) for name, n in opsets.items()},
        needs=(ir, _opset_need(opsets.get("ai.onnx", 1))),
        inputs=tuple(_onnx_value(value) for value in main.messages(11) if value.text(1) not in weights),
        outputs=tuple(map(_onnx_value, main.messages(12))),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers),
        companions=companions,
        mapped=True,
        notes=_custom_notes(operators),
    )


def _onnx_value(value: Message) -> str:
    tensor = value.message(2, 1)
    if not tensor.blobs(2):
        return value.text(1)
    shape = (
        dim.number(1) if 1 in dim.fields else dim.text(2) or "?" for dim in tensor.message(2).messages(1)
    )
    return describe_tensor(value.text(1), _DTYPES.get(tensor.number(1), "?"), shape)


def _ort_graphs(graph: Table) -> Iterator[tuple[Table, list[Table]]]:
    nodes = graph.tables(2)
    yield graph, nodes
    for node in nodes:
        if node.text(5) in ("If", "Loop", "Scan"):
            for inner in filter(None, (attribute.table(7) for attribute in node.tables(10))):
                yield from _ort_graphs(inner)


def _read_ort(session: Table) -> ModelFacts:
    version = int(session.text(0))
    if not (model := session.table(1)) or not (main := model.table(7)):
        raise Damaged("it has no graph")
    operators: Counter[str] = Counter()
    layers = []
    newest = 1
    for graph, nodes in _ort_graphs(main):
        operators.update(_operator(node.text(2), node.text(5)) for node in nodes)
        newest = max([newest, *(node.number(3, "i") for node in nodes if node.text(2) in _STANDARD)])
        layers += [
            Layer(name=tensor.text(0), dtype=_DTYPES.get(tensor.number(3, "i")), bytes=tensor.data(4).size)
            for tensor in graph.tables(0)
        ]
    opset = max(
        (entry.number(1, "q") for entry in model.tables(1) if entry.text(0) in _STANDARD), default=newest
    )
    # An .ort file binds each node to a kernel, so its operators' own versions decide, not the declared opset.
    needs = [first_with("ORT format", version, _ORT_FORMATS), _opset_need(newest)]
    if opset > newest:
        needs.append(_opset_need(opset).model_copy(update={"certain": False}))
    notes = _custom_notes(operators)
    if version < 5:
        notes += ("Minimal builds from 1.13 on cannot load this format version. Convert the .onnx again.",)
    if any("nchwc" in name for name in operators):
        notes += ("It was optimized for x86 and will not load on Arm. Convert with --target_platform arm.",)
    values = {value.text(0): value for value in main.tables(1)}
    return ModelFacts(
        format="onnx",
        kind="ONNX Runtime model (.ort)",
        writer=f"{model.text(2)} {model.text(3)}".strip() or None,
        versions={"ORT format": str(version), "IR": str(model.number(0, "q")), "opset ai.onnx": str(opset)},
        needs=tuple(needs),
        inputs=tuple(_ort_value(values[name]) for name in main.texts(5)),
        outputs=tuple(_ort_value(values[name]) for name in main.texts(6)),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers),
        mapped=True,
        notes=notes,
    )


def _ort_value(value: Table) -> str:
    kind = value.table(2)
    tensor = kind.table(2) if kind and kind.number(1, "B") == 1 else None
    if not tensor or not (shape := tensor.table(1)):
        return value.text(0)
    dims = (dim.table(0) for dim in shape.tables(0))
    sizes = (
        (dim.number(1, "q") if dim.number(0, "b") == 1 else dim.text(2) or "?") if dim else "?"
        for dim in dims
    )
    return describe_tensor(value.text(0), _DTYPES.get(tensor.number(0, "i"), "?"), sizes)


def read_runtime(library: Library) -> RuntimeFacts | None:
    own = library.exports(b"OrtGetApiBase")
    if not own and b"is not available, only API versions" not in library.constants:
        return (
            RuntimeFacts(format="onnx", role="binding") if library.exports(b"Java_ai_onnxruntime_") else None
        )
    versioned = re.search(rb"\0VERS_(\d+\.\d+\.\d+)\0", library.names)
    minimal = b"ONNX format model is not supported in this build" in library.constants
    return RuntimeFacts(
        format="onnx",
        version=versioned[1].decode()
        if versioned
        else library.sole_constant(rb"1\.[1-9]\d\.\d")
        if own
        else None,
        role="runtime" if own else "linked in",
        refuses={ONNX: "A minimal build loads only .ort files: convert it with `mobilepack build`."}
        if minimal
        else {},
    )
