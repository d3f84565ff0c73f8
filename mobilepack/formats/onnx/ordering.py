"""Making an .ort file the same bytes every time.

ONNX Runtime ends by writing a table of its kernels' type names, in the order of a hash map that each process seeds
anew. A flatbuffer is written back to front, so the model can stay as it is behind a sorted copy of that table.
"""

from pathlib import Path
from typing import Any

import flatbuffers
from flatbuffers.number_types import Int8Flags, Int32Flags, Uint32Flags
from flatbuffers.table import Table

_VERSION, _MODEL, _RESOLVER = 0, 1, 3  # fields of InferenceSession in ort.fbs
_ALIGNMENT = 16


def sort_kernel_table(path: Path) -> None:
    data = path.read_bytes()
    root = Table(data, int.from_bytes(data[:4], "little"))
    model, version = (root.Indirect(_field(root, index)) for index in (_MODEL, _VERSION))
    start = min(model, model - root.Get(Int32Flags, model), version)  # a table's vtable may lie before it
    builder = flatbuffers.Builder(len(data) + 1024)
    builder.head -= len(data) - start
    builder.Bytes[builder.head :] = data[start:]
    builder.Prep(_ALIGNMENT, 0)

    def vector(offsets: list[int]) -> Any:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def table(*offsets: int) -> Any:
        builder.StartObject(len(offsets))
        for index, offset in enumerate(offsets):
            builder.PrependUOffsetTRelativeSlot(index, offset, 0)
        return builder.EndObject()

    def argument(source: Table) -> Any:
        builder.StartObject(2)
        builder.PrependInt8Slot(0, source.GetSlot(4, 0, Int8Flags), 0)
        builder.PrependUint32Slot(1, source.GetSlot(6, 0, Uint32Flags), 0)
        return builder.EndObject()

    def named(source: Table, copy: Any) -> Any:
        """Operators and their type names are both a name and a list. Each list is already sorted."""
        return table(
            builder.CreateSharedString(source.String(_field(source, 0))),
            vector([copy(item) for item in _items(source, 1)]),
        )

    resolver = Table(data, root.Indirect(_field(root, _RESOLVER)))
    operators = vector(
        [named(operator, lambda name: named(name, argument)) for operator in _items(resolver, 0)]
    )
    builder.Finish(
        table(len(data) - version, len(data) - model, 0, table(operators)), file_identifier=data[4:8]
    )
    path.write_bytes(builder.Output())


def _field(source: Table, index: int) -> int:
    return int(source.Pos + source.Offset(4 + 2 * index))


def _items(source: Table, index: int) -> list[Table]:
    offset = source.Offset(4 + 2 * index)
    count = source.VectorLen(offset) if offset else 0
    return [Table(source.Bytes, source.Indirect(source.Vector(offset) + 4 * item)) for item in range(count)]
