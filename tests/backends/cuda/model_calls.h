// Calls as models make them, with one type throughout, which is what the presets serve.
#pragma once

#include <cmath>

#include "problems/families.h"
#include "problems/fusions.h"
#include "problems/gradients.h"

namespace mortar::tools {

// Among ordinary rows are those that leave the usual path: padding, constant, far from centred,
// huge, tiny and not finite.
inline Array draw_model_rows(Random& random, DType dtype, const Shape& shape) {
  const Array x = bell_array(random, dtype, shape);
  const double huge = dtype == DType::f16 ? 1e4 : 1e25;
  const std::vector<std::pair<double, double>> kinds = {
      {0, 0}, {0, 3}, {1, 5}, {huge, 0}, {1e-7, 0}, {1e-30, 0}, {0, std::nan("")}, {0, HUGE_VAL}};
  for (int64_t count = random.integer(0, 2); count > 0; --count) {
    const auto [deviation, mean] = kinds[random.integer(0, std::ssize(kinds) - 1)];
    const Array rows = x.slice(kTokenAxis, random.integer(0, shape[kTokenAxis] - 1), 1)
                           .slice(kHeadAxis, random.integer(0, shape[kHeadAxis] - 1), 1);
    const Array row = bell_array(random, dtype, {x.width()}, deviation, mean);
    for (int64_t batch = 0; batch < shape[0]; ++batch) rows.slice(0, batch, 1).assign(row);
  }
  return x;
}

inline NormSpec draw_model_norm(Random& random, DType dtype, NormKind kind) {
  if (kind == NormKind::l2 || kind == NormKind::l2_floor) return {kind};
  if (kind == NormKind::layer) return {kind, dtype, random.pick({dtype, dtype, DType::none})};
  return {.weight = dtype,
          .weight_offset = random.pick({0.0F, 0.0F, 1.0F}),
          .rounding = random.pick({Rounding::once, Rounding::before_weight})};
}

inline QuantSpec draw_model_quant(Random& random) {
  if (random.coin()) {
    return {.quant = {.dtype = random.pick({DType::int8, DType::fp8_e4m3}),
                      .group_size = random.pick({0, 128})},
            .zero_point = DType::none};
  }
  QuantSpec spec{
      random.pick<Quant>({{DType::fp8_e4m3, Scheme::mx_floor},
                          {.dtype = DType::fp8_e4m3, .scheme = Scheme::mx_rceil, .group_size = 128},
                          {DType::fp4_e2m1, Scheme::mx_even},
                          {DType::fp4_e2m1, Scheme::nvfp4},
                          {DType::fp4_e2m1, Scheme::nvfp4_vllm}})};
  spec.quant.scale_layout = ScaleLayout{static_cast<int32_t>(random.integer(0, 3))};
  spec.is_static = spec.is_nvfp4() && random.coin();
  return spec;
}

inline Problem draw_model_row_call(Random& random, DType dtype) {
  const int64_t width = random.pick({128, 896, 1024, 1152, 4096, 8320, 16512});
  const Array x =
      draw_model_rows(random, dtype, {1, width > 4096 ? 2 : random.pick({4, 5}), 1, width});
  const Array residual = random.coin() ? draw_model_rows(random, dtype, x.sizes()) : Array();
  const NormKind kind = random.pick({NormKind::rms, NormKind::rms, NormKind::layer});
  NormSpec norm = draw_model_norm(random, dtype, kind);
  const QuantSpec quant = draw_model_quant(random);
  switch (random.integer(0, 5)) {
    case 0: return quantize_problem(random, x, quant);
    case 1: return fused_row_problem(random, x, residual, norm, {});
    case 2:
    case 3: return fused_row_problem(random, x, residual, norm, quant);
    case 4:
      return norm_problem(
          random, x,
          draw_model_norm(random, dtype, random.pick({NormKind::l2, NormKind::l2_floor})));
    default:
      norm.rounding = Rounding::once;
      return norm_gradient_problem(
          random, norm_problem(random, x, norm), norm,
          {.dx = dtype, .dsum = residual.type(), .first = dtype, .second = norm.bias});
  }
}

inline Problem draw_model_activation(Random& random, const Array& x) {
  ActivationSpec spec{.up = x.type(), .packing = random.pick({Packing::apart, Packing::halves})};
  spec.options.rounding = random.pick({Rounding::once, Rounding::before_up});
  const int64_t use = random.integer(0, 4);
  if (use == 0) {  // gpt-oss
    spec.options = {.alpha = 1.702F,
                    .x_limit = 1.5F,
                    .up_limit = 1.5F,
                    .up_offset = 1,
                    .rounding = random.pick({Rounding::once, Rounding::each_step})};
    spec.packing = Packing::alternate;
  }
  RowWork work = activation_problem(random, x, spec);
  if (use <= 1) return work;
  if (use == 2)
    return activation_gradient_problem(random, work, spec, {.dx = x.type(), .partner = x.type()});
  return quantizing(random, work, draw_model_quant(random));
}

inline Problem draw_model_gated_norm(Random& random, const Array& x) {
  const NormSpec norm{.weight = x.type(),
                      .rounding = random.pick({Rounding::once, Rounding::before_weight})};
  const GateSpec gate{.first = random.coin(), .dtype = x.type()};
  RowWork work = gated_norm_problem(random, x, norm, gate);
  if (random.integer(0, 2) != 0) return work;
  return gated_norm_gradient_problem(random, work, norm, gate,
                                     {.dx = x.type(), .first = x.type(), .partner = x.type()});
}

inline Problem draw_model_scaled_add(Random& random, const Array& x) {
  const Array residual = draw_model_rows(random, x.type(), x.sizes());
  const Array x_scale = bell_array(random, x.type(), {1, 1, 1, x.width()});
  if (random.integer(0, 2) == 0) {
    return scaled_add_gradient_problem(random, scaled_add_problem(x, residual, x_scale),
                                       {.dx = x.type(), .first = x.type()});
  }
  return scaled_norm_problem(random, x, residual, x_scale,
                             {NormKind::layer, x.type(), x.type(), random.pick({0.0F, 1.0F})});
}

inline Problem draw_model_loss(Random& random, const Array& x) {
  if (random.integer(0, 2) == 0) return softmax_problem(x, {random.pick({1.0F, 0.0884F})});
  const LossSpec spec{.options = {.label_smoothing = random.pick({0.0F, 0.1F})},
                      .ignores = true,
                      .keeps_stats = random.coin()};
  const Problem loss = loss_problem(random, x, spec);
  return random.coin() ? loss : loss_gradient_problem(random, loss, spec, x.type());
}

inline Problem draw_model_layer_call(Random& random, DType dtype) {
  const int64_t width = random.pick({128, 896, 1024, 1152, 4096, 16512});
  const Array x = draw_model_rows(random, dtype, {1, width > 4096 ? 2 : 5, 1, width});
  return random.pick({draw_model_activation, draw_model_activation, draw_model_gated_norm,
                      draw_model_scaled_add, draw_model_loss})(random, x);
}

inline Problem draw_model_head_call(Random& random, DType dtype) {
  const int64_t width = random.pick({64, 128, 256});
  const auto heads = [&](int64_t count) {
    return draw_model_rows(random, dtype, {2, 3, count, width});
  };
  const Array q = heads(random.pick({1, 6, 8, 32}));
  const Pairing pairing = random.pick({Pairing::half, Pairing::half, Pairing::interleave});
  const Rounding rounding = random.pick({Rounding::once, Rounding::each_step});
  const PositionSpec positions{.rope = Rope({.head_dim = width, .pairing = pairing}),
                               .rounding = rounding};
  const DType cache = random.pick({DType::none, dtype, DType::fp8_e4m3});
  switch (random.integer(0, 4)) {
    case 0: return position_problem(random, q, positions);
    case 1:
      return table_problem(
          random, q,
          {.tables = dtype, .pairing = pairing, .gathered = random.coin(), .rounding = rounding});
    case 2: {
      QkvSpec spec{positions,
                   NormSpec{.weight = dtype, .weight_offset = random.pick({0.0F, 1.0F})}};
      spec.rotation.rounding = Rounding::once;
      return qk_gradient_problem(random, qkv_problem(random, q, heads(4), {}, spec), spec,
                                 {.dx = dtype, .first = random.pick({dtype, dtype, DType::none})});
    }
    default:
      return qkv_problem(random, q, heads(2), cache != DType::none ? heads(2) : Array(),
                         {.rotation = positions,
                          .norm = draw_model_norm(random, dtype, NormKind::rms),
                          .cache = {.k = cache, .v = cache, .pads = true}});
  }
}

inline Problem draw_model_call(Random& random) {
  const DType dtype = random.pick({DType::f16, DType::bf16});
  const auto draw =
      random.pick({draw_model_head_call, draw_model_row_call, draw_model_row_call,
                   draw_model_row_call, draw_model_layer_call, draw_model_layer_call});
  return draw(random, dtype);
}

}  // namespace mortar::tools
