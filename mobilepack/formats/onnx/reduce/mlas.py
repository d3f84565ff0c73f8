"""The files of MLAS, ONNX Runtime's matrix library, with the instruction set that each may use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mobilepack.formats.onnx.reduce.units import FAST
from mobilepack.runtimes.ninja import Unit

_LIB = "src/onnxruntime/core/mlas/lib"
_AVX2 = "-mavx2 -mfma -mf16c -mavxvnni"
_AVX512 = "-mfma -mavx512f -mavx512vnni -mavx512bw -mavx512dq -mavx512vl"
# Not armv8.2-a: that would let atomics of newer cores into inline functions that every core runs.
_FP16 = "-march=armv8-a+fp16"
_FEW_BITS = r"QNBit|Blockwise|MlasQ4|BlkQ|FpQ4"
_ROTARY = r"MlasRotary"
_HALF = r"MLFloat16|MLAS_HALF"
_HALF_GEMM = r"MLAS_HGEMM|MlasHGemm"
_HALF_SOFTMAX = r"MlasCompute\w+<onnxruntime::MLFloat16>"


@dataclass(frozen=True)
class _Group:
    traits: str
    patterns: str
    flags: str = ""
    # Compiled only when a kernel calls an MLAS function whose name matches. These take most of MLAS's build time.
    wanted_by: str = ""


_GROUPS = (
    _Group(
        "",
        "platform threading sgemm halfgemm qgemm qdwconv convolve convsym pooling transpose reorder snchwc",
    ),
    _Group("", "activate logistic tanh erf compute quantize qgemm_kernel_default qladd qlmul qpostprocessor"),
    _Group("", "qlgavgpool qdwconv_kernelsize flashattn cast"),
    _Group("", "qnbitgemm q4_dq q4gemm", wanted_by=_FEW_BITS),
    _Group("", "rotary_embedding", wanted_by=_ROTARY),
    _Group("arm64", "aarch64/Conv*.S aarch64/Depthwise*.S aarch64/Sgem*.S aarch64/Sym*.S"),
    _Group("arm64", "aarch64/Qgemm*Neon.S aarch64/Qgemm*dot.S"),
    _Group("arm64", "qgemm_kernel_neon qgemm_kernel_udot qgemm_kernel_sdot"),
    _Group("arm64", "hgemm_kernel_neon", wanted_by=_HALF_GEMM),
    _Group("arm64", "softmax_kernel_neon", wanted_by=_HALF_SOFTMAX),
    _Group("arm64", "qnbitgemm_kernel_neon sqnbitgemm_kernel_neon_fp32", wanted_by=_FEW_BITS),
    _Group("arm64", "sqnbitgemm_kernel_neon_int8", "-march=armv8-a+dotprod", _FEW_BITS),
    _Group("arm64", "rotary_embedding_kernel_neon", wanted_by=_ROTARY),
    _Group("arm64 linux", "qgemm_kernel_smmla qgemm_kernel_ummla"),
    _Group("arm64 linux", "aarch64/Qgemm*mmla.S", "-march=armv8.2-a+i8mm"),
    _Group("arm64 linux", "aarch64/SbgemmKernelNeon.S sbgemm_kernel_neon", "-march=armv8-a+bf16"),
    _Group("arm64 linux", "aarch64/HalfGemmKernelNeon.S halfgemm_kernel_neon cast_kernel_neon", _FP16),
    _Group("arm64 linux", "activate_fp16 dwconv pooling_fp16", _FP16, _HALF),
    _Group("arm64 linux", "halfgemm_kernel_neon_fp16", _FP16, _HALF_GEMM),
    _Group("arm64 linux", "softmax_kernel_neon_fp16", _FP16, _HALF_SOFTMAX),
    _Group("arm64 linux", "hqnbitgemm_kernel_neon_fp16", _FP16, _FEW_BITS),
    _Group("arm64 linux", "rotary_embedding_kernel_neon_fp16", _FP16, _ROTARY),
    _Group(
        "x86_64", "x86_64/*Sse2.S x86_64/*Avx.S x86_64/*Avx2.S x86_64/*Vnni.S x86_64/*Fma3.S x86_64/*512F.S"
    ),
    _Group("x86_64", "x86_64/*512Core.S x86_64/cvtfp16a.S x86_64/*Amx*.S"),
    _Group("x86_64", "dgemm qgemm_kernel_sse qgemm_kernel_avx2"),
    _Group("x86_64", "intrinsics/avx/*", "-mavx"),
    _Group("x86_64", "intrinsics/avx2/*", _AVX2),
    _Group("x86_64", "intrinsics/avx512/*", "-mavx512f"),
    _Group("x86_64", "qgemm_kernel_amx", "-mavx2 -mavx512f -mavx512bw -mavx512dq -mavx512vl"),
    # This file also holds the conversions between float and half.
    _Group("x86_64", "sqnbitgemm_kernel_avx2", _AVX2, f"{_FEW_BITS}|MlasConvert"),
    _Group(
        "x86_64", "sqnbitgemm_kernel_avx512 sqnbitgemm_kernel_avx512vnni q4gemm_avx512", _AVX512, _FEW_BITS
    ),
    _Group("x86_64", "rotary_embedding_kernel_avx2 rotary_embedding_kernel_avx2_fp32", _AVX2, _ROTARY),
)


def units(work: Path, traits: frozenset[str], called: frozenset[str] = frozenset()) -> Iterator[Unit]:
    """The files that every library needs, and those behind the functions in `called`."""
    calls = "\n".join(symbol for symbol in called if "Mlas" in symbol)
    for group in _GROUPS:
        if set(group.traits.split()) <= traits and re.search(group.wanted_by, calls):
            for pattern in group.patterns.split():
                for file in sorted(
                    (work / _LIB).glob(pattern if pattern.endswith(".S") else f"{pattern}.cpp")
                ):
                    # The shared headers are precompiled as C++, for the baseline instruction set.
                    prelude = file.suffix == ".cpp" and not group.flags
                    yield Unit((file.relative_to(work).as_posix(),), (*FAST, *group.flags.split()), prelude)
