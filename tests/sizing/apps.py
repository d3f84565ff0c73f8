"""Small apps, libraries and models, made on the spot."""

import io
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from mobilepack.pipeline.size import SizeFailed, size
from mobilepack.sizing.results import SizeReport

ARM64, ARM32, X86_64 = 183, 40, 62
MANIFEST = {"AndroidManifest.xml": b"\3\0\x08\0", "classes.dex": b"dex\n035\0" + bytes(range(256)) * 20}


def noise(count: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(count)


def library(
    machine: int = ARM64,
    align: int = 16384,
    exports: tuple[str, ...] = (),
    imports: tuple[str, ...] = (),
    **sections: bytes,
) -> bytes:
    """A 64-bit ELF shared library. Each keyword is a section, without its dot."""
    names, symbols = b"\0", bytes(24)
    for name in (*exports, *imports):
        symbols += struct.pack("<IBBHQQ", len(names), 0x12, 0, int(name in exports), 0, 0)
        names += name.encode() + b"\0"
    parts = {".dynstr": (3, names), ".dynsym": (11, symbols)}
    parts |= {f".{name}": (1, data) for name, data in ({"text": noise(4000, machine)} | sections).items()}
    titles = b"\0" + b"".join(name.encode() + b"\0" for name in (*parts, ".shstrtab"))
    parts[".shstrtab"] = (3, titles)
    body, headers = b"", bytes(64)
    for name, (kind, data) in parts.items():
        title = titles.index(name.encode() + b"\0")
        headers += struct.pack(
            "<IIQQQQIIQQ", title, kind, 0, 0, 120 + len(body), len(data), kind == 11, 0, 1, 0
        )
        body += data
    start = b"\x7fELF\2\1\1".ljust(16, b"\0")
    start += struct.pack(
        "<HHIQQQI6H", 3, machine, 1, 0, 64, 120 + len(body), 0, 64, 56, 1, 64, len(parts) + 1, len(parts)
    )
    return (
        start + struct.pack("<II6Q", 1, 5, 0, 0, 0, 120 + len(body), 120 + len(body), align) + body + headers
    )


def ort_library(version: str, says: bytes = b"", **more) -> bytes:
    return library(exports=("OrtGetApiBase",), rodata=b"\0" + version.encode() + b"\0" + says, **more)


def executable(cpu: int = 0x0100000C, strings: bytes = b"\0") -> bytes:
    """A Mach-O executable with one section."""
    section = struct.pack("<16s16sQQ8I", b"__cstring", b"__TEXT", 0, len(strings), 184, 0, 0, 0, 2, 0, 0, 0)
    segment = struct.pack("<II16s4Q4I", 0x19, 152, b"__TEXT", 0, 0, 0, 184 + len(strings), 5, 5, 1, 0)
    return struct.pack("<8I", 0xFEEDFACF, cpu, 0, 2, 1, 152, 0, 0) + segment + section + strings


def onnx_model(opset: int = 18, ir: int = 8, side: int = 64, dtype: str = "float32"):
    weight = np.random.default_rng(0).normal(0, 40, (side, side)).astype(dtype)
    nodes = [
        helper.make_node("Cast", ["weight"], ["w"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", side])] for name in "xy"]
    graph = helper.make_graph(nodes, "net", *ends, [numpy_helper.from_array(weight, "weight")])
    return helper.make_model(
        graph, ir_version=ir, opset_imports=[helper.make_opsetid("", opset)], producer_name="tests"
    )


def onnx_bytes(**options) -> bytes:
    return onnx_model(**options).SerializeToString()


def zipped(files: dict[str, bytes], stored: tuple[str, ...] = (), align: int = 16384) -> bytes:
    """Names that end in one of `stored` are uncompressed, with their data at an odd multiple of `align`."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            if name.endswith(stored):
                padding = (align - buffer.tell() - 34 - len(name.encode())) % (2 * align)
                entry.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
            else:
                entry.compress_type = zipfile.ZIP_DEFLATED
            archive.writestr(entry, data)
    return buffer.getvalue()


def write(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def apk(
    folder: Path, files: dict[str, bytes], name: str = "app.apk", stored=(".so", ".onnx"), **more
) -> Path:
    return write(folder / name, zipped(MANIFEST | files, stored, **more))


def weighed(path: Path, **options) -> SizeReport:
    try:
        return size(path, **options)
    except SizeFailed as failure:
        return failure.report


def problems(report: SizeReport) -> dict[str, tuple[str, ...]]:
    return {problem.kind: problem.files for problem in report.problems}
