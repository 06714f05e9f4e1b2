// The nouns of the C++ API: errors, tensors, contexts and launches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "mortar/enums.hpp"
#include "mortar/mortar.h"

namespace mortar {

class Error : public std::runtime_error {
 public:
  Error(Status status, const char* message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

inline const char* name_of(Status status) {
  return mortar_status_name(static_cast<mortar_status>(status));
}

namespace detail {

// Calls a C function, whose last parameter is the error, and throws if it fails.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  mortar_error error;
  const Status status{function(arguments..., &error)};
  if (status != Status::ok) throw Error(status, error.message);
}

inline std::vector<std::string> names(const char* (*name_at)(int32_t)) {
  std::vector<std::string> all;
  for (int32_t i = 0; name_at(i) != nullptr; ++i) all.emplace_back(name_at(i));
  return all;
}

}  // namespace detail

// A shape or strides, as a braced list or any contiguous range.
struct Sizes : std::span<const int64_t> {
  using span::span;
  Sizes(std::initializer_list<int64_t> sizes) : span(sizes.begin(), sizes.size()) {}
};

// A view of the caller's memory. The default one stands for an absent argument.
struct Tensor : mortar_tensor {
  Tensor() : mortar_tensor{} {}

  // Row-major.
  Tensor(const void* data, DType dtype, Sizes shape)
      : mortar_tensor(mortar_contiguous(data, static_cast<mortar_dtype>(dtype),
                                        static_cast<int32_t>(shape.size()), shape.data())) {}

  // Strides count elements.
  Tensor(const void* data, DType dtype, Sizes shape, Sizes steps) : Tensor(data, dtype, shape) {
    if (steps.size() != shape.size()) {
      throw Error(Status::invalid_shape, "Tensor: strides must have an entry for each axis");
    }
    std::copy_n(steps.begin(), std::min<size_t>(steps.size(), MORTAR_MAX_RANK), strides);
  }

  const mortar_tensor* get() const { return dtype != 0 ? this : nullptr; }
};

// See mortar_launch.
struct Launch {
  mortar_plan* plan = nullptr;
  std::span<std::byte> workspace;
  mortar_parallel_for parallel_for = nullptr;
  void* user = nullptr;
  int64_t part = 0;
  int64_t parts = 0;
  void* stream = nullptr;
  bool prepare = false;
};

// The devices and the instruction sets that work here, best first.
inline std::vector<std::string> devices() { return detail::names(mortar_device_name); }
inline std::vector<std::string> isas() { return detail::names(mortar_isa_name); }

// See mortar_context_options.
struct ContextOptions {
  const char* device = nullptr;
  const char* isa = nullptr;
  int64_t threads = 0;
  bool host_tensors = false;
};

// A device and its threads. Any number of threads may use one at once.
class Context {
 public:
  explicit Context(const ContextOptions& options = {}) : Context(create(options), Owned{}) {}

  // Takes over one that the C ABI made.
  static Context adopt(mortar_context* made) { return {made, Owned{}}; }

  const char* device() const { return described_.device; }
  const char* isa() const { return described_.isa; }
  int64_t threads() const { return described_.threads; }
  const mortar_context* get() const { return handle_.get(); }

 private:
  struct Owned {};

  Context(mortar_context* made, Owned) {
    handle_.reset(made);
    detail::call(mortar_context_describe, made, &described_);
  }

  static mortar_context* create(const ContextOptions& options) {
    const mortar_context_options wanted{sizeof(wanted), options.device, options.isa,
                                        options.threads, options.host_tensors ? 1 : 0};
    mortar_context* made = nullptr;
    detail::call(mortar_context_create, &wanted, &made);
    return made;
  }

  std::unique_ptr<mortar_context, void (*)(mortar_context*)> handle_{nullptr,
                                                                     mortar_context_destroy};
  mortar_context_options described_{sizeof(described_), nullptr, nullptr, 0, 0};
};

namespace detail {

inline mortar_launch to_c(const Launch& how) {
  return {sizeof(mortar_launch),
          how.plan,
          how.workspace.data(),
          how.workspace.size(),
          how.parallel_for,
          how.user,
          how.part,
          how.parts,
          how.stream,
          how.prepare ? 1 : 0};
}

template <class Function, class Args>
void run(Function operation, const Context& context, const Args& args, const Launch& how) {
  const mortar_launch launch = to_c(how);
  call(operation, context.get(), &args, &launch);
}

// A zeroed C struct that knows its size.
template <class Struct>
Struct sized() {
  Struct made{};
  made.size = sizeof(Struct);
  return made;
}

template <class T>
const T* pointer(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

template <class Enum>
constexpr int32_t code(Enum value) {
  return static_cast<int32_t>(value);
}

}  // namespace detail
}  // namespace mortar
