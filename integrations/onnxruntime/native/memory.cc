#include "memory.h"

#include <bit>
#include <optional>
#include <utility>

#include "stream.h"

namespace mortar::ort {
namespace {

// Four sizes per power of two, so that a growing sequence leaves few blocks behind.
size_t block_size(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 256);
  return std::max(bytes, (bytes + step - 1) / step * step);
}

struct Allocator : OrtAllocator {
  explicit Allocator(std::shared_ptr<Pool> given) : OrtAllocator{}, pool(std::move(given)) {
    version = ORT_API_VERSION;
    Alloc = Reserve = [](OrtAllocator* self, size_t bytes) noexcept -> void* {
      try {
        return static_cast<Allocator*>(self)->pool->borrow(bytes).release();
      } catch (const std::exception&) {
        return nullptr;
      }
    };
    Free = [](OrtAllocator* self, void* data) {
      static_cast<Allocator*>(self)->pool->give_back(data);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Allocator*>(self)->pool->device().memory;
    };
  }

  std::shared_ptr<Pool> pool;
};

std::optional<Direction> direction(const Device& device, const OrtMemoryDevice* from,
                                   const OrtMemoryDevice* to) {
  const OrtEpApi& api = provider_api();
  const auto is_here = [&](const OrtMemoryDevice* place) {
    return api.MemoryDevice_GetDeviceType(place) == OrtMemoryInfoDeviceType_GPU &&
           api.MemoryDevice_GetMemoryType(place) == OrtDeviceMemoryType_DEFAULT &&
           api.MemoryDevice_GetVendorId(place) == kNvidia &&
           std::cmp_equal(api.MemoryDevice_GetDeviceId(place), device.ordinal);
  };
  const auto is_host = [&](const OrtMemoryDevice* place) {
    return api.MemoryDevice_GetDeviceType(place) == OrtMemoryInfoDeviceType_CPU;
  };
  if (is_here(from) && is_here(to)) return Direction::on_device;
  if (is_here(from) && is_host(to)) return Direction::to_host;
  if (is_host(from) && is_here(to)) return Direction::to_device;
  return {};
}

struct Transfer : OrtDataTransferImpl {
  explicit Transfer(std::shared_ptr<const Device> given)
      : OrtDataTransferImpl{}, device(std::move(given)) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtDataTransferImpl* self) noexcept { delete static_cast<Transfer*>(self); };
    CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
                 const OrtMemoryDevice* to) noexcept {
      return direction(*static_cast<const Transfer*>(self)->device, from, to).has_value();
    };
    CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to,
                     OrtSyncStream** streams, size_t count) noexcept {
      return guarded([&] {
        for (size_t i = 0; i < count; ++i) {
          static_cast<Transfer*>(self)->copy_one(from[i], to[i], streams ? streams[i] : nullptr);
        }
      });
    };
  }

  // A copy with no stream comes after every run so far, and is done when it returns. The null
  // stream alone would not wait for a run on a user's non-blocking stream.
  void copy_one(const OrtValue* from, OrtValue* to, OrtSyncStream* stream) const {
    if (stream != nullptr) {
      transfer(*device, from, to, Ort::GetApi().SyncStream_GetHandle(stream));
      return;
    }
    Queue::wait_for_busy(*device);
    if (transfer(*device, from, to, nullptr) == Direction::on_device) synchronize(device->context);
  }

  std::shared_ptr<const Device> device;
};

}  // namespace

Pool::Block Pool::borrow(size_t bytes) {
  if (bytes == 0) return {nullptr, {this}};
  const size_t size = keeps_ ? block_size(bytes) : bytes;
  const std::lock_guard lock(mutex_);
  auto found = idle_.find(size);
  if (found == idle_.end()) {
    try {
      found = idle_.emplace(size, allocate(device_->context, size));
    } catch (const Error&) {
      idle_.clear();
      found = idle_.emplace(size, allocate(device_->context, size));
    }
  }
  void* data = found->second.get();
  lent_.emplace(data, idle_.extract(found));
  return {data, {this}};
}

void Pool::give_back(void* data) noexcept {
  const std::lock_guard lock(mutex_);
  auto loan = lent_.extract(data);
  if (loan && keeps_) idle_.insert(std::move(loan.mapped()));
}

OrtAllocator* make_allocator(std::shared_ptr<Pool> pool) { return new Allocator(std::move(pool)); }

void release_allocator(OrtAllocator* allocator) { delete static_cast<Allocator*>(allocator); }

Direction transfer(const Device& device, const OrtValue* from, OrtValue* to, void* stream) {
  const OrtEpApi& api = provider_api();
  const CopyArgs args{
      direction(device, api.Value_GetMemoryDevice(from), api.Value_GetMemoryDevice(to)).value(),
      Ort::ConstValue(from).GetTensorRawData(), Ort::UnownedValue(to).GetTensorMutableRawData(),
      Ort::ConstValue(from).GetTensorSizeInBytes()};
  copy(device.context, args, {.stream = stream});
  return args.direction;
}

OrtDataTransferImpl* make_transfer(std::shared_ptr<const Device> device) {
  return new Transfer(std::move(device));
}

}  // namespace mortar::ort
