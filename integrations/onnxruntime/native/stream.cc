#include "stream.h"

#include <utility>

#include "mortar/device.hpp"

namespace mortar::ort {
namespace {

// A session has one stream, so only the host ever waits for another's work, and needs no event.
struct Notification : OrtSyncNotificationImpl {
  explicit Notification(std::shared_ptr<Queue> given)
      : OrtSyncNotificationImpl{}, queue(std::move(given)) {
    using Self = OrtSyncNotificationImpl;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self* self) noexcept { delete static_cast<Notification*>(self); };
    Activate = [](Self*) noexcept -> OrtStatus* { return nullptr; };
    WaitOnHost = [](Self* self) noexcept {
      return static_cast<Notification*>(self)->queue->wait();
    };
    WaitOnDevice = [](Self* self, OrtSyncStream*) noexcept { return self->WaitOnHost(self); };
  }

  std::shared_ptr<Queue> queue;
};

struct Stream : OrtSyncStreamImpl {
  explicit Stream(std::shared_ptr<Queue> given) : OrtSyncStreamImpl{}, queue(std::move(given)) {
    using Self = OrtSyncStreamImpl;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self* self) noexcept { delete static_cast<Stream*>(self); };
    GetHandle = [](Self* self) noexcept { return static_cast<Stream*>(self)->queue->handle(); };
    Flush = [](Self* self) noexcept { return static_cast<Stream*>(self)->queue->wait(); };
    OnSessionRunEnd = [](Self*) noexcept -> OrtStatus* { return nullptr; };
    CreateNotification = [](Self* self, OrtSyncNotificationImpl** made) noexcept {
      return guarded([&] {
        *made = std::make_unique<Notification>(static_cast<Stream*>(self)->queue).release();
      });
    };
  }

  std::shared_ptr<Queue> queue;
};

}  // namespace

Queue::Queue(std::shared_ptr<const Device> device, std::shared_ptr<void> handle)
    : device_(std::move(device)), handle_(std::move(handle)) {
  const std::lock_guard lock(device_->mutex);
  device_->queues.insert(this);
}

Queue::~Queue() {
  const std::lock_guard lock(device_->mutex);
  device_->queues.erase(this);
}

OrtStatus* Queue::wait() noexcept {
  return guarded([&] {
    try {
      const uint64_t launches = launches_;
      synchronize(device_->context, {.stream = handle()});
      awaited_ = launches;
    } catch (const Error&) {
      const std::lock_guard lock(mutex_);
      fault_ = std::current_exception();
      throw;
    }
  });
}

void Queue::finish() {
  const Ort::Status kept_as_the_fault(wait());
  const std::lock_guard lock(mutex_);
  if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
}

void Queue::wait_for_busy(const Device& device) {
  const std::lock_guard lock(device.mutex);
  for (Queue* queue : device.queues) {
    if (queue->awaited_ == queue->launches_) continue;
    const Ort::Status kept_as_the_fault(queue->wait());
  }
}

OrtSyncStreamImpl* make_stream(std::shared_ptr<Queue> queue) {
  return new Stream(std::move(queue));
}

}  // namespace mortar::ort
