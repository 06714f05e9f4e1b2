// A CUDA stream, and the runtime's views of it.
#pragma once

#include <mutex>

#include "device.h"

namespace mortar::ort {

class Queue {
 public:
  Queue(std::shared_ptr<const Device> device, std::shared_ptr<void> handle)
      : device_(std::move(device)), handle_(std::move(handle)) {}

  void* handle() const { return handle_.get(); }

  // The runtime only logs what its own waits report. So `wait` keeps a kernel's fault, and `finish`
  // throws it at the end of the run.
  OrtStatus* wait() noexcept;
  void finish();

 private:
  std::shared_ptr<const Device> device_;
  std::shared_ptr<void> handle_;
  std::mutex mutex_;
  std::exception_ptr fault_;
};

OrtSyncStreamImpl* make_stream(std::shared_ptr<Queue> queue);

}  // namespace mortar::ort
