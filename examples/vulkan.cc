// Records add + RMSNorm + quantise into the application's own command buffer, on its own device.
// The pipelines are made once, and serve a prompt and then a single token.
#include <cmath>
#include <cstdio>
#include <mortar/mortar.hpp>

#include "vulkan_host.h"

namespace {

constexpr int64_t kMaxTokens = 5;
constexpr int64_t kWidth = 896;

// All the tensors, as they lie in one buffer.
struct Arena {
  float x[kMaxTokens * kWidth];
  float residual[kMaxTokens * kWidth];
  float weight[kWidth];
  int8_t codes[kMaxTokens * kWidth];
  float scales[kMaxTokens];
};

// `arena` is the buffer's address in Mortar, to which a tensor adds its offset.
mortar::NormArgs arguments(const std::byte* arena, int64_t tokens) {
  using mortar::DType;
  const mortar::Tensor residual(arena + offsetof(Arena, residual), DType::f32, {tokens, kWidth});
  return {.x = {arena + offsetof(Arena, x), DType::f32, {tokens, kWidth}},
          .weight = {arena + offsetof(Arena, weight), DType::f32, {kWidth}},
          .quant = mortar::Quant{.dtype = DType::int8},
          .quantized = {.values = {arena + offsetof(Arena, codes), DType::int8, {tokens, kWidth}},
                        .scale = {arena + offsetof(Arena, scales), DType::f32, {tokens, 1}}},
          .residual = residual,
          .residual_out = residual};
}

void fill(Arena& arena) {
  for (int i = 0; i < kMaxTokens * kWidth; ++i) {
    arena.x[i] = static_cast<float>(std::sin(i));
    arena.residual[i] = static_cast<float>(std::cos(0.3 * i));
  }
  for (int i = 0; i < kWidth; ++i) arena.weight[i] = 1 + static_cast<float>(i) / 1024;
}

void print(const Arena& arena, int64_t tokens) {
  for (int token = 0; token < tokens; ++token) {
    const int8_t* codes = arena.codes + token * kWidth;
    std::printf("token %d: %d %d %d %d ... times %.7f\n", token, codes[0], codes[1], codes[2],
                codes[3], arena.scales[token]);
  }
}

}  // namespace

int main() try {
  const host::Instance instance;
  const host::Device device(instance);
  const host::Buffer buffer(device, sizeof(Arena));
  Arena& arena = *static_cast<Arena*>(buffer.mapped);
  fill(arena);

  // When the model loads. Only these steps make pipelines and allocate.
  const mortar::Context context =
      mortar::vulkan::context({.instance = instance.handle,
                               .physical_device = instance.physical_device,
                               .device = device.handle,
                               .pipeline_cache = device.pipeline_cache});
  const auto address = mortar::vulkan::import_buffer(context, buffer.handle, buffer.bytes);
  mortar::vulkan::Stream stream(context);
  mortar::add_rms_norm(context, arguments(address.get(), kMaxTokens), {.prepare = true});

  for (const int64_t tokens : {kMaxTokens, int64_t{1}}) {
    device.submit([&](VkCommandBuffer commands) {
      mortar::add_rms_norm(context, arguments(address.get(), tokens), stream.begin(commands));
    });
    print(arena, tokens);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
