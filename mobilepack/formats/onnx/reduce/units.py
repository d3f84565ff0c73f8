"""Which files make up the part of ONNX Runtime 1.21 that no manifest changes, and how each is compiled."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from mobilepack.runtimes.ninja import Unit
from mobilepack.runtimes.targets import Slice

SMALL = ("-Oz",)
# Code that touches every element keeps inlining and vectorization.
FAST = ("-Os",)

DEFINES = (
    *("ORT_MINIMAL_BUILD", "REDUCED_OPS_BUILD", "ORT_NO_RTTI", "ORT_NO_EXCEPTIONS", "MLAS_NO_EXCEPTION"),
    *("ONNX_NO_EXCEPTIONS", "DISABLE_ML_OPS", "DISABLE_SPARSE_TENSORS", "DISABLE_OPTIONAL_TYPE"),
    *(
        "DISABLE_FLOAT8_TYPES",
        "DISABLE_EXTERNAL_INITIALIZERS",
        "PLATFORM_POSIX",
        "ONNX_ML",
        "ONNX_NAMESPACE=onnx",
    ),
    *("ONNX_USE_LITE_PROTO", "GOOGLE_PROTOBUF_NO_RTTI", "EIGEN_MPL2_ONLY", "EIGEN_USE_THREADS", "NDEBUG"),
    *("CPUINFO_SUPPORTED", "CPUINFO_LOG_LEVEL=0", "_GNU_SOURCE", "EIGEN_ARRAYBASE_PLUGIN=<eigen_nan.h>"),
)
INCLUDES = (
    *("gen", "src/onnxruntime", "src/include/onnxruntime", "src/include/onnxruntime/core/session"),
    *("src/onnxruntime/core/mlas/inc", "src/onnxruntime/core/mlas/lib", "deps/onnx", "deps/protobuf/src"),
    *("deps/abseil", "deps/eigen", "deps/flatbuffers/include", "deps/gsl/include", "deps/safeint"),
    *("deps/date/include", "deps/mp11/include", "deps/cpuinfo/include", "deps/cpuinfo/src"),
)

_CORE = (
    "core/common/**/*.cc core/platform/*.cc core/platform/logging/*.cc core/platform/posix/*.cc",
    "core/framework/[a-f]*.cc",
    "core/framework/[g-r]*.cc",
    "core/framework/s*.cc",
    "core/framework/[t-z]*.cc",
    "core/graph/*.cc core/flatbuffers/*.cc core/optimizer/graph_transformer.cc",
    "core/session/*.cc lora/*.cc core/providers/get_execution_providers.cc core/util/thread_utils.cc "
    "core/providers/cpu/cpu_provider_factory.cc",
)
# What the vendor's minimal build leaves out too.
_FULL_BUILD_ONLY = {
    *("customregistry", "provider_bridge_ort", "schema_registry", "function", "function_utils"),
    *("graph_proto_serializer", "graph_utils"),
}
_PROTOBUF = (
    "arena arenastring extension_set generated_enum_util generated_message_util implicit_weak_message "
    "message_lite parse_context repeated_field repeated_ptr_field wire_format_lite io/coded_stream io/strtod "
    "io/zero_copy_stream io/zero_copy_stream_impl io/zero_copy_stream_impl_lite stubs/common stubs/stringpiece "
    "stubs/stringprintf stubs/structurally_valid stubs/strutil"
)
_ABSEIL = (
    "container/internal/raw_hash_set hash/internal/hash hash/internal/city hash/internal/low_level_hash "
    "base/internal/throw_delegate base/internal/raw_logging"
)
_CPUINFO = {
    "all": "api cache init log",
    "linux": "linux/smallfile linux/multiline linux/cpulist linux/processors",
    "apple": "mach/topology",
    "arm64": "arm/uarch arm/cache",
    "arm64 linux": "arm/linux/init arm/linux/cpuinfo arm/linux/clusters arm/linux/chipset arm/linux/midr "
    "arm/linux/hwcap arm/linux/aarch64-isa",
    "arm64 android": "arm/android/properties",
    "arm64 apple": "arm/mach/init",
    "x86_64": "x86/init x86/info x86/vendor x86/uarch x86/name x86/topology x86/isa x86/cache/init "
    "x86/cache/descriptor x86/cache/deterministic",
    "x86_64 linux": "x86/linux/init x86/linux/cpuinfo",
    "x86_64 apple": "x86/mach/init",
}
_TERSE = "#undef ORT_ENFORCE\n#define ORT_ENFORCE MOBILEPACK_TERSE_ENFORCE\n"
_LOG_SINKS = {"android": "android/logging/android_log_sink.cc", "apple": "apple/logging/apple_log_sink.mm"}


def traits(part: Slice) -> frozenset[str]:
    """The words that select a slice's files: its processor, its system, and that system's family."""
    return frozenset({part.arch, part.system, "linux" if part.system in ("linux", "android") else "apple"})


def framework(work: Path, traits: frozenset[str]) -> Iterator[Unit]:
    """Sessions, graphs, the C API and their third-party code."""
    root = work / "src/onnxruntime"
    for patterns in _CORE:
        files = [file for pattern in patterns.split() for file in sorted(root.glob(pattern))]
        names = [file.relative_to(work).as_posix() for file in files if file.stem not in _FULL_BUILD_ONLY]
        yield Unit(tuple(names), SMALL, prelude=True, preamble=_TERSE)
    for system, sink in _LOG_SINKS.items():
        if system in traits:
            yield Unit((f"src/onnxruntime/core/platform/{sink}",), SMALL)
    yield Unit(("src/onnxruntime/core/util/math_cpu.cc",), FAST, prelude=True)
    yield Unit(("gen/onnx/onnx-ml.pb.cc",), SMALL)
    yield Unit(("deps/onnx/onnx/defs/data_type_utils.cc",), SMALL, prelude=True)
    yield Unit(tuple(f"deps/protobuf/src/google/protobuf/{name}.cc" for name in _PROTOBUF.split()), SMALL)
    yield Unit(tuple(f"deps/abseil/absl/{name}.cc" for name in _ABSEIL.split()), FAST)
    for needs, files_text in _CPUINFO.items():
        if set(needs.split()) <= traits | {"all"}:
            yield from (Unit((f"deps/cpuinfo/src/{name}.c",), SMALL) for name in files_text.split())
