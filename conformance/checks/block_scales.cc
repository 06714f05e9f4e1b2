// The block-scaled formats on every value that matters, and the padded layouts of scales.
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "core/formats.h"
#include "problems/activations.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

// Each bf16 value is the largest of a block, whose other values are fractions of it with ties.
void every_peak(Trial& trial) {
  const double smallest = min_magnitude(trial.device);
  const Array peaks = every_value(DType::bf16);
  const Array x = Array::generate(DType::bf16, {1, 64, 1, 512 * 16}, [&](int64_t i) {
    const double peak = peaks[i / 16];
    const double share =
        i % 16 == i / 16 % 16 ? 1 : static_cast<double>(trial.random.integer(-16, 16)) / 16;
    return peak < smallest ? 0 : peak * share;
  });
  const auto expect_bytes = [&](DType dtype, Scheme scheme, bool is_static) {
    const Problem problem = quantize_problem(
        trial.random, x, {{.dtype = dtype, .scheme = scheme, .group_size = 16}, is_static});
    expect_reference_bits(trial, problem);
  };
  for (const Scheme scheme :
       {Scheme::mx_floor, Scheme::mx_rceil, Scheme::mx_even, Scheme::mx_ceil}) {
    for (const DType dtype : {DType::fp8_e4m3, DType::fp4_e2m1}) expect_bytes(dtype, scheme, false);
  }
  for (const Scheme scheme : {Scheme::nvfp4, Scheme::nvfp4_vllm}) {
    for (const bool is_static : {false, true}) expect_bytes(DType::fp4_e2m1, scheme, is_static);
  }
}

// The ties between the codes, and their f32 neighbours, with a scale of 1.
void every_fp4_tie(Trial& trial) {
  const std::vector<float> ties = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 7};
  const std::vector<double> even = {0, 1, 1, 2, 2, 4, 4, 6};
  const std::vector<double> below = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 6};
  std::vector<double> values;
  std::vector<double> want;
  for (const float sign : {1.0F, -1.0F}) {
    for (size_t i = 0; i < ties.size(); ++i) {
      values.insert(values.end(), {sign * std::nextafter(ties[i], 0.0F), sign * ties[i],
                                   sign * std::nextafter(ties[i], 8.0F), sign * 0.0});
      want.insert(want.end(), {sign * below[i], sign * even[i], sign * below[i + 1], sign * 0.0});
    }
  }
  const Array codes(DType::uint8, {32});
  const Array scale(DType::fp8_e8m0, {2});
  const Array y(DType::f32, {64});
  quantize(trial.device, {.x = Array::of(DType::f32, {64}, values),
                          .quant = {DType::fp4_e2m1, Scheme::mx_floor},
                          .out = {codes, scale}});
  dequantize(trial.device, {.quantized = {codes, scale}, .out = y});
  expect_same_bits(y, Array::of(DType::f32, {64}, want), "fp4");
}

void every_scale_decodes(Trial& trial) {
  const Array ones = Array::of(DType::uint8, {256, 8}, {0x22});
  for (const DType dtype : {DType::fp8_e8m0, DType::fp8_e4m3}) {
    const Array scale(dtype, {256, 1});
    for (int i = 0; i < 256; ++i) core::write(scale.address(i), static_cast<uint8_t>(i));
    const Array y(DType::f32, {256, 16});
    dequantize(trial.device, {.quantized = {ones, scale}, .out = y});
    expect_same_bits(without_subnormals(trial, y.slice(1, 15, 1).copy()),
                     without_subnormals(trial, scale.as(DType::f32)), name_of(dtype));
  }
}

QuantSpec draw_padded(Random& random, int64_t width) {
  QuantSpec spec =
      random.integer(0, 3) == 0 ? draw_f32_scaled(random, width) : draw_block_scaled(random, width);
  spec.quant.scale_layout =
      spec.scale() == DType::f32
          ? ScaleLayout::columns
          : random.pick({ScaleLayout::columns, ScaleLayout::packed, ScaleLayout::swizzled});
  return spec;
}

// Rows on both sides of a tile's edge, along several axes.
Shape draw_tiles(Random& random) {
  return {random.integer(1, 2), random.pick({1, 3, 32, 65}), random.pick({1, 2}),
          random.pick({2, 33, 128, 200, 544, 1056})};
}

// The reference's padding is zeros, and a fresh output's is not.
void padded_scales(Trial& trial) {
  const Context three = trial.on_three_threads();
  for (int draw = 0; draw < 60; ++draw) {
    const Array x = bell_array(trial.random, draw_float(trial.random), draw_tiles(trial.random));
    const QuantSpec spec = draw_padded(trial.random, x.width());
    Problem problem = quantize_problem(trial.random, x, spec);
    const Arrays want = problem.solve(trial.reference);
    problem.inputs[0] = scatter(trial.random, x, trial.random.coin());
    problem.outputs[0] = scatter(trial.random, problem.outputs[0], trial.random.coin());
    for (int64_t part = 0; part < 5; ++part) problem.run(three, {.part = part, .parts = 5});
    expect_same_bits(problem.outputs, want, problem.describe());
    expect_same_bits(problem.solve(three), want, problem.describe());

    const Problem back = dequantize_problem(trial.random, x.sizes(), spec, DType::f32);
    expect_reference_bits(trial, back);
  }
}

void fused_padded_scales(Trial& trial) {
  for (int draw = 0; draw < 30; ++draw) {
    const Array x = bell_array(trial.random, draw_float(trial.random), draw_tiles(trial.random));
    const QuantSpec spec = draw_padded(trial.random, x.width());
    const Problem problem =
        draw % 2 == 0
            ? fused_row_problem(trial.random, x, x.copy(), {.weight = x.type()}, spec)
            : quantizing(trial.random, activation_problem(trial.random, x, {.up = x.type()}), spec);
    expect_separate_bits(trial, problem);
  }
}

void add_block_scale_checks(Suite& suite) {
  suite.add("the reference's bytes for every largest value of a block", every_peak,
            Applies::beside_reference);
  suite.add("N1 every fp4 tie rounds to even", every_fp4_tie);
  suite.add("N1 every block scale decodes exactly", every_scale_decodes);
  suite.add("N6 scales in padded layouts", padded_scales, Applies::beside_reference);
  suite.add("N8 scales in padded layouts", fused_padded_scales);
}
const Checks kBlockScaleChecks(add_block_scale_checks);

}  // namespace
}  // namespace mortar::tools
