#pragma once

#include <memory>
#include <utility>

namespace mortar::cpu {

// An optional stage of a pipeline. An empty std::optional would do, but GCC zeroes all its bytes,
// and a stage's scratch takes as long to zero as a row takes to normalise.
template <class T>
class Optional {
 public:
  Optional() {}
  ~Optional() {
    if (wanted_) std::destroy_at(&value);
  }
  Optional(const Optional&) = delete;
  Optional& operator=(const Optional&) = delete;

  template <class... Arguments>
  T& emplace(Arguments&&... arguments) {
    std::construct_at(&value, std::forward<Arguments>(arguments)...);
    wanted_ = true;
    return value;
  }

  explicit operator bool() const { return wanted_; }
  T& operator*() { return value; }
  T* operator->() { return &value; }

 private:
  bool wanted_ = false;
  union {
    T value;
  };
};

}  // namespace mortar::cpu
