"""The changes that mobilepack makes to a private copy of ONNX Runtime 1.21's source.

Each is a pattern and its replacement, so no vendor text is kept here. A pattern that no longer matches stops the
build: a silently skipped edit could bring back a crash.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

_MLAS = "onnxruntime/core/mlas/lib"


@dataclass(frozen=True)
class Edit:
    """One regular-expression substitution in one file; `within` narrows it to the first match of another."""

    path: str
    pattern: str
    replacement: str
    within: str = r"(?s)\A.*"

    def apply(self, text: str) -> str | None:
        """The edited text, or None when the source is not what the edit expects."""
        region = re.search(self.within, text)
        if region is None:
            return None
        changed, count = re.subn(self.pattern, self.replacement, region[0], flags=re.MULTILINE)
        return text[: region.start()] + changed + text[region.end() :] if count else None


# These tables of half-precision vectors are filled when the library loads, by code compiled for Armv8.2, which
# kills the process on a Cortex-A53. As function-local statics they are filled on first use, behind the CPU check.
_OLD_CORES = (
    Edit(
        f"{_MLAS}/softmax_kernel_neon_fp16.cpp",
        r"^(const Mlas\w+Constants<float16x\d_t>) (\w+) = (\{[^;]*\});",
        r"static \1& Lazy\2() { static \1 table = \3; return table; }\n#define \2 Lazy\2()",
    ),
)

_SELECTION = (
    Edit(
        "include/onnxruntime/core/framework/op_kernel.h",
        r"^(#define ONNX_OPERATOR_\w*KERNEL_EX\([^)]*\)[\s\\]*)(class (ONNX_\w+\([^)]*\));(?:.*\\\n)*.*)",
        r"\1MOBILEPACK_IF_KEPT(\3, \2)",
    ),
    Edit(
        "onnxruntime/core/providers/op_kernel_type_control_overrides.inc",
        r"^// @@insertion_point_begin.*",
        "#ifdef MOBILEPACK_ALLOWED_TYPES\nMOBILEPACK_ALLOWED_TYPES\n#endif",
    ),
    # As separate globals, the entries of MLAS's dispatch table that nothing reads are seen to be dead by the
    # linker, and take their kernels with them.
    Edit(
        f"{_MLAS}/mlasi.h",
        r"^    (?!static|MLAS_PLATFORM\()(?=\w.*;$)",
        "    static inline ",
        within=r"(?s)struct MLAS_PLATFORM \{.*?\n\};",
    ),
)

_MESSAGES = (
    Edit("include/onnxruntime/core/common/common.h", r"\Z", '\n#include "lean_errors.h"\n'),
    Edit(
        "include/onnxruntime/core/common/logging/macros.h",
        r"if \(!\(logger\)\.OutputIsEnabled\(([\w:#]+),",
        r"if (\1 < ::onnxruntime::logging::Severity::kWARNING || !(logger).OutputIsEnabled(\1,",
    ),
)

_STATUS = "include/onnxruntime/core/common/status.h"
_STATUS_IN_REGISTERS = (
    Edit(_STATUS, r"^#pragma once$", '#pragma once\n#include "lean_status.h"'),
    Edit(_STATUS, r"^class \[\[nodiscard\]\] Status\b", "class [[nodiscard, clang::trivial_abi]] Status"),
    Edit(_STATUS, r"std::unique_ptr<State>", "lean::Owner<State>"),
)

# A bundle takes and gives plain tensors on the CPU. These entries of the C API, which serve other things, answer
# with an error, so the code behind them is not linked. docs/runtime.md lists them for users.
_LEFT_OUT = (
    r"\w*LoraAdapter\w*|\w*OpaqueValue|CreateValue|GetValue|GetValueCount|\w*StringTensor\w*|\w*Sparse\w*|Use\w+Indices"
    r"|\w*Binding|Bind\w+|\w+Bound\w+|RunAsync|\w*PrepackedWeightsContainer|\w*Profiling(?<!DisableProfiling)"
    r"|SessionOptionsAppendExecutionProvider\w*|\w+ProviderOptions\w*|SetEpDynamicOptions|\w*CustomOp\w*"
    r"|Kernel\w+|ShapeInferContext\w+|\w+egisterAllocator\w*|RegisterAllocator|CreateArenaCfg\w*"
)
_C_API = "onnxruntime/core/session/onnxruntime_c_api.cc"
_FEATURES = (
    Edit(
        _C_API,
        r"^(?=static constexpr OrtApi ort_api)",
        "template <typename... Args>\nstatic OrtStatus* LeftOut(Args...) noexcept {\n"
        '  return OrtApis::CreateStatus(ORT_NOT_IMPLEMENTED, "This reduced build leaves that function out.");\n}\n',
    ),
    Edit(_C_API, rf"&OrtApis::(?!Release|Clear)(?:{_LEFT_OUT}),", "&LeftOut,"),
    Edit(
        "onnxruntime/core/common/profiler.h", r"return enabled_;", "return false;", r"bool IsEnabled\(\)[^}]*"
    ),
)

_EXPORT = Edit(
    "include/onnxruntime/core/session/onnxruntime_c_api.h",
    r"^#define ORT_EXPORT$",
    '#define ORT_EXPORT __attribute__((visibility("default")))',
)

EDITS = (_EXPORT, *_OLD_CORES, *_SELECTION, *_MESSAGES, *_STATUS_IN_REGISTERS, *_FEATURES)
