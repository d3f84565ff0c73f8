"""A copy of an .ort file that gives inner tensors as its outputs, with the kernels and fusions left as they are."""

import mmap
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from flatbuffers.table import Table

# Offsets into each table's vtable, from the fields' order in ONNX Runtime's ort.fbs.
_SESSION_MODEL, _MODEL_GRAPH, _GRAPH_NODES, _GRAPH_OUTPUTS, _NODE_OUTPUTS = 6, 18, 8, 16, 22


def tap(model_path: Path, tensors: Sequence[str], destination: Path) -> list[str]:
    """A flatbuffer's offsets point forward, so a new list of outputs can be appended and pointed to."""
    with model_path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        session = Table(data, struct.unpack_from("<I", data)[0])
        graph = _child(_child(session, _SESSION_MODEL), _MODEL_GRAPH)
        nodes = (Table(data, graph.Indirect(slot)) for slot in _slots(graph, _GRAPH_NODES))
        produced = {node.String(slot).decode() for node in nodes for slot in _slots(node, _NODE_OUTPUTS)}
        field, start = graph.Pos + graph.Offset(_GRAPH_OUTPUTS), len(data) + -len(data) % 4
    kept = [tensor for tensor in tensors if tensor in produced]
    vector, strings = struct.pack("<I", len(kept)), b""
    for index, name in enumerate(map(str.encode, kept)):
        vector += struct.pack("<I", 4 * (len(kept) - index) + len(strings))
        strings += struct.pack("<I", len(name)) + name + bytes(4 - len(name) % 4)
    shutil.copyfile(model_path, destination)
    with destination.open("r+b") as copy:
        copy.seek(start)
        copy.write(vector + strings)
        copy.seek(field)
        copy.write(struct.pack("<I", start - field))
    return kept


def _child(table: Table, field: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(field)))


def _slots(table: Table, field: int) -> range:
    offset = table.Offset(field)
    return (
        range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
        if offset
        else range(0)
    )
