// Appended to ONNX Runtime's core/common/common.h. The checks stay, and so do their messages, but each costs a
// call instead of an inlined exception object with three strings and a stack trace.
#pragma once

namespace onnxruntime::lean {

template <typename... Args>
[[noreturn, gnu::noinline, gnu::cold]] void Abort(const char* file, int line, Args... args) {
  PrintFinalMessage(MakeString(file, ":", line, " ", args...).c_str());
  abort();
}

template <typename... Args>
[[gnu::noinline, gnu::cold]] common::Status Error(common::StatusCategory category, int code, Args... args) {
  return common::Status(category, code, MakeString(args...));
}

template <typename... Args>
[[gnu::noinline, gnu::cold]] common::Status Failure(const char* file, int line, Args... args) {
  return common::Status(common::ONNXRUNTIME, common::FAIL, MakeString(file, ":", line, " ", args...));
}

// Scalars and literals travel in registers, and literals of every length share one instantiation.
template <typename T>
using Passed = std::conditional_t<std::is_scalar_v<std::decay_t<const T>>, std::decay_t<const T>, const T&>;

template <typename... Args>
[[noreturn, gnu::always_inline]] inline void AbortWith(const char* file, int line, const Args&... args) {
  Abort<Passed<Args>...>(file, line, args...);
}

template <typename... Args>
[[gnu::always_inline]] inline common::Status ErrorWith(common::StatusCategory category, int code,
                                                       const Args&... args) {
  return Error<Passed<Args>...>(category, code, args...);
}

template <typename... Args>
[[gnu::always_inline]] inline common::Status FailureWith(const char* file, int line, const Args&... args) {
  return Failure<Passed<Args>...>(file, line, args...);
}

}  // namespace onnxruntime::lean

#undef ORT_THROW
#undef ORT_NOT_IMPLEMENTED
#undef ORT_ENFORCE
#undef ORT_MAKE_STATUS
#undef ORT_RETURN_IF
#undef ORT_RETURN_IF_ERROR_SESSIONID
#undef ORT_THROW_IF_ERROR
#undef ORT_WHERE
#undef ORT_WHERE_WITH_STACK

#define ORT_WHERE ::onnxruntime::CodeLocation(__FILE_NAME__, __LINE__, "")
#define ORT_WHERE_WITH_STACK ORT_WHERE
#define ORT_THROW(...) ::onnxruntime::lean::AbortWith(__FILE_NAME__, __LINE__, ##__VA_ARGS__)
#define ORT_NOT_IMPLEMENTED(...) ORT_THROW("not implemented: ", ##__VA_ARGS__)
#define ORT_MAKE_STATUS(category, code, ...) \
  ::onnxruntime::lean::ErrorWith(::onnxruntime::common::category, ::onnxruntime::common::code, ##__VA_ARGS__)

#define ORT_ENFORCE(condition, ...)                                                           \
  do {                                                                                        \
    if (!(condition)) ::onnxruntime::lean::AbortWith(__FILE_NAME__, __LINE__, ##__VA_ARGS__); \
  } while (false)

// For the framework's checks on itself. A kernel's checks, which describe the user's shapes, keep their text.
#define MOBILEPACK_TERSE_ENFORCE(condition, ...)                               \
  do {                                                                         \
    if (!(condition)) ::onnxruntime::lean::AbortWith(__FILE_NAME__, __LINE__); \
  } while (false)

#define ORT_RETURN_IF(condition, ...)                                                               \
  do {                                                                                              \
    if (condition) return ::onnxruntime::lean::FailureWith(__FILE_NAME__, __LINE__, ##__VA_ARGS__); \
  } while (false)

// The originals also report to telemetry, which does nothing outside Windows.
#define ORT_RETURN_IF_ERROR_SESSIONID(expr, session_id) \
  do {                                                  \
    auto _status = (expr);                              \
    if (!_status.IsOK()) return _status;                \
  } while (false)

#define ORT_THROW_IF_ERROR(expr)             \
  do {                                       \
    auto _status = (expr);                   \
    if (!_status.IsOK()) ORT_THROW(_status); \
  } while (false)
