#include "backends/vulkan/backend.h"

#include <cstring>

#include "backends/vulkan/pipelines.h"

struct mortar_vulkan_stream : mortar::vulkan::Stream {
  using Stream::Stream;
};

namespace mortar::vulkan {
namespace {

constexpr core::Features kServed = [] {
  using enum core::Stage;
  return core::Features{{add, norm, quantize, dequantize, combine_stats, rope, position_angles,
                         table_angles, kv_cache, x_scale, float_out, activation, gate, softmax,
                         loss, block_scales, padded_scales, rescale},
                        core::DTypes::up_to(DType::fp4_e2m1),
                        core::Schemes::up_to(Scheme::nvfp4_vllm)};
}();

class Vulkan final : public Backend, public core::Gpu {
 public:
  explicit Vulkan(std::shared_ptr<Device> device) : Backend(kServed), device_(std::move(device)) {}

 private:
  const char* isa() const override { return device_->gpu->properties.deviceName; }
  const core::Gpu* gpu() const override { return this; }
  int32_t float_controls() const override { return device_->gpu->float_controls; }

  void run(core::Task task, const core::Schedule& schedule) const override {
    std::visit([&](const auto* one) { record(*one, *schedule.stream); }, task);
  }
  void run(const ImageTask& task, const core::Schedule& schedule) const override {
    record(task, *schedule.stream);
  }

  // ---- Recording

  template <class Work>
  void with_queue(const Work& work) const {
    if (!device_->queue) {
      fail(Status::unsupported, "on the caller's Vulkan device",
           "Mortar neither allocates tensors nor submits");
    }
    const std::lock_guard lock(device_->queue->mutex());
    work(*device_->queue);
  }

  template <class Work>
  void with_stream(void* handle, const Room& room, const Work& work) const {
    const auto with_room = [&](Stream& stream) {
      if (!stream.has(room))
        fail(Status::out_of_memory, "the Vulkan stream is full", "make it with more dispatches");
      work(stream);
    };
    if (handle == nullptr) return with_queue([&](Queue& queue) { with_room(queue.stream(room)); });
    Stream& stream = *static_cast<mortar_vulkan_stream*>(handle);
    if (!stream.is_of(*device_->gpu) || stream.commands() == VK_NULL_HANDLE) {
      fail(Status::invalid_argument, "launch.stream",
           "it must be of this device, and have begun a command buffer");
    }
    with_room(stream);
  }

  void require_stream(void* handle) const {
    if (handle != nullptr || device_->queue) return;
    fail(Status::invalid_argument, "launch.stream must be given on the caller's Vulkan device",
         "got null");
  }

  template <class Task>
  void record(const Task& task, core::Stream& call) const {
    call.outcome = outcome_of([&] {
      if (!call.is_query) require_stream(call.handle);
      Launcher rehearsal(*device_, call, nullptr);
      launch(rehearsal, task);
      if (call.is_query) return;
      with_stream(call.handle, rehearsal.room(), [&](Stream& stream) {
        Launcher launcher(*device_, call, &stream);
        launch(launcher, task);
      });
    });
  }

  core::Outcome make_stream(int64_t dispatches, mortar_vulkan_stream*& stream) const override {
    return outcome_of([&] {
      stream = new mortar_vulkan_stream(*device_->gpu, device_->programs,
                                        dispatches != 0 ? dispatches : Stream::kDefaultDispatches);
    });
  }

  // The caller submits its own streams, and has waited for them.
  core::Outcome wait(void* stream) const override {
    if (stream != nullptr || !device_->queue) return {};
    return outcome_of([&] { with_queue([](Queue& queue) { queue.finish(); }); });
  }

  core::Outcome busy_seconds(double& seconds) const override {
    return outcome_of([&] { with_queue([&](Queue& queue) { seconds = queue.busy_seconds(); }); });
  }

  bool take(core::Fault fault) const override {
    const std::atomic_ref word(
        reinterpret_cast<uint32_t*>(device_->faults.mapped())[static_cast<int>(fault)]);
    return word.load() != 0 && word.exchange(0) != 0;
  }

  // ---- Memory

  core::Outcome add_buffer(VkBuffer buffer, uint64_t bytes, void*& address) const override {
    return outcome_of([&] { address = device_->addresses.add(buffer, bytes); });
  }

  core::Outcome allocate(size_t bytes, std::byte*& data) const override {
    return outcome_of([&] {
      with_queue([&](Queue&) {
        // Shaders go by whole words.
        const VkDeviceSize size = std::max<VkDeviceSize>(bytes, (bytes + 3) / 4 * 4);
        auto buffer = std::make_unique<Buffer>(*device_->gpu, size, Buffer::Home::device);
        VkBuffer handle = buffer->get();
        data = device_->addresses.add(handle, size, std::move(buffer));
      });
    });
  }

  // A failure to wait is reported by every later call.
  void release(std::byte* data) const override {
    static_cast<void>(wait(nullptr));
    device_->addresses.remove(data);
  }

  Location locate(const void* address, size_t bytes) const {
    return device_->addresses.locate(reinterpret_cast<uintptr_t>(address), bytes);
  }

  // Through a buffer in host memory, where the device's own is not mapped.
  void copy_with_host(Queue& queue, bool uploads, const void* from, void* to, size_t bytes) const {
    const Location there = locate(uploads ? to : from, bytes);
    std::optional<Buffer> between;
    if (there.mapped == nullptr) between.emplace(*device_->gpu, bytes, Buffer::Home::host);
    const Location here = between ? Location{between->get(), 0, between->mapped()} : there;
    if (between && !uploads) queue.stream({}).record_copy(there, here, bytes);
    queue.finish();
    uploads ? std::memcpy(here.mapped, from, bytes) : std::memcpy(to, here.mapped, bytes);
    if (between && uploads) queue.stream({}).record_copy(here, there, bytes);
    queue.finish();
  }

  core::Outcome copy(int32_t direction, const void* from, void* to, size_t bytes,
                     void* handle) const override {
    return outcome_of([&] {
      if (direction == MORTAR_COPY_ON_DEVICE) {
        require_stream(handle);
        return with_stream(handle, {}, [&](Stream& stream) {
          stream.record_copy(locate(from, bytes), locate(to, bytes), bytes);
        });
      }
      if (handle != nullptr)
        fail(Status::unsupported, "a copy to or from the host",
             "it can't be recorded into the caller's commands");
      with_queue([&](Queue& queue) {
        copy_with_host(queue, direction == MORTAR_COPY_TO_DEVICE, from, to, bytes);
      });
    });
  }

  std::shared_ptr<Device> device_;
};

// Contexts share a device and its pipelines, until it fails.
std::shared_ptr<Device> shared_device(int ordinal) {
  static std::mutex mutex;
  static auto* const devices = new std::map<int, std::shared_ptr<Device>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Device>& device = (*devices)[ordinal];
  if (device == nullptr || device->queue->has_failed())
    device = std::make_shared<Device>(make_gpu(ordinal));
  return device;
}

}  // namespace

int device_count() { return count_gpus(); }

core::Outcome make_backend(int ordinal, std::unique_ptr<core::Backend>& backend) {
  return outcome_of([&] { backend = std::make_unique<Vulkan>(shared_device(ordinal)); });
}

core::Outcome embed_backend(const mortar_vulkan_options& options,
                            std::unique_ptr<core::Backend>& backend) {
  return outcome_of(
      [&] { backend = std::make_unique<Vulkan>(std::make_shared<Device>(borrow_gpu(options))); });
}

void begin(mortar_vulkan_stream& stream, VkCommandBuffer commands) { stream.begin(commands); }

void destroy(mortar_vulkan_stream* stream) { delete stream; }

}  // namespace mortar::vulkan
