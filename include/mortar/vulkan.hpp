// See vulkan.h.
#pragma once

#include <optional>

#include "mortar/device.hpp"
#include "mortar/vulkan.h"

namespace mortar::vulkan {

struct Options {
  VkInstance_T* instance = nullptr;
  VkPhysicalDevice_T* physical_device = nullptr;
  VkDevice_T* device = nullptr;
  VkPipelineCache_T* pipeline_cache = nullptr;
  mortar_vulkan_function (*get_instance_proc_addr)(VkInstance_T*, const char*) = nullptr;
  bool small_storage = false;
  bool float_controls = false;
};

inline Context context(const Options& options) {
  const mortar_vulkan_options c{sizeof(c),
                                options.instance,
                                options.physical_device,
                                options.device,
                                options.pipeline_cache,
                                options.get_instance_proc_addr,
                                options.small_storage ? 1 : 0,
                                options.float_controls ? 1 : 0};
  mortar_context* made = nullptr;
  detail::call(mortar_vulkan_context_create, &c, &made);
  return Context::adopt(made);
}

struct FloatControls {
  bool keeps_nan;
  bool keeps_subnormals;
  bool rounds_to_even;
};

inline FloatControls float_controls(const Context& context) {
  int32_t bits = 0;
  detail::call(mortar_vulkan_float_controls, context.get(), &bits);
  return {(bits & MORTAR_VULKAN_KEEPS_NAN) != 0, (bits & MORTAR_VULKAN_KEEPS_SUBNORMALS) != 0,
          (bits & MORTAR_VULKAN_ROUNDS_TO_EVEN) != 0};
}

// The context must outlive the address.
inline std::shared_ptr<std::byte> import_buffer(const Context& context, VkBuffer_T* buffer,
                                                uint64_t bytes) {
  void* address = nullptr;
  detail::call(mortar_vulkan_import_buffer, context.get(), buffer, bytes, &address);
  return {static_cast<std::byte*>(address),
          [owner = context.get()](std::byte* memory) { mortar_free(owner, memory); }};
}

class Stream {
 public:
  explicit Stream(const Context& context, int64_t dispatches = 0) {
    const mortar_vulkan_stream_options options{sizeof(options), context.get(), dispatches};
    mortar_vulkan_stream* made = nullptr;
    detail::call(mortar_vulkan_stream_create, &options, &made);
    handle_.reset(made);
  }

  // The launch for calls that go into `commands`.
  Launch begin(VkCommandBuffer_T* commands) {
    detail::call(mortar_vulkan_stream_begin, handle_.get(), commands);
    return {.stream = handle_.get()};
  }

 private:
  std::unique_ptr<mortar_vulkan_stream, void (*)(mortar_vulkan_stream*)> handle_{
      nullptr, mortar_vulkan_stream_destroy};
};

using Image = mortar_vulkan_image;

struct ChooseQParamsArgs {
  Tensor x;
  Image x_image{};
  int64_t rows = 0;
  int64_t width = 0;
  std::optional<int32_t> quant_min;
  std::optional<int32_t> quant_max;
  Tensor scale;
  Tensor zero_point;
  Image scale_image{};
  Image zero_point_image{};
  std::optional<float> eps;
};

inline void choose_qparams(const Context& context, const ChooseQParamsArgs& args,
                           const Launch& launch = {}) {
  const auto image = [](const Image& given) {
    return given.format != 0 || given.view != nullptr ? &given : nullptr;
  };
  const mortar_vulkan_choose_qparams_args c{sizeof(c),
                                            args.x.get(),
                                            image(args.x_image),
                                            args.rows,
                                            args.width,
                                            args.quant_min ? &*args.quant_min : nullptr,
                                            args.quant_max ? &*args.quant_max : nullptr,
                                            args.scale.get(),
                                            args.zero_point.get(),
                                            image(args.scale_image),
                                            image(args.zero_point_image),
                                            args.eps ? &*args.eps : nullptr};
  detail::run(mortar_vulkan_choose_qparams, context, c, launch);
}

inline double busy_seconds(const Context& context) {
  double seconds = 0;
  detail::call(mortar_vulkan_busy_seconds, context.get(), &seconds);
  return seconds;
}

}  // namespace mortar::vulkan
