#include "problems/families.h"

#include <algorithm>

#include "problems/gradients.h"
#include "problems/splits.h"

namespace mortar::tools {
namespace {

DType draw_optional(Random& random, DType usual) {
  return random.integer(0, 3) == 0 ? DType::none : draw_float(random, usual);
}

DType draw_smooth(Random& random, const Array& x) {
  return random.integer(0, 2) == 0 ? draw_float(random, x.type()) : DType::none;
}

int64_t draw_rotary_dim(Random& random, int64_t width, Pairing pairing) {
  const int64_t multiple = pairing == Pairing::quarter ? 4 : 2;
  return multiple * (random.coin() ? width / multiple : random.integer(1, width / multiple));
}

Shape draw_rows(Random& random, int64_t width) {
  if (width > 1024) return {1, random.integer(1, 2), random.integer(1, 2), width};
  return {random.integer(1, 2), random.integer(1, width > 130 ? 3 : 40),
          random.pick({1, 1, 2, 3, 5, 9}), width};
}

Rounding draw_rope_rounding(Random& random) {
  return random.pick({Rounding::once, Rounding::once, Rounding::each_step});
}

template <NormKind kKind>
Problem norm(Random& random, const Array& x) {
  const NormKind kind = kKind == NormKind::l2 ? random.pick({kKind, NormKind::l2_floor}) : kKind;
  return norm_problem(random, x, draw_norm(random, x, kind));
}

TableSpec draw_tables(Random& random, const Array& x) {
  const Pairing pairing = draw_pairing(random, x.width());
  return {draw_float(random, x.type()),
          pairing,
          random.pick({Table::column, Table::pair}),
          draw_rotary_dim(random, x.width(), pairing),
          random.coin(),
          draw_rope_rounding(random),
          draw_float(random, x.type())};
}

Problem tables(Random& random, const Array& x) {
  return table_problem(random, x, draw_tables(random, x));
}

Problem positions(Random& random, const Array& x) {
  return position_problem(random, x, draw_positions(random, x));
}

Problem quantized(Random& random, const Array& x) {
  const QuantSpec spec = draw_quant(random, x.width());
  const DType smooth = draw_smooth(random, x);
  return quantize_problem(random, x, spec, smooth, draw_float(random, x.type()));
}

Problem dequantized(Random& random, const Array& x) {
  return dequantize_problem(random, x.sizes(), draw_quant(random, x.width()), x.type());
}

Problem rescaled(Random& random, const Array& x) {
  const auto zero_point = [&] { return random.pick({DType::none, DType::int32, DType::f32}); };
  const RescaleSpec spec{draw_float(random, DType::f32),
                         draw_optional(random, x.type()),
                         zero_point(),
                         random.pick({DType::int32, DType::int64}),
                         zero_point(),
                         random.pick({3, 4096, 1 << 23}),
                         random.integer(0, 3) == 0};
  return rescale_problem(random, x.sizes(), spec, x.type());
}

Array draw_like(Random& random, const Array& x, int64_t heads, int64_t width) {
  return bell_array(random, draw_float(random, x.type()),
                    {x.shape[kBatchAxis], x.shape[kTokenAxis], heads, width});
}

Array draw_like(Random& random, const Array& x) {
  return draw_like(random, x, x.shape[kHeadAxis], x.width());
}

Problem added(Random& random, const Array& x) { return add_problem(x, draw_like(random, x)); }

template <bool kAdds, bool kQuantizes>
Problem fused_row(Random& random, const Array& x) {
  const Array residual = kAdds ? draw_like(random, x) : Array();
  const NormSpec spec = draw_norm(random, x, random.pick({NormKind::rms, NormKind::layer}));
  std::optional<QuantSpec> quant;
  if (kQuantizes) quant = draw_quant(random, x.width());
  return fused_row_problem(random, x, residual, spec, quant);
}

QkvSpec draw_qk(Random& random, const Array& x) {
  QkvSpec spec{draw_positions(random, x)};
  spec.rotation.shift = false;
  if (random.integer(0, 3) > 0) spec.norm = draw_norm(random, x, NormKind::rms);
  spec.weight_per_head = random.integer(0, 3) == 0;
  return spec;
}

Problem qk(Random& random, const Array& x) {
  const Array k = draw_like(random, x);
  return qkv_problem(random, x, k, {}, draw_qk(random, x));
}

CacheSpec draw_caches(Random& random, const Array& x) {
  const auto draw_cache = [&] {
    return random.pick(
        {DType::none, x.type(), draw_float(random), DType::fp8_e4m3, DType::fp8_e5m2, DType::int8});
  };
  return {draw_cache(),         draw_cache(),
          random.integer(0, 2), random.pick({1, 3, 16}),
          random.coin(),        random.pick({DType::int32, DType::int64})};
}

Problem cached(Random& random, const Array& x) {
  CacheSpec spec = draw_caches(random, x);
  if (spec.k == DType::none) spec.k = DType::int8;
  const int64_t heads = random.integer(1, 3);
  const int64_t width = random.pick({x.width(), random.integer(1, 200)});
  const Array v = spec.v != DType::none ? draw_like(random, x, heads, width) : Array();
  return cache_problem(random, x, v, spec);
}

Problem qkv(Random& random, const Array& x) {
  QkvSpec spec = draw_qk(random, x);
  spec.cache = draw_caches(random, x);
  const int64_t heads = random.pick<int64_t>({1, 2, x.shape[kHeadAxis], x.width() > 130 ? 3 : 70});
  const Array k = draw_like(random, x, heads, x.width());
  const int64_t v_width = random.pick({x.width(), x.width(), random.integer(1, 200)});
  const Array v = spec.cache.v != DType::none ? draw_like(random, x, heads, v_width) : Array();
  return qkv_problem(random, x, k, v, spec);
}

Problem split_norm(Random& random, const Array& x) {
  const NormSpec spec = draw_norm(random, x, NormKind{static_cast<int32_t>(random.integer(0, 3))});
  return split_norm_problem(random, norm_problem(random, x, spec), spec);
}

Problem split_quantized(Random& random, const Array& x) {
  const QuantSpec spec = draw_row_quant(random);
  const DType smooth = draw_smooth(random, x);
  const DType rounded_to = draw_float(random, x.type());
  return split_quantize_problem(random, quantize_problem(random, x, spec, smooth, rounded_to), spec,
                                rounded_to);
}

// ---- Activations and gates

Activation draw_kind(Random& random) {
  return random.coin() ? Activation::silu : Activation{static_cast<int32_t>(random.integer(0, 5))};
}

GateSpec draw_gate(Random& random, const Array& x) {
  return {draw_kind(random), random.coin(), draw_float(random, x.type())};
}

Array draw_x_scale(Random& random, const Array& x) {
  Shape shape = x.sizes();
  for (int64_t& size : shape)
    size = random.integer(0, &size == &shape.back() ? 5 : 1) == 0 ? 1 : size;
  shape[kBatchAxis] = shape[kTokenAxis] > 1 ? x.shape[kBatchAxis] : 1;
  return bell_array(random, draw_float(random, x.type()), shape);
}

RowWork draw_activated(Random& random, const Array& x) {
  return activation_problem(random, x, draw_activation(random, x));
}

RowWork draw_gated(Random& random, const Array& x) {
  const NormSpec norm = draw_norm(random, x, NormKind::rms);
  return gated_norm_problem(random, x, norm, draw_gate(random, x));
}

// As often as not it has no x_scale, or not even a residual, for the quantiser's other options.
template <bool kAlwaysScaled>
RowWork draw_scaled(Random& random, const Array& x) {
  const int64_t operands = kAlwaysScaled ? 2 : random.pick({0, 1, 2, 2});
  const Array residual = operands > 0 ? draw_like(random, x) : Array();
  const Array x_scale = operands > 1 ? draw_x_scale(random, x) : Array();
  const NormKind kind = random.pick({NormKind::rms, NormKind::layer});
  return scaled_norm_problem(random, x, residual, x_scale, draw_norm(random, x, kind));
}

template <RowWork (*kDraw)(Random&, const Array&)>
Problem in_floats(Random& random, const Array& x) {
  return kDraw(random, x);
}

template <RowWork (*kDraw)(Random&, const Array&)>
Problem in_codes(Random& random, const Array& x) {
  const RowWork work = kDraw(random, x);
  const QuantSpec spec = draw_quant(random, x.width());
  const DType smooth = draw_smooth(random, x);
  return quantizing(random, work, spec, smooth, random.integer(0, 2) == 0);
}

Problem scaled_sum(Random& random, const Array& x) {
  const Array residual = draw_like(random, x);
  return scaled_add_problem(x, residual, draw_x_scale(random, x));
}

// ---- Softmax and the loss

Problem softmaxed(Random& random, const Array& x) {
  return softmax_problem(x, draw_softmax(random, x));
}
Problem loss(Random& random, const Array& x) { return loss_problem(random, x, draw_loss(random)); }

Problem split_softmax(Random& random, const Array& x) {
  const SoftmaxSpec spec = draw_softmax(random, x);
  return split_softmax_problem(random, softmax_problem(x, spec), spec);
}

template <bool kBackward>
Problem split_loss(Random& random, const Array& x) {
  LossSpec spec = draw_loss(random);
  spec.keeps_stats = false;
  Problem whole = loss_problem(random, x, spec);
  if (kBackward) whole = loss_gradient_problem(random, whole, spec, draw_float(random, x.type()));
  return split_loss_problem(random, whole, spec, kBackward);
}

// ---- Gradients

// With `sums`, at least one summed gradient, and perhaps no dx.
GradientSpec draw_wanted(Random& random, const Array& x, bool sums) {
  const auto seldom = [&] {
    return random.integer(0, 3) == 0 ? draw_float(random, x.type()) : DType::none;
  };
  GradientSpec wanted{draw_float(random, x.type()), seldom(), seldom()};
  if (!sums) return wanted;
  if (random.integer(0, 3) == 0) wanted.dx = DType::none;
  wanted.first = draw_optional(random, x.type());
  if (wanted.first == DType::none || random.coin()) wanted.second = draw_float(random, x.type());
  for (const int axis : {kBatchAxis, kTokenAxis, kHeadAxis}) {
    if (random.integer(0, 3) == 0) wanted.summed[axis] = x.shape[axis];
  }
  return wanted;
}

template <bool kSums>
Problem norm_gradient(Random& random, const Array& x) {
  const NormSpec spec = draw_norm(random, x, NormKind{static_cast<int32_t>(random.integer(0, 3))});
  const Problem forward = norm_problem(random, x, spec);
  return norm_gradient_problem(random, forward, spec, draw_wanted(random, x, kSums));
}

template <bool kSums>
Problem gated_gradient(Random& random, const Array& x) {
  const NormSpec norm = draw_norm(random, x, NormKind::rms);
  const GateSpec gate = draw_gate(random, x);
  const Problem forward = gated_norm_problem(random, x, norm, gate);
  GradientSpec wanted = draw_wanted(random, x, kSums);
  wanted.partner = draw_optional(random, x.type());
  return gated_norm_gradient_problem(random, forward, norm, gate, wanted);
}

Problem scaled_sum_gradient(Random& random, const Array& x) {
  const Problem forward = scaled_sum(random, x);
  return scaled_add_gradient_problem(random, forward, draw_wanted(random, x, true));
}

Problem activation_gradient(Random& random, const Array& x) {
  const ActivationSpec spec = draw_activation(random, x);
  const Problem forward = activation_problem(random, x, spec);
  return activation_gradient_problem(
      random, forward, spec,
      {.dx = draw_float(random, x.type()), .partner = draw_optional(random, x.type())});
}

Problem softmax_gradient(Random& random, const Array& x) {
  const SoftmaxSpec spec = draw_softmax(random, x);
  const DType dx = draw_float(random, x.type());
  return softmax_gradient_problem(random, softmax_problem(x, spec), spec, dx);
}

Problem loss_gradient(Random& random, const Array& x) {
  const LossSpec spec = draw_loss(random);
  const Problem forward = loss_problem(random, x, spec);
  return loss_gradient_problem(random, forward, spec, draw_float(random, x.type()));
}

template <bool kSums>
Problem table_gradient(Random& random, const Array& x) {
  const TableSpec spec = draw_tables(random, x);
  const Problem forward = table_problem(random, x, spec);
  return table_gradient_problem(random, forward, spec, draw_wanted(random, x, kSums));
}

Problem position_gradient(Random& random, const Array& x) {
  const PositionSpec spec = draw_positions(random, x);
  return position_gradient_problem(random, position_problem(random, x, spec), spec);
}

Problem qk_gradient(Random& random, const Array& x) {
  const Array k = draw_like(random, x, random.integer(1, 3), x.width());
  const QkvSpec spec = draw_qk(random, x);
  const Problem forward = qkv_problem(random, x, k, {}, spec);
  return qk_gradient_problem(random, forward, spec, draw_wanted(random, x, true));
}

constexpr Family kFamilies[] = {
    {"rms_norm", norm<NormKind::rms>},
    {"layer_norm", norm<NormKind::layer>},
    {"l2_norm", norm<NormKind::l2>},
    {"apply_rope", tables, 2},
    {"rope", positions, 2},
    {"quantize", quantized},
    {"dequantize", dequantized},
    {"rescale", rescaled},
    {"add", added},
    {"add+norm", fused_row<true, false>},
    {"norm+quantize", fused_row<false, true>},
    {"add+norm+quantize", fused_row<true, true>},
    {"qk_norm_rope", qk, 2},
    {"qk_norm_rope+cache", qkv, 2, false},
    {"write_cache", cached, 1, false},
    {"activate", in_floats<draw_activated>},
    {"activate+quantize", in_codes<draw_activated>},
    {"gated norm", in_floats<draw_gated>},
    {"gated norm+quantize", in_codes<draw_gated>},
    {"scaled add", scaled_sum},
    {"scaled add+norm", in_floats<draw_scaled<true>>},
    {"scaled add+norm+quantize", in_codes<draw_scaled<false>>},
    {"softmax", softmaxed},
    {.name = "cross_entropy", .draw = loss, .by_columns = false},
    {"split softmax", split_softmax},
    {.name = "split cross_entropy", .draw = split_loss<false>, .by_columns = false},
    {"split norm", split_norm},
    {"split quantize", split_quantized},
    {"norm backward", norm_gradient<false>},
    {"norm backward+sums", norm_gradient<true>, 1, false},
    {"gated norm backward", gated_gradient<false>},
    {"gated norm backward+sums", gated_gradient<true>, 1, false},
    {"scaled add backward", scaled_sum_gradient, 1, false},
    {"activate backward", activation_gradient},
    {"softmax backward", softmax_gradient},
    {"cross_entropy backward", loss_gradient},
    {"split cross_entropy backward", split_loss<true>},
    {"apply_rope backward", table_gradient<false>, 2},
    {"apply_rope backward+sums", table_gradient<true>, 2, false},
    {"rope backward", position_gradient, 2},
    {"qk_norm_rope backward", qk_gradient, 2, false},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

DType draw_float(Random& random) { return random.pick({DType::f32, DType::f16, DType::bf16}); }

DType draw_float(Random& random, DType usual) { return random.coin() ? usual : draw_float(random); }

Pairing draw_pairing(Random& random, int64_t width) {
  const Pairing pairing =
      random.pick({Pairing::half, Pairing::interleave, Pairing::quarter, Pairing::interleave_half});
  return pairing == Pairing::quarter && width < 4 ? Pairing::half : pairing;
}

NormSpec draw_norm(Random& random, const Array& x, NormKind kind) {
  NormSpec spec{
      .kind = kind, .eps = random.pick({1e-6F, 1e-5F, 0.25F}), .out = draw_float(random, x.type())};
  if (kind != NormKind::rms && kind != NormKind::layer) return spec;
  spec.weight = draw_optional(random, x.type());
  if (kind == NormKind::layer || random.coin()) spec.bias = draw_optional(random, x.type());
  spec.weight_offset = random.pick({0.0F, 0.0F, 1.0F});
  spec.rounding = random.pick({Rounding::once, Rounding::once, Rounding::before_weight});
  spec.statistics = random.coin();
  return spec;
}

ActivationSpec draw_activation(Random& random, const Array& x) {
  ActivationSpec spec{{.kind = draw_kind(random)}, draw_optional(random, x.type())};
  ActivateArgs& options = spec.options;
  spec.out = draw_float(random, x.type());
  if (options.kind == Activation::silu) options.alpha = random.pick({1.0F, 1.0F, 1.702F});
  options.rounding =
      random.pick({Rounding::once, Rounding::once, Rounding::before_up, Rounding::each_step});
  const bool limited = random.integer(0, 2) == 0;
  if (limited && random.coin()) options.x_limit = 1.5F;
  if (limited && random.coin()) options.activation_limit = 0.75F;
  if (spec.up == DType::none) return spec;
  if (limited && random.coin()) options.up_limit = 1.25F;
  if (limited && random.coin()) options.up_offset = 1;
  if (spec.up == x.type()) spec.packing = Packing{static_cast<int>(random.integer(0, 3))};
  return spec;
}

SoftmaxSpec draw_softmax(Random& random, const Array& x) {
  return {random.pick({1.0F, 1.0F, 0.0884F, 3.3F, -2.0F}), random.coin(),
          draw_float(random, x.type())};
}

LossSpec draw_loss(Random& random) {
  LossSpec spec{{.ignore_index = random.pick<int64_t>({kIgnoreIndex, kIgnoreIndex, 0}),
                 .label_smoothing = random.pick({0.0F, 0.0F, 0.1F}),
                 .scale = random.pick({1.0F, 1.0F, 0.0625F, 3.3F}),
                 .z_loss = random.pick({0.0F, 0.0F, 1e-4F})},
                random.pick({DType::int32, DType::int64}),
                random.coin(),
                random.coin()};
  if (random.integer(0, 2) == 0) spec.options.softcap = random.pick({2.0F, 30.0F});
  return spec;
}

PositionSpec draw_positions(Random& random, const Array& x) {
  const Pairing pairing = draw_pairing(random, x.width());
  const int64_t pairs = draw_rotary_dim(random, x.width(), pairing) / 2;
  const int64_t num_axes = random.pick({1, 1, 3});
  std::vector<double> frequencies;
  std::vector<int32_t> axes;
  for (int64_t k = 0; k < pairs; ++k) {
    const double fraction = random.uniform(0.5, 1);
    frequencies.push_back(std::ldexp(fraction, static_cast<int>(-16 * k / pairs)));
    axes.push_back(static_cast<int32_t>(random.integer(0, num_axes - 1)));
  }
  const Rope rope =
      Rope::from_frequencies({x.width(), frequencies, axes, num_axes, random.pick({1.0, 1.2}),
                              pairing, random.pick({Angles::exact, Angles::exact, Angles::f32})});
  return {rope,
          random.pick({DType::int32, DType::int64}),
          random.pick<int64_t>({100, int64_t{1} << 20, int64_t{1} << 31}),
          random.integer(0, 3) == 0,
          draw_rope_rounding(random),
          draw_float(random, x.type())};
}

Shape draw_shape(Random& random, int64_t min_width) {
  const int64_t width =
      random.pick({random.integer(1, 130), random.integer(1, 130),
                   random.pick<int64_t>({64, 80, 96, 128, 256, 513, 769, 896, 1024}),
                   random.pick<int64_t>({1025, 2050, 3584, 4096, 8200, 16390})});
  return draw_rows(random, std::max(min_width, width));
}

Shape draw_aligned_shape(Random& random) {
  return draw_rows(
      random, random.pick({8 * random.integer(1, 40), int64_t{8} << random.integer(0, 7),
                           random.pick<int64_t>({1032, 3072, 8192, 8208, 16384, 16400, 20480})}));
}

}  // namespace mortar::tools
