// The quantiser is exact, so its bytes must be the reference's. Also N10.
#include <cfloat>
#include <cmath>

#include "checks/inputs.h"
#include "checks/suite.h"
#include "core/formats.h"
#include "problems/executorch_figures.h"
#include "problems/mirror.h"
#include "problems/quantizers.h"

namespace mortar::tools {
namespace {

// Each row is of one kind: ordinary, one-sided, full of ties, zero, tiny, or as large as can be.
Array awkward_rows(Random& random, DType dtype, const Shape& shape, double smallest) {
  const double largest = largest_finite(dtype);
  int64_t kind = 0;
  double size = 0;
  return Array::generate(dtype, shape, [&](int64_t i) {
    const int64_t column = i % shape.back();
    if (column == 0) {
      kind = random.integer(0, 4);
      size = std::min(largest, random.pick({0.0, 3e-45, 1e-38, 1e-36, 1e-7, 1e-4, 1e-2, 1.0, 1.0,
                                            300.0, 1e30, largest}));
      if (size > 0) size = std::max(size, smallest);
    }
    if (kind == 0) return size * random.uniform(0, 1);
    if (kind == 1) return size * random.uniform(-1, 0);
    if (kind == 2) return column < 2 ? (column == 0 ? -size : size) : size * random.uniform(-1, 1);
    if (kind == 3) return size * random.uniform(-1, 1);
    return column < 2 ? (column == 0 ? -127.5 : 127.5)
                      : static_cast<double>(random.integer(-255, 255)) / 2;
  });
}

Array draw_awkward(Random& random, double smallest = 0) {
  const DType dtype = draw_float(random);
  return awkward_rows(random, dtype, draw_shape(random), smallest);
}

void same_bytes(Trial& trial, const Family& family) {
  // Vulkan's quotients are not exact where they are subnormal.
  const double smallest = is_vulkan(trial.device) ? 1e-30 : 0;
  for (int draw = 0; draw < 300; ++draw) {
    const Array x = draw_awkward(trial.random, smallest);
    if (draw % 5 == 0) x.set(0, trial.random.pick({std::nan(""), HUGE_VAL, -HUGE_VAL}));
    const Problem problem = family.draw(trial.random, x);
    const Arrays want = problem.solve(trial.reference);
    expect_same_bits(problem.solve(trial.device), want, problem.describe());

    Problem parameters_only = problem;
    parameters_only.outputs[0] = parameters_only.outputs[3] = {};
    expect_same_bits(parameters_only.solve(trial.device), {{}, want[1], want[2]},
                     problem.describe());
  }
}

void executorchs_figures(Trial& trial) {
  for (const ShaderFigures& want : executorch_figures()) {
    const Arrays got = {{DType::f32, want.scale.sizes()}, {DType::f32, want.scale.sizes()}};
    const Quant quant{.scheme = Scheme::executorch,
                      .quant_min = want.quant_min,
                      .quant_max = want.quant_max,
                      .eps = want.eps};
    choose_qparams(trial.device,
                   {.x = want.x, .quant = quant, .scale = got[0], .zero_point = got[1]});
    expect_same_bits(got, {want.scale, want.zero_point}, "the shader's rows");
  }
}

// Every bf16 value, and the f32 values beside it, covers each fp8 value and tie.
void every_fp8_tie(Trial& trial) {
  const Array x(DType::f32, {3 * 512, 128});
  for (uint32_t i = 0; i < x.count(); ++i) core::write(x.address(i), (i / 3 << 16) + i % 3 - 1);
  const Array one = Array::of(DType::f32, {1}, {1});
  for (const DType dtype : {DType::fp8_e4m3, DType::fp8_e5m2}) {
    const Array codes(dtype, x.sizes());
    quantize(trial.device, {.x = x, .quant = {.dtype = dtype, .scale = one}, .out = {codes}});
    expect_same_bits(codes, x.as(dtype), name_of(dtype));
  }
}

void every_code_decodes(Trial& trial) {
  const Array one = Array::of(DType::f32, {1}, {1});
  for (const DType dtype : {DType::int8, DType::uint8, DType::fp8_e4m3, DType::fp8_e5m2}) {
    const Array codes(dtype, {256});
    for (int i = 0; i < 256; ++i) core::write(codes.address(i), static_cast<uint8_t>(i));
    for (const DType out : {DType::f32, DType::f16, DType::bf16}) {
      const Array y(out, {256});
      dequantize(trial.device, {.quantized = {codes, one}, .out = y});
      expect_same_bits(y, codes.as(out), name_of(dtype));
    }
  }
}

void usable_scales(Trial& trial) {
  for (int draw = 0; draw < 200; ++draw) {
    const Array x = draw_awkward(trial.random);
    const int64_t bad = trial.random.integer(0, x.count() - 1);
    x.set(bad, draw_non_finite(trial.random));
    const QuantSpec spec = draw_quant(trial.random, x.width());
    const Problem problem = quantize_problem(trial.random, x, spec);
    const Arrays results = problem.solve(trial.device);
    const std::vector<double> scales = results[1].values();
    const int64_t bad_group =
        bad / x.width() * results[1].width() + bad % x.width() / spec.group_size(x.width());
    // vLLM's recipe alone has a scale of 0.
    double least = spec.scale() == DType::f32 ? FLT_MIN : 0x1p-127;
    if (spec.quant.scheme == Scheme::nvfp4_vllm) least = 0;
    for (int64_t group = 0; group < std::ssize(scales); ++group) {
      const double scale = scales[group];
      const bool usable = scale >= least && scale <= FLT_MAX;
      if (group == bad_group ? std::isnan(scale) : usable) continue;
      throw Failure("scale " + std::to_string(group) + " of " + problem.describe());
    }
  }
}

void rescaled_values(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 150; ++draw) {
    const Problem problem = trial.draw(family);
    // Under a bias that cancels it, a product keeps its own error.
    expect_close(problem.solve(trial.device)[0], problem.solve(trial.reference)[0], 0x1p-21,
                 problem.describe(), problem.inputs[7] ? 4 : 0);
  }
}

// Terms past 2^31 that leave a few steps, as when both zero points are large.
void exact_zero_points(Trial& trial) {
  constexpr int64_t kDepth = 100'000;
  const auto row = [](DType dtype, const std::vector<double>& values) {
    return Array::of(dtype, {std::ssize(values)}, values);
  };
  const Array y(DType::f32, {2});
  const Array sums = row(DType::int32, {-128 * kDepth + 1});
  rescale(trial.device, {.product = row(DType::int32, {16384 * kDepth - 255, 16384 * kDepth - 128}),
                         .x = {{nullptr, DType::int8, {kDepth}},
                               row(DType::f32, {1}),
                               row(DType::int32, {-128}),
                               sums},
                         .weight_scale = row(DType::f32, {1}),
                         .weight_sums = row(DType::int32, {-128 * kDepth + 1, -128 * kDepth}),
                         .weight_zero_point = row(DType::int32, {-128}),
                         .out = y});
  expect_near(y, {1, 0}, 0, "rescale");
}

void saturation(Trial& trial) {
  const Array x = Array::of(DType::f32, {2, 67}, {1e30, -1e30});
  x.set(132, HUGE_VAL);
  x.set(133, -HUGE_VAL);
  const Array one = Array::of(DType::f32, {1}, {1});
  for (const auto& [dtype, most, least] : {std::tuple{DType::int8, 127.0, -128.0},
                                           {DType::uint8, 255, 0},
                                           {DType::fp8_e4m3, 448, -448},
                                           {DType::fp8_e5m2, 57344, -57344}}) {
    const Array codes(dtype, x.sizes());
    quantize(trial.device, {.x = x, .quant = {.dtype = dtype, .scale = one}, .out = {codes}});
    expect_near(codes, {most, least}, 0, name_of(dtype));
  }
}

void add_quantizer_checks(Suite& suite) {
  suite.add_for("the reference's bytes", same_bytes, Applies::beside_reference, {"quantize"});
  suite.add("the figures of ExecuTorch's shader", executorchs_figures);
  suite.add("N1 every fp8 tie rounds to even", every_fp8_tie);
  suite.add("N1 every code decodes exactly", every_code_decodes);
  suite.add("N10 a scale is usable, or NaN where the values are not finite", usable_scales);
  suite.add("N10 codes saturate", saturation);
  suite.add_for("N2 accuracy", rescaled_values, Applies::beside_reference, {"rescale"});
  suite.add("rescale subtracts its zero points exactly", exact_zero_points);
}
const Checks kQuantizerChecks(add_quantizer_checks);

}  // namespace
}  // namespace mortar::tools
