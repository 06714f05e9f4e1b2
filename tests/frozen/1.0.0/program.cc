// Written against Mortar 1.0.0. Every later release must build and run it unchanged.
#include <cmath>
#include <cstdio>
#include <mortar/mortar.hpp>

int main() try {
  using mortar::DType;
  int failures = 0;
  const auto expect = [&](double got, double want) {
    if (std::abs(got - want) < 1e-5) return;
    std::printf("%g is not %g\n", got, want);
    ++failures;
  };
  const mortar::Context context({.device = "cpu", .threads = 1});
  float values[4] = {1, 1, 7, 7};
  const mortar::Tensor x(values, DType::f32, {1, 1, 4});

  mortar::rms_norm(context, {.x = x, .eps = 0, .out = x});
  expect(values[3], 1.4);
  mortar::layer_norm(context, {.x = x, .eps = 0, .out = x});
  expect(values[0], -1);
  mortar::l2_norm(context, {.x = x, .eps_mode = mortar::EpsMode::floor, .out = x});
  expect(values[2], 0.5);

  int8_t codes[4];
  float scale = 0;
  const mortar::Quantized quantized{.values = {codes, DType::int8, {1, 1, 4}},
                                    .scale = {&scale, DType::f32, {1, 1, 1}}};
  mortar::quantize(context, {.x = x, .quant = {.dtype = DType::int8}, .out = quantized});
  expect(codes[0], -127);
  expect(scale, 0.5 / 127);

  const int64_t position = 2;
  const mortar::Rope rope({.head_dim = 4, .base = 100, .pairing = mortar::Pairing::interleave});
  rope(context, {.x = x,
                 .positions = {&position, DType::int64, {1}},
                 .layout = mortar::Layout::thd,
                 .out = x});
  expect(values[3], (std::cos(0.2) + std::sin(0.2)) / 2);

  mortar::Status status = mortar::Status::ok;
  try {
    mortar::rms_norm(context, {.x = x, .eps = -1, .out = x});
  } catch (const mortar::Error& error) {
    status = error.status();
  }
  expect(static_cast<int>(status), static_cast<int>(mortar::Status::out_of_range));
  std::printf("%d failures\n", failures);
  return failures;
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}
