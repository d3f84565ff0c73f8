"""From a manifest to the few source files that it needs."""

import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mobilepack.core.errors import MobilepackError
from mobilepack.core.process import run_tool
from mobilepack.formats.onnx.manifest import entries
from mobilepack.formats.onnx.reduce.units import FAST, SMALL
from mobilepack.runtimes.ninja import Unit, write_if_changed

_REGISTRIES = (
    "onnxruntime/core/providers/cpu/cpu_execution_provider.cc",
    "onnxruntime/contrib_ops/cpu/cpu_contrib_kernels.cc",
)
_OVERRIDES = "onnxruntime/core/providers/op_kernel_type_control_overrides.inc"
_FOLDERS = ("core/providers/cpu", "contrib_ops/cpu")
# Code for what this build leaves out, and files that belong to the framework.
_NEVER = re.compile(r"/(ml|aten_ops)/|cpu_(execution_provider|contrib_kernels|provider_\w+)\.")
# These only work out shapes, or hand the arithmetic to MLAS, so compiling them for size costs no speed.
_NO_INNER_LOOPS = {
    *(
        "conv",
        "fused_conv",
        "fused_activation",
        "qlinearconv",
        "qlinear_binary_op",
        "qlinear_global_average_pool",
    ),
    *("matmul", "flatten", "reshape", "shape_op", "squeeze", "unsqueeze", "identity_op"),
}
_DOMAINS = {"kOnnxDomain": "ai.onnx", "kMSDomain": "com.microsoft", "kMSNchwcDomain": "com.microsoft.nchwc"}
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_ENTRY = re.compile(r"BuildKernelCreateInfo<\s*(ONNX_OPERATOR_\w+)\(([^()]*)\)>")


@dataclass(frozen=True)
class Kernel:
    """One registration: an operator over a range of opsets, perhaps for one type."""

    domain: str
    operator: str
    opsets: range
    name: str
    """Of the class that tags it in the source."""


@dataclass(frozen=True)
class Selection:
    kernels: tuple[Kernel, ...]
    registries: tuple[str, ...]
    """The source of the two kernel tables, with all other entries commented out."""
    allowed_types: tuple[str, ...]
    """Lines that narrow the types inside a kernel."""


def select(checkout: Path, manifest: Path, scratch: Path) -> Selection:
    """Ask the vendor's own tool what the manifest keeps."""
    script = checkout / "tools/ci_build/reduce_op_kernels.py"
    # The tool's package imports torch and onnx when it can find them, for helpers that it never calls here.
    start = (
        "import runpy, sys; sys.modules.update(torch=None, onnx=None); del sys.argv[0];"
        "sys.path[0] = sys.argv[0].rpartition('/')[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    run_tool(
        [
            sys.executable,
            "-Bc",
            start,
            script,
            manifest,
            "--cmake_build_dir",
            scratch,
            "--enable_type_reduction",
        ],
        failure="ONNX Runtime's own tool could not read the manifest",
        error=MobilepackError,
    )
    root = scratch / "op_reduction.generated"
    registries = tuple(_code(root / name) for name in _REGISTRIES)
    kernels = tuple(_kernel(*entry) for text in registries for entry in _ENTRY.findall(text))
    allowed = re.findall(r"^ORT_SPECIFY_OP_KERNEL_.*", _code(root / _OVERRIDES), re.MULTILINE)
    return Selection(kernels, registries, tuple(allowed))


def unserved(manifest: str, kernels: Iterable[Kernel]) -> list[str]:
    """The manifest's operators for which the source has no kernel."""
    have = {(kernel.domain, kernel.operator, opset) for kernel in kernels for opset in kernel.opsets}
    return [
        f"{domain} {operator} (opset {opset})"
        for domain, opset, operator, _ in entries(manifest)
        if (domain, operator, opset) not in have
    ]


class KernelFiles:
    """The kernels' source files in a staged tree, searched as text."""

    def __init__(self, work: Path, selection: Selection) -> None:
        self._work, self._selection = work, selection

    def registries(self) -> Iterator[Unit]:
        for original, text in zip(_REGISTRIES, self._selection.registries, strict=True):
            name = f"gen/{Path(original).stem}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.cc"
            write_if_changed(self._work / name, text.encode())
            yield Unit((name,), SMALL, prelude=True)

    def with_kernels(self) -> set[str]:
        return {name for name in self._code if self._operators_in(name)}

    def defining(self, symbols: Iterable[str]) -> set[str]:
        """The files that seem to define these demangled symbols. A file too many costs only time."""
        patterns = {pattern for symbol in symbols if (pattern := _definition(symbol))}
        found = re.compile("|".join(sorted(patterns)) or "(?!)", re.MULTILINE)
        return {name for name, code in self._code.items() if found.search(code)}

    def instantiating(self, symbols: Iterable[str]) -> set[str]:
        """As `defining`, for templates only."""
        return self.defining(symbol for symbol in symbols if "<" in symbol.partition("(")[0])

    def unit(self, name: str, whole: bool = False) -> Unit:
        """The file, told only what concerns it, so that its object also serves other manifests.

        With `whole`, it defines all its kernels. The linker still drops those that are not registered.
        """
        operators = self._operators_in(name)
        kept = sorted({kernel.name for kernel in self._selection.kernels if kernel.operator in operators})
        types = [line for line in self._selection.allowed_types if self._narrows(line, name)]
        preamble = "".join(f"#define MOBILEPACK_KEEP_{kernel} ~,\n" for kernel in kept)
        if whole:
            preamble = "#undef MOBILEPACK_IF_KEPT\n#define MOBILEPACK_IF_KEPT(kernel, ...) __VA_ARGS__\n"
        preamble += f"#define MOBILEPACK_ALLOWED_TYPES {' '.join(types)}\n"
        flags = SMALL if Path(name).stem in _NO_INNER_LOOPS else FAST
        return Unit((name,), flags, prelude=True, preamble=preamble)

    @cached_property
    def _code(self) -> dict[str, str]:
        files = (
            file for folder in _FOLDERS for file in (self._work / "src/onnxruntime" / folder).rglob("*.cc")
        )
        names = sorted(file.relative_to(self._work).as_posix() for file in files)
        return {name: _code(self._work / name) for name in names if not _NEVER.search(name)}

    @cached_property
    def _macro_arguments(self) -> dict[str, set[str]]:
        """Kernels are defined by macros, and by macros around those, which take the operator's bare name."""
        calls = re.compile(r"\b(?!ORT_)[A-Z][A-Z0-9_]{5,}\(((?:[\s\\]*\w+\s*[,)]){1,6})")
        return {
            name: {word for arguments in calls.findall(code) for word in re.findall(r"\w+", arguments)}
            for name, code in self._code.items()
        }

    def _operators_in(self, name: str) -> set[str]:
        return self._macro_arguments[name] & {kernel.operator for kernel in self._selection.kernels}

    def _narrows(self, line: str, name: str) -> bool:
        return "GLOBAL" in line or re.split(r"\W+", line.partition(",")[2])[1] in self._macro_arguments[name]


def _code(path: Path) -> str:
    return _COMMENT.sub("", path.read_text(encoding="utf-8"))


def _kernel(macro: str, arguments: str) -> Kernel:
    provider, domain, *details, operator = (word.strip() for word in arguments.split(","))
    # A kernel with no last opset serves only its first: a later one may have changed the operator.
    last = int(details[1 if "VERSIONED" in macro else 0])
    name = f"{provider}_{operator}_{domain}_ver{'_'.join(details)}"
    return Kernel(_DOMAINS.get(domain, domain), operator, range(int(details[0]), last + 1), name)


def _definition(symbol: str) -> str | None:
    """A pattern for the line that starts the definition of a function or variable of ONNX Runtime."""
    count = 1
    while count:
        symbol, count = re.subn(r"<[^<>]*>", "", symbol)
    qualified = symbol.partition("(")[0].split()[-1].split("::")
    if qualified[0] != "onnxruntime" or qualified[-1] == "BuildKernelCreateInfo":
        return None
    *_, scope, name = qualified
    if symbol.startswith("vtable"):
        return rf"^(?:\S.*\s)?{name}(?:<.*>)?::\w+\("
    # Classes are capitalized and namespaces are not.
    owner = rf"{scope}(?:<.*>)?::" if scope[0].isupper() else ""
    return rf"^(?:[^\s#].*[\s:*&])?{owner}{re.escape(name)}(?:<.*>)?\s*[(=]"
