// What a GPU back end has beside its kernels. Its tensors' memory is out of the host's reach.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/grid.h"

namespace mortar::core {

// The message is "<what>: <why>". Both outlive the call.
struct [[nodiscard]] Outcome {
  Status status = Status::ok;
  const char* what = nullptr;
  const char* why = nullptr;

  explicit operator bool() const { return status == Status::ok; }
};

// Where one call's kernels go. Once a launch has failed, the later ones are dropped.
struct Stream {
  void* handle = nullptr;
  bool is_query = false;         // nothing is launched
  bool prepares = false;         // a query that makes what the launches will need
  const char* kernel = nullptr;  // the first
  Outcome outcome;
};

// What the host checks before a call, and a GPU can only check inside a kernel.
enum class Fault : int32_t {
  position_id,
  slot,
  scale,
  zero_point,
  stats,
  target,
  outer_scale,
  weight_sums
};
constexpr int kFaults = 8;

class Gpu {
 public:
  virtual Outcome allocate(size_t bytes, std::byte*& data) const = 0;
  virtual void release(std::byte* data) const = 0;
  virtual Outcome copy(int32_t direction, const void* from, void* to, size_t bytes,
                       void* stream) const = 0;
  virtual Outcome wait(void* stream) const = 0;
  virtual Outcome create_stream(void*& /*stream*/) const { return {}; }
  virtual void destroy_stream(void* /*stream*/) const {}

  // Whether a kernel has met this fault since it was last asked about.
  virtual bool take(Fault fault) const = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace mortar::core
