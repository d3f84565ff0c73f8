// Lets a Status be returned in a register. With std::unique_ptr inside, every one of thousands of calls
// needs a stack slot for it.
#pragma once
#include <cstddef>
#include <memory>
#include <utility>

namespace onnxruntime::lean {

template <typename T>
class [[clang::trivial_abi]] Owner {
 public:
  Owner(T* owned = nullptr) noexcept : owned_(owned) {}
  Owner(std::unique_ptr<T> owned) noexcept : owned_(owned.release()) {}
  Owner(Owner&& other) noexcept : owned_(std::exchange(other.owned_, nullptr)) {}
  Owner& operator=(Owner&& other) noexcept {
    reset(std::exchange(other.owned_, nullptr));
    return *this;
  }
  [[gnu::always_inline]] ~Owner() { reset(); }

  [[gnu::always_inline]] void reset(T* next = nullptr) noexcept {
    if (T* last = std::exchange(owned_, next)) Delete(last);
  }
  T* operator->() const noexcept { return owned_; }
  operator T*() const noexcept { return owned_; }

 private:
  [[gnu::noinline]] static void Delete(T* owned) noexcept { delete owned; }
  T* owned_;
};

}  // namespace onnxruntime::lean
