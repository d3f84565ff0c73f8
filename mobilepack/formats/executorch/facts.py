"""Reading a .pte (program.fbs, and XNNPACK's schema.fbs inside it), and recognizing ExecuTorch."""

import math
from collections import Counter
from collections.abc import Iterator

from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.flatbuffer import Table
from mobilepack.binary.library import Library
from mobilepack.binary.pickles import bits
from mobilepack.formats.facts import Layer, ModelFacts, Need, RuntimeFacts, describe_tensor

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))) | {
    11: "bool",
    15: "bfloat16",
}
_XNNPACK_DTYPES = dict(
    enumerate(("float32", "float16", "int8", "uint8", "int32", "int8", "int32", "int4", "int8", "int4"), 1)
)
_TENSOR, _KERNEL_CALL, _DELEGATE_CALL = 5, 1, 2


def read_model(blob: Blob) -> ModelFacts | None:
    identifier = blob.head(8)[4:]
    if not (identifier.startswith(b"ET") and identifier[2:].isdigit()):
        return None
    kind, versions = "ExecuTorch program (.pte)", {"identifier": identifier.decode()}
    if identifier != b"ET12":
        need = Need(what=f"the file identifier {identifier.decode()}", version=None, beyond="1.5")
        return ModelFacts(format="executorch", kind=kind, versions=versions, needs=(need,))
    program = Table.root(blob)
    magic, program_bytes, base = blob.unpack("<4s4xQQ", 8)
    if magic == b"eh00":
        blob.require(0, program_bytes)
    segments = [
        blob.window(base + segment.number(0, "Q"), size)
        if (size := segment.number(1, "Q"))
        else blob.window(0, 0)
        for segment in program.tables(4)
    ]
    if not (methods := program.tables(1)):
        raise Damaged("it has no method")
    named = {entry.text(0): segments[entry.number(1, "I")] for entry in program.tables(7)}
    operators: Counter[str] = Counter()
    layers: dict[object, Layer] = {}
    for method in methods:
        operators.update(_calls(method))
        layers.update(_constants(method))
        for number, delegate in enumerate(method.tables(7)):
            if reference := delegate.table(1):
                index, name = reference.number(1, "I"), f"{method.text(0)}, {delegate.text(0)} {number}"
                data = segments[index] if reference.number(0, "b") else program.tables(3)[index].data(0)
                layers.update(_delegated(name, data, named))
    layers |= {
        key: Layer(name=key, dtype=None, bytes=data.size) for key, data in named.items() if key not in layers
    }
    main = next((method for method in methods if method.text(0) == "forward"), methods[0])
    values = main.tables(2)
    return ModelFacts(
        format="executorch",
        kind=kind,
        writer="ExecuTorch",
        versions=versions,
        inputs=tuple(_describe(n, values[index]) for n, index in enumerate(main.numbers(3, "i"))),
        outputs=tuple(_describe(n, values[index]) for n, index in enumerate(main.numbers(4, "i"))),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers.values()),
        mapped=True,
        notes=(
            "The file does not say which release wrote it. It runs on that one and the next; older ones are "
            "not promised. The app must link each backend that it calls.",
        ),
    )


def _calls(method: Table) -> Iterator[str]:
    names = {
        _KERNEL_CALL: [f"{op.text(0)}.{op.text(1)}".rstrip(".") for op in method.tables(6)],
        _DELEGATE_CALL: [f"backend {delegate.text(0)}" for delegate in method.tables(7)],
    }
    for instruction in (instruction for chain in method.tables(5) for instruction in chain.tables(2)):
        if (kind := instruction.number(0, "B")) in names and (call := instruction.table(1)):
            yield names[kind][call.number(0, "i")]


def _tensor(value: Table) -> Table | None:
    return value.table(1) if value.number(0, "B") == _TENSOR else None


def _describe(position: int, value: Table) -> str:
    if not (tensor := _tensor(value)):
        return str(position)
    return describe_tensor(str(position), _DTYPES.get(tensor.number(0, "b"), "?"), tensor.numbers(2, "i"))


def _constants(method: Table) -> Iterator[tuple[object, Layer]]:
    for tensor in filter(None, map(_tensor, method.tables(2))):
        if (index := tensor.number(5, "I")) and not tensor.table(6):
            dtype, extra = _DTYPES.get(tensor.number(0, "b")), tensor.table(9)
            size = math.prod(tensor.numbers(2, "i")) * bits(dtype) // 8
            yield index, Layer(name=(extra and extra.text(1)) or f"constant {index}", dtype=dtype, bytes=size)


def _delegated(name: str, data: Blob, named: dict[str, Blob]) -> Iterator[tuple[object, Layer]]:
    """XNNPACK's weights, which have lost their names. Any other backend's data is one opaque piece."""
    if data.head(8)[4:] != b"XH00":
        yield name, Layer(name=name, dtype=None, bytes=data.size)
        return
    graph = Table.root(data.window(*data.unpack("<10xII", 0)))
    constants = graph.tables(8)
    for value in graph.tables(2):
        tensor = value.table(1)
        if tensor and value.number(0, "B") == 2:  # quantized: the plain tensor, then its scales
            tensor = tensor.table(0)
        if tensor and (index := tensor.number(3, "I")):
            key, shape = constants[index].text(2), "x".join(map(str, tensor.numbers(2, "I")))
            if not key or key in named:  # else it is in a separate .ptd file
                dtype = _XNNPACK_DTYPES.get(tensor.number(0, "h"))
                layer = Layer(
                    name=f"{name}, {index} ({shape})", dtype=dtype, bytes=constants[index].number(1, "Q")
                )
                yield key or (name, index), layer


def read_runtime(library: Library) -> RuntimeFacts | None:
    if (
        library.exports(b"_ZN10executorch7runtime7Program4load")
        or b"org/pytorch/executorch/" in library.constants
    ):
        return RuntimeFacts(format="executorch")
    if b"Program identifier '%.4s'" in library.constants:
        return RuntimeFacts(format="executorch", role="linked in")
    return None
