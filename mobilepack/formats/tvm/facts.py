"""Recognizing a library that TVM compiled, its file of weights, and TVM's runtime."""

from mobilepack.binary.blob import Blob
from mobilepack.binary.library import Library
from mobilepack.formats.facts import Layer, ModelFacts, RuntimeFacts

_FUNCTION = b"__tvm_ffi_"
_PARAMETERS_MAGIC = (0xF7E58D4F05049CB7).to_bytes(8, "little")
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}  # DLPack's


def read_model(blob: Blob) -> ModelFacts | None:
    """A list of names, then as many tensors, each with a DLPack header."""
    if blob.head(8) != _PARAMETERS_MAGIC:
        return None
    names, position = [], 24
    blob.require(position, 8 * (count := blob.unpack("<Q", 16)[0]))
    for _ in range(count):
        [length] = blob.unpack("<Q", position)
        names.append(blob.window(position + 8, length).head(256).decode(errors="replace"))
        position += 8 + length
    layers, position = [], position + 8
    for name in names:
        rank, code, bits = blob.unpack("<24xIBB2x", position)
        [size] = blob.unpack("<Q", position := position + 32 + 8 * rank)
        blob.require(position + 8, size)
        position += 8 + size
        dtype = f"{_TYPE_CODES[code]}{bits}" if code in _TYPE_CODES else None
        layers.append(Layer(name=f"weight {name}", dtype=dtype, bytes=size))
    return ModelFacts(
        format="tvm", kind="weights for a library compiled by TVM", writer="TVM", layers=tuple(layers)
    )


def read_library(library: Library) -> ModelFacts | None:
    current = library.exports(b"__tvm_ffi__library_bin", b"__tvm_ffi__library_ctx", b"__tvm_ffi_main")
    if not current and not library.exports(b"__tvm_dev_mblob", b"__tvm_module_ctx", b"__tvm_main__"):
        return None
    functions = sorted(
        name.removeprefix(_FUNCTION) for name in library.exported.split(b"\0") if name.startswith(_FUNCTION)
    )
    return ModelFacts(
        format="tvm",
        kind=f"library compiled by TVM, for {library.abi}",
        writer="TVM",
        versions={"calling convention": "tvm-ffi" if current else "packed functions, from before tvm-ffi"},
        operators={name.decode(errors="replace"): 1 for name in functions if not name.startswith(b"_")},
        notes=(
            "The file does not say which release compiled it, and is meant for that release's runtime alone.",
        ),
    )


def read_runtime(library: Library) -> RuntimeFacts | None:
    own = library.exports(b"TVMBackendAllocWorkspace", b"TVMFFIFunctionCall", b"TVMFuncCall")
    return RuntimeFacts(format="tvm") if own else None
