// One run of a kernel: its tensors, and the session's threads or stream.
#pragma once

#include <mutex>

#include "memory.h"

namespace mortar::ort {

// Where the runtime puts each of a kernel's operands, or kAbsent.
struct Slots {
  static constexpr size_t kAbsent = -1;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

inline Sizes shape_of(const Tensor& tensor) { return {tensor.shape, size_t(tensor.rank)}; }

inline int64_t elements_of(const Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : shape_of(tensor)) count *= size;
  return count;
}

class Call {
 public:
  Call(OrtKernelContext* kernel, const Slots& slots, Pool& pool);

  const Context& context() const { return pool_.device().context; }
  bool on_gpu() const { return pool_.device().is_gpu; }
  const Launch& launch() const { return launch_; }

  // Both give the default tensor for an absent operand.
  Tensor input(size_t index) const;
  Tensor output(size_t index, Sizes shape) const;
  Pool::Block scratch(size_t bytes) const { return pool_.borrow(bytes); }

  // For several operations on the same rows. Calls body(launch) for shares of x that fit the cache.
  template <class Body>
  void in_parts(const Tensor& x, const Body& body) const;

 private:
  OrtKernelContext* kernel_;
  const Slots& slots_;
  Pool& pool_;
  Launch launch_;
};

template <class Body>
void Call::in_parts(const Tensor& x, const Body& body) const {
  constexpr int64_t kPartBytes = int64_t{64} << 10;
  const int64_t elements = elements_of(x);
  const int64_t parts = elements * size_of(DType{x.dtype}) / kPartBytes;
  if (on_gpu() || parts < 2) return body(launch_);

  const int64_t count = std::min(parts, elements / x.shape[x.rank - 1]);
  std::once_flag failed;
  std::exception_ptr failure;
  auto run_part = [&](int64_t part) noexcept {
    try {
      body({.part = part, .parts = count});
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  const auto task = [](void* data, int64_t part) {
    (*static_cast<decltype(run_part)*>(data))(part);
  };
  launch_.parallel_for(launch_.user, count, task, &run_part);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mortar::ort
