// Precompiled once per target: the headers that nearly every file of ONNX Runtime reads.
#pragma once

// MOBILEPACK_IF_KEPT(kernel, code) gives the code only where MOBILEPACK_KEEP_<kernel> is defined as "~,".
// Every kernel definition goes through it, so a file costs only the operators and types that the manifest names.
#define MOBILEPACK_SECOND(first, second, ...) second
#define MOBILEPACK_PICK(...) MOBILEPACK_SECOND(__VA_ARGS__)
#define MOBILEPACK_FLAG(kernel) MOBILEPACK_KEEP_##kernel
#define MOBILEPACK_CODE(...) __VA_ARGS__
#define MOBILEPACK_NOTHING(...)
#define MOBILEPACK_IF_KEPT(kernel, ...) \
  MOBILEPACK_PICK(MOBILEPACK_FLAG(kernel) MOBILEPACK_CODE, MOBILEPACK_NOTHING, ~)(__VA_ARGS__)

#include "core/common/inlined_containers.h"
#include "core/common/safeint.h"
#include "core/flatbuffers/schema/ort.fbs.h"
#include "core/framework/data_types_internal.h"
#include "core/framework/op_kernel.h"
#include "core/framework/tensorprotoutils.h"
#include "core/platform/threadpool.h"
#include "core/util/math_cpuonly.h"
