// The device that one registration of the library stands for.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "runtime.h"

namespace mortar::ort {

constexpr uint32_t kNvidia = 0x10DE;

class Queue;

struct Device {
  // The session brings the threads, so the context starts none.
  explicit Device(const std::string& name)
      : context({.device = name.c_str(), .threads = 1}), is_gpu(name != "cpu") {
    if (!is_gpu) return;
    const size_t colon = name.find(':');
    ordinal = colon != std::string::npos ? std::stoi(name.substr(colon + 1)) : 0;
    memory = Ort::MemoryInfo("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, ordinal,
                             OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
  }

  Context context;
  bool is_gpu;
  int ordinal = 0;
  Ort::MemoryInfo memory{nullptr};  // a GPU's

  mutable std::mutex mutex;
  mutable std::set<Queue*> queues;  // each enters itself
};

}  // namespace mortar::ort
