// See device.h.
#pragma once

#include "mortar/device.h"
#include "mortar/types.hpp"

namespace mortar {

inline void synchronize(const Context& context, const Launch& launch = {}) {
  const mortar_launch c = detail::to_c(launch);
  detail::call(mortar_synchronize, context.get(), &c);
}

// The context must outlive the memory.
inline std::shared_ptr<std::byte> allocate(const Context& context, size_t bytes) {
  void* data = nullptr;
  detail::call(mortar_allocate, context.get(), bytes, &data);
  return {static_cast<std::byte*>(data),
          [owner = context.get()](std::byte* memory) { mortar_free(owner, memory); }};
}

// Likewise.
inline std::shared_ptr<void> create_stream(const Context& context) {
  void* stream = nullptr;
  detail::call(mortar_stream_create, context.get(), &stream);
  return {stream, [owner = context.get()](void* made) { mortar_stream_destroy(owner, made); }};
}

enum class Direction : int32_t {
  to_device = MORTAR_COPY_TO_DEVICE,
  to_host = MORTAR_COPY_TO_HOST,
  on_device = MORTAR_COPY_ON_DEVICE,
};

struct CopyArgs {
  Direction direction = Direction::to_device;
  const void* from = nullptr;
  void* to = nullptr;
  size_t bytes = 0;
};

inline void copy(const Context& context, const CopyArgs& args, const Launch& launch = {}) {
  const mortar_copy_args c{sizeof(c), detail::code(args.direction), args.from, args.to, args.bytes};
  detail::run(mortar_copy, context, c, launch);
}

}  // namespace mortar
