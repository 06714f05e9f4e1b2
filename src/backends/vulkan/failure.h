// Inside this back end a failure is thrown. It leaves as an outcome.
#pragma once

#include <private_volk.h>

#include <new>

#include "core/gpu.h"

namespace mortar::vulkan {

[[noreturn]] inline void fail(Status status, const char* what, const char* why) {
  throw core::Outcome{status, what, why};
}

inline void must(VkResult result, const char* what) {
  switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return;
    case VK_ERROR_OUT_OF_HOST_MEMORY: fail(Status::out_of_memory, what, "out of host memory");
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: fail(Status::out_of_memory, what, "out of device memory");
    case VK_ERROR_DEVICE_LOST: fail(Status::device_error, what, "the device was lost");
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail(Status::unsupported, what, "there is no driver for Vulkan 1.1");
    default: fail(Status::device_error, what, "the Vulkan driver refused");
  }
}

// In a child of a process that had loaded a driver. It has none of the driver's threads.
inline bool is_forked = false;

template <class Work>
core::Outcome outcome_of(const Work& work) {
  if (is_forked) {
    return {Status::unsupported, "Vulkan can't be used after fork",
            "the parent had opened it, so spawn the process instead"};
  }
  try {
    work();
    return {};
  } catch (const core::Outcome& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {Status::out_of_memory, "the Vulkan back end", "out of host memory"};
  }
}

}  // namespace mortar::vulkan
