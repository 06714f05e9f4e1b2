// Written against Mortar 1.1.0. Every later release must build and run it unchanged.
#include <cmath>
#include <cstdio>
#include <mortar/mortar.hpp>

int main() try {
  using mortar::Activation, mortar::DType, mortar::Tensor;
  int failures = 0;
  const auto expect = [&](double got, double want) {
    if (std::abs(got - want) < 1e-5) return;
    std::printf("%g is not %g\n", got, want);
    ++failures;
  };
  const mortar::Context context;
  float all[5][2] = {{1, 7}, {2, -9}, {1, 1}};
  const auto row = [&](int i) { return Tensor(all[i], DType::f32, {1, 2}); };
  const Tensor x = row(0), up = row(1), ones = row(2), y = row(3), other = row(4);

  mortar::activate(context, {.x = x,
                             .up = up,
                             .kind = Activation::relu2,
                             .alpha = 1,
                             .x_limit = 5,
                             .activation_limit = 20,
                             .up_limit = 3,
                             .up_offset = 1,
                             .rounding = mortar::Rounding::before_up,
                             .out = y});
  expect(all[3][1], -40);
  mortar::activate_backward(
      context, {.dy = ones, .x = x, .up = up, .kind = Activation::relu, .dx = y, .dup = other});
  expect(all[3][1] + all[4][1], -2);

  mortar::rms_norm(
      context,
      {.x = x, .eps = 0, .out = y, .gate = up, .gate_kind = Activation::relu, .gate_first = true});
  expect(all[3][0], std::sqrt(2));
  mortar::norm_backward(
      context, {.dy = ones, .x = x, .gate = up, .gate_kind = Activation::relu, .dgate = y});
  expect(all[3][0], 0.2);
  mortar::add(context, {.x = x, .residual = ones, .out = y, .x_scale = up});
  expect(all[3][1], -62);
  mortar::add_backward(context, {.dy = ones, .x = x, .x_scale = up, .dx = y});
  expect(all[3][1], -9);

  mortar::softmax(context, {.x = x, .scale = 0.5, .log = true, .out = y});
  expect(all[3][1], -std::log1p(std::exp(-3)));
  mortar::softmax_backward(context, {.dy = ones, .y = y, .scale = 0.5, .log = true, .dx = other});
  expect(all[4][1], 0.5 - 1 / (1 + std::exp(-3)));

  const int32_t target = 1;
  float loss[2] = {0, 1};
  float record[mortar::kStatsWidth];
  const Tensor targets(&target, DType::int32, {1}), stats(record, DType::f32, {1, 8});
  mortar::partial_stats(context, {.x = ones,
                                  .kind = mortar::StatsKind::softmax,
                                  .out = stats,
                                  .scale = 2,
                                  .softcap = 30,
                                  .targets = targets,
                                  .first_column = 0});
  mortar::cross_entropy(context, {.logits = ones,
                                  .targets = targets,
                                  .ignore_index = mortar::kIgnoreIndex,
                                  .label_smoothing = 0.25,
                                  .scale = 2,
                                  .softcap = 30,
                                  .z_loss = 0,
                                  .stats = stats,
                                  .out = {loss, DType::f32, {1}}});
  expect(loss[0], std::log(2));
  mortar::cross_entropy_backward(
      context,
      {.dloss = {loss + 1, DType::f32, {1}}, .logits = ones, .targets = targets, .dlogits = y});
  expect(all[3][1], -0.5);

  constexpr auto kLayout = mortar::ScaleLayout::swizzled;
  constexpr mortar::ScaleCounts kRoom = mortar::padded_counts(kLayout, {.rows = 1, .groups = 1});
  uint8_t pair = 0, scales[kRoom.rows * kRoom.groups];
  float outer = 0;
  const mortar::Quantized fp4{.values = {&pair, DType::uint8, {1, 1}},
                              .scale = {scales, DType::fp8_e4m3, {kRoom.rows, kRoom.groups}},
                              .outer_scale = {&outer, DType::f32, {1, 1}}};
  const mortar::Quant nvfp4{
      .dtype = DType::fp4_e2m1, .scheme = mortar::Scheme::nvfp4, .scale_layout = kLayout};
  mortar::rms_norm(
      context,
      {.x = x, .eps = 0, .quant = nvfp4, .quantized = fp4, .smooth = ones, .float_out = other});
  mortar::dequantize(context, {.quantized = fp4, .out = y, .scale_layout = kLayout});
  expect(all[3][1] + all[4][0], 1.6);

  const int32_t product[2] = {10, 20};
  mortar::rescale(context, {.product = {product, DType::int32, {1, 2}},
                            .x = {.scale = {all[1], DType::f32, {1, 1}}},
                            .weight_scale = x,
                            .bias = ones,
                            .out = y});
  expect(all[3][1], 281);

  float cache[2][2] = {};
  mortar::write_cache(context, {.k = {all[0], DType::f32, {1, 1, 2}},
                                .k_cache = {cache, DType::f32, {2, 1, 1, 2}},
                                .slots = targets,
                                .layout = mortar::Layout::thd});
  expect(cache[1][1], 7);

  std::printf("%d failures\n", failures);
  return failures;
} catch (const mortar::Error& error) {
  std::printf("%s\n", error.what());
  return 1;
}
