// A CUDA stream, and the runtime's views of it.
#pragma once

#include <atomic>
#include <mutex>

#include "device.h"

namespace mortar::ort {

class Queue {
 public:
  Queue(std::shared_ptr<const Device> device, std::shared_ptr<void> handle);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  void* handle() const { return handle_.get(); }

  // The runtime only logs what its own waits report. So `wait` keeps a kernel's fault, and `finish`
  // throws it at the end of the run.
  OrtStatus* wait() noexcept;
  void finish();

  // A queue is busy from a node's launch to the next wait. An idle one's stream is left alone,
  // since its owner may be capturing it.
  void note_launch() { ++launches_; }
  static void wait_for_busy(const Device& device);

 private:
  std::shared_ptr<const Device> device_;
  std::shared_ptr<void> handle_;
  std::atomic<uint64_t> launches_ = 0;
  std::atomic<uint64_t> awaited_ = 0;
  std::mutex mutex_;
  std::exception_ptr fault_;
};

OrtSyncStreamImpl* make_stream(std::shared_ptr<Queue> queue);

}  // namespace mortar::ort
