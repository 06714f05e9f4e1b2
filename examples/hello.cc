// RMSNorm, RoPE and quantisation through the C++ API.
#include <cstdio>
#include <mortar/mortar.hpp>

int main() try {
  float head[] = {1, 1, 7, 7};
  const int32_t position = 1;
  int8_t codes[4];
  float scale = 0;

  using mortar::DType;
  const mortar::Context context;
  const mortar::Rope rope({.head_dim = 4});
  const mortar::Tensor x(head, DType::f32, {1, 1, 4});
  mortar::rms_norm(context, {.x = x, .eps = 1e-6F, .out = x});
  rope(context, {.x = x,
                 .positions = {&position, DType::int32, {1}},
                 .layout = mortar::Layout::thd,
                 .out = x});
  mortar::quantize(context, {.x = x,
                             .out = {.values = {codes, DType::int8, {1, 1, 4}},
                                     .scale = {&scale, DType::f32, {1, 1, 1}}}});
  std::printf("%d %d %d %d times %.5f\n", codes[0], codes[1], codes[2], codes[3], scale);
  return 0;
} catch (const mortar::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
