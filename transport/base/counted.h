#pragma once

#include <errand/transport/base/branch_hints.h>

#include <cstdint>
#include <utility>

namespace errand::detail {

/// Shared ownership within one thread. T has `retain()` and `release()`.
template <class T>
class Rc {
 public:
  Rc() = default;
  explicit Rc(T* object) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Rc(const Rc& other) : Rc(other.object_) {}
  Rc(Rc&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  template <class Derived>
  Rc(Rc<Derived>&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Rc& operator=(Rc other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  [[gnu::always_inline]] ~Rc() {
    if (object_ != nullptr) object_->release();
  }

  [[gnu::always_inline]] void reset() {
    if (T* object = std::exchange(object_, nullptr)) object->release();
  }
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  template <class>
  friend class Rc;

  T* object_ = nullptr;
};

class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  void retain() { ++owners_; }
  [[gnu::always_inline]] void release() {
    if (isUnlikely(--owners_ == 0)) onLastRelease();
  }

 protected:
  virtual ~Counted() = default;
  /// Runs when the last owner lets go. Pooled objects override it.
  virtual void dispose() { delete this; }

 private:
  // Keeps a flattened function from taking in the destructor of everything that it holds.
  [[gnu::hot, gnu::noinline]] void onLastRelease() { dispose(); }

  uint32_t owners_ = 0;
};

}  // namespace errand::detail
