"""What a file is, judged by its content and without executing it. Imports no framework."""

import json
import pickletools
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from mobilepack.core.errors import MobilepackError

Kind = Literal["pt2", "torchscript", "lite", "checkpoint", "pickled module", "safetensors", "onnx", "unknown"]

DESCRIPTIONS: dict[Kind, str] = {
    "pt2": "an exported program (.pt2)",
    "torchscript": "a TorchScript model",
    "lite": "a lite TorchScript model",
    "checkpoint": "a checkpoint (a state dict: weights with no model code)",
    "pickled module": "a pickled module",
    "safetensors": "a safetensors file (weights with no model code)",
    "onnx": "an ONNX model",
    "unknown": "not a PyTorch or ONNX file",
}
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_MAX_HEADER_BYTES = 100 << 20


@dataclass(frozen=True)
class Identity:
    kind: Kind
    classes: tuple[str, ...] = ()
    """For a pickle, every `module.name` that loading it would import."""

    @property
    def description(self) -> str:
        return DESCRIPTIONS[self.kind]

    @property
    def packages(self) -> list[str]:
        """The packages that a pickle needs beyond torch and Python's own."""
        roots = {name.partition(".")[0] for name in self.classes}
        return sorted(roots - sys.stdlib_module_names - {"torch", "__builtin__", "copy_reg"})


def identify(path: Path) -> Identity:
    """Raises MobilepackError for a file that is missing, cut short, or only stands in for a model."""
    if not path.is_file():
        raise MobilepackError(f"There is no file {path}. Check the path.")
    with path.open("rb") as stream:
        return identify_stream(stream, path.stat().st_size, str(path))


def identify_stream(stream: IO[bytes], size: int, name: str) -> Identity:
    """`name` is for messages."""
    head = stream.read(512)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise MobilepackError(f"{name} is empty. Save or download it again.")
    if text.startswith(b"version https://git-lfs"):
        raise MobilepackError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        raise MobilepackError(
            f"{name} is a saved web page (HTML), not a model. Download the raw file, not the page that shows it."
        )
    stream.seek(0)
    try:
        if head.startswith(b"PK\x03\x04"):
            return _archive(stream)
        if head[8:9] == b"{" and int.from_bytes(head[:8], "little") < _MAX_HEADER_BYTES:
            return _safetensors(stream, size)
        if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
            return _legacy(stream) if _LEGACY_MAGIC in head[:32] else _pickle(stream)
        if head[:1] == b"\x08" and head[2:3] in b"\x12\x1a\x22\x28\x32\x3a\x42" and head[4:8] != b"ORTM":
            return _onnx(stream, size)
    except (zipfile.BadZipFile, ValueError, EOFError, LookupError):
        raise cut_short(name, size) from None
    return Identity("unknown")


def cut_short(name: str, size: int) -> MobilepackError:
    return MobilepackError(
        f"{name} is cut short or damaged (truncated at {size:,} bytes?). Copy or download it again."
    )


def _archive(stream: IO[bytes]) -> Identity:
    with zipfile.ZipFile(stream) as archive:
        if min((entry.header_offset for entry in archive.infolist()), default=0):
            raise EOFError  # the outer archive has lost its end, and this is one stored inside it
        entries = {name.partition("/")[2] or name: name for name in archive.namelist()}
        if "bytecode.pkl" in entries:
            return Identity("lite")
        if "constants.pkl" in entries:
            return Identity("torchscript")
        if "archive_format" in entries or "serialized_exported_program.json" in entries:
            return Identity("pt2")
        if "data.pkl" in entries:
            with archive.open(entries["data.pkl"]) as data:
                return _pickle(data)
    return Identity("unknown")


def _pickle(stream: IO[bytes]) -> Identity:
    classes: dict[str, None] = {}
    strings: list[object] = []
    memo: dict[object, object] = {}
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name in ("GLOBAL", "INST"):
            classes[str(argument).replace(" ", ".")] = None
        elif opcode.name == "STACK_GLOBAL":
            classes[f"{strings[-2]}.{strings[-1]}"] = None
        elif "UNICODE" in opcode.name:
            strings.append(argument)
        elif opcode.name == "MEMOIZE" or "PUT" in opcode.name:
            memo[len(memo) if argument is None else argument] = strings[-1] if strings else None
        elif "GET" in opcode.name:
            strings.append(memo.get(argument))
    holds_modules = "_parameters" in strings or not any("_rebuild_" in name for name in classes)
    return Identity("pickled module" if classes and holds_modules else "checkpoint", tuple(classes))


def _legacy(stream: IO[bytes]) -> Identity:
    """torch before 1.6: three header pickles, the object, the storages' keys, then their data."""
    for _ in range(3):
        _pickle(stream)
    identity = _pickle(stream)
    _pickle(stream)
    return identity


def _safetensors(stream: IO[bytes], size: int) -> Identity:
    length = int.from_bytes(stream.read(8), "little")
    header = json.loads(stream.read(length))
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    if 8 + length + max(ends, default=0) > size:
        raise EOFError
    return Identity("safetensors")


def _onnx(stream: IO[bytes], size: int) -> Identity:
    """Walk the top-level protobuf fields: a whole model has a graph (field 7), and ends with the file."""

    def varint() -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = stream.read(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    fields = set()
    while stream.tell() < size:
        field, wire = divmod(varint(), 8)
        if wire not in (0, 2) or not 0 < field < 64:
            return Identity("unknown")
        fields.add(field)
        value = varint()
        if wire == 2:
            stream.seek(value, 1)
    if 7 in fields and stream.tell() > size:
        raise EOFError
    return Identity("onnx" if 7 in fields else "unknown")
