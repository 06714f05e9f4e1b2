#include "stream.h"

#include "mortar/device.hpp"

namespace mortar::ort {
namespace {

struct Queue {
  std::shared_ptr<const Device> device;
  std::shared_ptr<void> handle;

  OrtStatus* wait() const noexcept {
    return guarded([&] { synchronize(device->context, {.stream = handle.get()}); });
  }
};

// A session has one stream, so only the host ever waits for another's work, and needs no event.
struct Notification : OrtSyncNotificationImpl, Queue {
  explicit Notification(const Queue& queue) : OrtSyncNotificationImpl{}, Queue(queue) {
    using Self = OrtSyncNotificationImpl;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self* self) noexcept { delete static_cast<Notification*>(self); };
    Activate = [](Self*) noexcept -> OrtStatus* { return nullptr; };
    WaitOnHost = [](Self* self) noexcept { return static_cast<Notification*>(self)->wait(); };
    WaitOnDevice = [](Self* self, OrtSyncStream*) noexcept { return self->WaitOnHost(self); };
  }
};

struct Stream : OrtSyncStreamImpl, Queue {
  explicit Stream(const Queue& queue) : OrtSyncStreamImpl{}, Queue(queue) {
    using Self = OrtSyncStreamImpl;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self* self) noexcept { delete static_cast<Stream*>(self); };
    GetHandle = [](Self* self) noexcept { return static_cast<Stream*>(self)->handle.get(); };
    Flush = [](Self* self) noexcept { return static_cast<Stream*>(self)->wait(); };
    OnSessionRunEnd = [](Self*) noexcept -> OrtStatus* { return nullptr; };
    CreateNotification = [](Self* self, OrtSyncNotificationImpl** made) noexcept {
      return guarded([&] { *made = new Notification(*static_cast<Stream*>(self)); });
    };
  }
};

}  // namespace

OrtSyncStreamImpl* view_stream(std::shared_ptr<const Device> device, std::shared_ptr<void> handle) {
  return new Stream({std::move(device), std::move(handle)});
}

}  // namespace mortar::ort
