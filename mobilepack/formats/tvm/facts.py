"""Recognizing a library that TVM compiled, and TVM's runtime."""

from mobilepack.binary.library import Library
from mobilepack.formats.facts import ModelFacts, RuntimeFacts

_FUNCTION = b"__tvm_ffi_"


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
        companions={"weights.bin": 0},
        notes=(
            "The file does not say which release compiled it, and is meant for that release's runtime alone.",
        ),
    )


def read_runtime(library: Library) -> RuntimeFacts | None:
    own = library.exports(b"TVMBackendAllocWorkspace", b"TVMFFIFunctionCall", b"TVMFuncCall")
    return RuntimeFacts(format="tvm") if own else None
