// The library's entry points. The name that it is registered under picks the device: one that ends
// in ".cuda" or ".cuda:1" is that card, and any other is the CPU. So a CPU user loads no driver.

#include <cstdio>

#include "mortar/device.hpp"
#include "provider.h"
#include "stream.h"

namespace mortar::ort {
namespace {

std::string device_name(std::string_view registered) {
  const size_t suffix = registered.rfind(".cuda");
  return std::string(suffix != std::string_view::npos ? registered.substr(suffix + 1) : "cpu");
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const char* registered)
      : OrtEpFactory{}, device_(std::make_shared<Device>(device_name(registered))) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Mortar"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return mortar_version(); };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                             size_t count, OrtEpDevice** offered, size_t, size_t* made) noexcept {
      return guarded([&] {
        *offered = of(self).offer({hardware, count});
        *made = 1;
      });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** made) noexcept {
      return guarded(
          [&] { *made = std::make_unique<Provider>(of(self).device_, options, logger).release(); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept { delete static_cast<Provider*>(ep); };
    serve_outside_sessions();
  }

  Factory(const Factory&) = delete;
  Factory& operator=(const Factory&) = delete;
  ~Factory() { provider_api().ReleaseHardwareDevice(card_); }

 private:
  static Factory& of(OrtEpFactory* self) { return *static_cast<Factory*>(self); }

  // This allocator's users share no stream, so it keeps nothing.
  void serve_outside_sessions() {
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** made) noexcept {
      return guarded([&] {
        *made = make_allocator(std::make_shared<Pool>(of(self).device_, /*keeps=*/false));
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* made) noexcept { release_allocator(made); };
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** made) noexcept {
      const auto& device = of(self).device_;
      return guarded([&] { *made = device->is_gpu ? make_transfer(device) : nullptr; });
    };
    IsStreamAware = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->device_->is_gpu;
    };
    CreateSyncStreamForDevice = [](OrtEpFactory* self, const OrtMemoryDevice*,
                                   const OrtKeyValuePairs*, OrtSyncStreamImpl** made) noexcept {
      const auto& device = of(self).device_;
      return guarded([&] {
        *made = make_stream(std::make_shared<Queue>(device, create_stream(device->context)));
      });
    };
  }

  // The runtime's list often lacks a container's GPUs, and does not number them as CUDA does.
  const OrtHardwareDevice* find_hardware(std::span<const OrtHardwareDevice* const> listed) {
    if (device_->is_gpu) {
      Ort::ThrowOnError(provider_api().CreateHardwareDevice(
          OrtHardwareDeviceType_GPU, kNvidia, device_->ordinal, "NVIDIA", nullptr, &card_));
      return card_;
    }
    for (const OrtHardwareDevice* hardware : listed) {
      if (Ort::ConstHardwareDevice(hardware).Type() == OrtHardwareDeviceType_CPU) return hardware;
    }
    throw std::runtime_error("ONNX Runtime lists no CPU for Mortar to run on");
  }

  OrtEpDevice* offer(std::span<const OrtHardwareDevice* const> listed) {
    Ort::KeyValuePairs metadata;
    metadata.Add("device", device_->context.device());
    metadata.Add("isa", device_->context.isa());
    Ort::ConstHardwareDevice hardware(find_hardware(listed));
    Ort::EpDevice offered(*this, hardware, metadata.GetConst());
    if (device_->is_gpu) {
      Ort::ThrowOnError(provider_api().EpDevice_AddAllocatorInfo(offered, device_->memory));
    }
    return offered.release();
  }

  std::shared_ptr<const Device> device_;
  OrtHardwareDevice* card_ = nullptr;
};

}  // namespace
}  // namespace mortar::ort

// NOLINTBEGIN(readability-identifier-naming): the names are the runtime's
extern "C" MORTAR_API OrtStatus* CreateEpFactories(const char* registered, const OrtApiBase* base,
                                                   const OrtLogger*, OrtEpFactory** factories,
                                                   size_t, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    char message[128];
    std::snprintf(message, sizeof(message),
                  "Mortar's provider was built for ONNX Runtime 1.%d or later, got %s",
                  ORT_API_VERSION, base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message);
  }
  Ort::InitApi(api);
  return mortar::ort::guarded([&] {
    *factories = new mortar::ort::Factory(registered);
    *count = 1;
  });
}

extern "C" MORTAR_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<mortar::ort::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
