// A device's memory: a pool for each session, and copies to and from the host.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "device.h"
#include "mortar/device.hpp"

namespace mortar::ort {

// Keeps what is given back, so that a run of a size that has been seen allocates nothing. A GPU may
// still be using such a block, so all users of one pool must share a stream.
class Pool {
 public:
  struct Return {
    Pool* pool;
    void operator()(void* data) const { pool->give_back(data); }
  };
  using Block = std::unique_ptr<void, Return>;

  Pool(std::shared_ptr<const Device> device, bool keeps)
      : device_(std::move(device)), keeps_(keeps) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  const Device& device() const { return *device_; }
  Block borrow(size_t bytes);
  void give_back(void* data) noexcept;

 private:
  using Memory = std::multimap<size_t, std::shared_ptr<std::byte>>;

  std::shared_ptr<const Device> device_;
  bool keeps_;
  std::mutex mutex_;
  Memory idle_;
  std::unordered_map<void*, Memory::node_type> lent_;
};

OrtAllocator* make_allocator(std::shared_ptr<Pool> pool);
void release_allocator(OrtAllocator* allocator);

// Between the host and the device, or within the device. Returns which it was.
Direction transfer(const Device& device, const OrtValue* from, OrtValue* to, void* stream);

OrtDataTransferImpl* make_transfer(std::shared_ptr<const Device> device);

}  // namespace mortar::ort
