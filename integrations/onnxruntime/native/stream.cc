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

OrtStatus* Queue::wait() noexcept {
  return guarded([&] {
    try {
      synchronize(device_->context, {.stream = handle()});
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

OrtSyncStreamImpl* make_stream(std::shared_ptr<Queue> queue) {
  return new Stream(std::move(queue));
}

}  // namespace mortar::ort
