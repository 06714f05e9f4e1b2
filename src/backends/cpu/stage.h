#pragma once

#include <memory>
#include <utility>

namespace mortar::cpu {

// An optional stage of a pipeline. An empty std::optional would do, but GCC zeroes all its bytes,
// and a stage's scratch takes as long to zero as a row takes to normalise.
template <class T>
class Stage {
 public:
  Stage() {}
  ~Stage() {
    if (wanted_) std::destroy_at(&value);
  }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  template <class... Arguments>
  void emplace(Arguments&&... arguments) {
    std::construct_at(&value, std::forward<Arguments>(arguments)...);
    wanted_ = true;
  }

  explicit operator bool() const { return wanted_; }
  T* get() { return wanted_ ? &value : nullptr; }
  T* operator->() { return &value; }

 private:
  bool wanted_ = false;
  union {
    T value;
  };
};

}  // namespace mortar::cpu
