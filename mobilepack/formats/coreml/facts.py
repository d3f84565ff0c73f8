"""Reading a Core ML specification (Model.proto, MIL.proto), and the program that Xcode compiles from it."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from mobilepack.binary import protobuf
from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.library import MOST_TEXT
from mobilepack.binary.pickles import bits
from mobilepack.binary.protobuf import Message
from mobilepack.formats.facts import Footprint, Layer, ModelFacts, Need, describe_tensor, first_with

FOOTPRINT = Footprint(0, 0, basis="Core ML is part of iOS, and adds nothing to the app.", part_of="ios")

_RELEASES = tuple(
    zip(("11", "11.2", "12", "13", "14", "15", "16", "17", "18", "26"), range(1, 11), strict=True)
)
_DTYPES = {
    1: "bool",
    10: "float16",
    11: "float32",
    12: "float64",
    13: "bfloat16",
    21: "int8",
    22: "int16",
} | {
    **{23: "int32", 24: "int64", 25: "int4", 31: "uint8", 32: "uint16", 33: "uint32", 34: "uint64"},
    **{35: "uint4", 36: "uint2", 37: "uint1", 38: "uint6", 39: "uint3", 40: "float8e4m3fn", 41: "float8e5m2"},
}
_ARRAY_DTYPES = {65568: "float32", 65600: "float64", 131104: "int32", 131080: "int8", 65552: "float16"}
_PROGRAM, _NETWORKS, _FIRST_MODEL_TYPE = 502, (303, 403, 500), 200
_WEIGHTS_OF_LAYER = {100: 90, 140: 20, 150: 20}  # convolution, inner product, embedding
_WEIGHT_FIELDS = {1: "float32", 2: "float16", 30: "quantized", 31: "int8"}
_BLOB_HEADER = 64
_COMPILED = dict.fromkeys(("coremldata.bin", "metadata.json", "analytics/coremldata.bin"), 0)
_COMPILED_WEIGHT = re.compile(
    r'tensor<(\w+), \[([\d, ]{0,200})\]>\(BLOBFILE\(path = [^"]{0,40}"@model_path/([^"]{1,200})"\), '
    r"offset = [^(]{0,40}\((\d+)\)"
)


def read_model(blob: Blob) -> ModelFacts | None:
    head = blob.head(512)
    if re.match(rb"program\(\d+\.\d+\)", head):
        return _read_compiled(blob.head(MOST_TEXT).decode(errors="replace"))
    if head.startswith(b"{") and b'"model.espresso.weights"' in head:
        companions = _COMPILED | {"model.espresso.weights": 1, "model.espresso.shape": 0}
        return ModelFacts(
            format="coreml", kind="compiled Core ML neural network (.mlmodelc)", companions=companions
        )
    if re.match(rb"\x08[\x01-\x3f]\x12", head) and _has_description(blob):
        return _read_specification(Message(blob))
    return None


def _has_description(blob: Blob) -> bool:
    """Protobuf has no magic number, so look for named and typed inputs and outputs."""
    try:
        fields = protobuf.fields(blob)
        _, (_, value) = next(fields), next(fields)
        description = Message(value) if isinstance(value, Blob) else Message(blob)
        function = next(description.messages(20), None)
        sides = (function.message(2), function.message(3)) if function else map(description.message, (1, 10))
        return all(side.text(1).isidentifier() and side.message(3).fields for side in sides)
    except (Damaged, StopIteration):
        return False


def _read_specification(model: Message) -> ModelFacts:
    if max(model.fields) < _FIRST_MODEL_TYPE:
        raise Damaged("it is cut short after its description")
    operators: Counter[str] = Counter()
    layers: dict[object, Layer] = {}
    companions: dict[str, int] = {}
    for part in _parts(model):
        for function in part.message(_PROGRAM).message_map(2).values():
            for operation in _operations(function.message_map(3)[function.text(2)]):
                operators[operation.text(1)] += 1
                for file, offset, layer in _stored_values(operation):
                    layers[file, offset] = layer
                    companions[file] = max(companions.get(file, 0), offset + _BLOB_HEADER + layer.bytes)
        for network in _NETWORKS:
            layers.update((len(layers), layer) for layer in _network_weights(part.message(network)))
    del operators["const"]
    if companions:
        companions["../../Manifest.json"] = 0
    description = model.message(2)
    stated = {key.rpartition(".")[2]: value for key, value in description.message(100).text_map(100).items()}
    source = f", from {stated['source']}" if "source" in stated else ""
    return ModelFacts(
        format="coreml",
        kind="Core ML program (.mlpackage)" if _PROGRAM in model.fields else "Core ML model (.mlmodel)",
        writer=f"coremltools {stated['version']}{source}" if "version" in stated else None,
        versions={"specification": str(model.number(1))},
        needs=(first_with("specification version", model.number(1), _RELEASES),),
        inputs=tuple(map(_feature, description.messages(1))),
        outputs=tuple(map(_feature, description.messages(10))),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers.values()),
        companions=companions,
    )


def _parts(model: Message) -> Iterator[Message]:
    yield model
    for pipeline in (model.message(200, 1), model.message(201, 1), model.message(202)):
        for inner in pipeline.messages(1):
            yield from _parts(inner)


def _operations(block: Message) -> Iterator[Message]:
    for operation in block.messages(3):
        yield operation
        for inner in operation.messages(4):
            yield from _operations(inner)


def _stored_values(operation: Message) -> Iterator[tuple[str, int, Layer]]:
    bound = (
        binding.message(2)
        for argument in operation.message_map(2).values()
        for binding in argument.messages(1)
    )
    for value in (*operation.message_map(5).values(), *bound):
        if file := value.message(5).text(1):
            tensor = value.message(2, 1)
            dtype = _DTYPES.get(tensor.number(1))
            count = math.prod(dimension.message(1).number(1) for dimension in tensor.messages(3))
            layer = Layer(name=operation.message(3).text(1), dtype=dtype, bytes=count * bits(dtype) // 8)
            yield file.removeprefix("@model_path/"), value.message(5).number(2), layer


def _network_weights(network: Message) -> Iterator[Layer]:
    for layer in network.messages(1):
        for kind, weights in _WEIGHTS_OF_LAYER.items():
            for field, dtype in _WEIGHT_FIELDS.items():
                if size := layer.message(kind, weights).size(field):
                    yield Layer(name=layer.text(1), dtype=dtype, bytes=size)


def _feature(feature: Message) -> str:
    array, image = feature.message(3, 5), feature.message(3, 4)
    if image.fields:
        return describe_tensor(feature.text(1), "image", (image.number(2), image.number(1)))
    if array.numbers(1):
        return describe_tensor(feature.text(1), _ARRAY_DTYPES.get(array.number(2), "?"), array.numbers(1))
    return feature.text(1)


def _read_compiled(program: str) -> ModelFacts:
    operators: Counter[str] = Counter()
    layers = {}
    companions = dict(_COMPILED)
    for line in program.splitlines():
        if not (statement := re.search(r" (\w+) = (\w+)\(", line[:1000])):
            continue
        operators[statement[2]] += 1
        for spelled, shape, file, offset in _COMPILED_WEIGHT.findall(line):
            dtype = spelled.replace("fp", "float")
            size = math.prod(map(int, re.findall(r"\d+", shape))) * bits(dtype) // 8
            layers[file, offset] = Layer(name=statement[1], dtype=dtype, bytes=size)
            companions[file] = max(companions.get(file, 0), int(offset) + _BLOB_HEADER + size)
    del operators["const"]
    oldest = re.search(r"func \w+<ios(\d+)>", program)
    compiler = re.search(r'"coremlc-version", "([^"]{1,40})"', program)
    return ModelFacts(
        format="coreml",
        kind="compiled Core ML program (.mlmodelc)",
        writer=f"coremlc {compiler[1]}" if compiler else None,
        needs=(Need(what=f"the operator set ios{oldest[1]}", version=oldest[1]),) if oldest else (),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers.values()),
        companions=companions,
    )
