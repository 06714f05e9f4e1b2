#include "problems/families.h"

#include <algorithm>

#include "core/formats.h"

namespace mortar::tools {
namespace {

DType draw_optional(Random& random, DType usual) {
  return random.integer(0, 3) == 0 ? DType::none : draw_float(random, usual);
}

int64_t draw_rotary_dim(Random& random, int64_t width, Pairing pairing) {
  const int64_t multiple = pairing == Pairing::quarter ? 4 : 2;
  return multiple * (random.coin() ? width / multiple : random.integer(1, width / multiple));
}

Rounding draw_rope_rounding(Random& random) {
  return random.pick({Rounding::once, Rounding::once, Rounding::each_step});
}

template <NormKind kKind>
Problem norm(Random& random, const Array& x) {
  const NormKind kind = kKind == NormKind::l2 ? random.pick({kKind, NormKind::l2_floor}) : kKind;
  return norm_problem(random, x, draw_norm(random, x, kind));
}

Problem tables(Random& random, const Array& x) {
  const Pairing pairing = draw_pairing(random, x.width());
  return table_problem(
      random, x,
      {draw_float(random, x.type()), pairing, random.pick({Table::column, Table::pair}),
       draw_rotary_dim(random, x.width(), pairing), random.coin(), draw_rope_rounding(random),
       draw_float(random, x.type())});
}

Problem positions(Random& random, const Array& x) {
  return position_problem(random, x, draw_positions(random, x));
}

Problem quantized(Random& random, const Array& x) {
  const QuantSpec spec = draw_quant(random, x.width());
  const DType smooth = random.integer(0, 2) == 0 ? draw_float(random, x.type()) : DType::none;
  return quantize_problem(random, x, spec, smooth, draw_float(random, x.type()));
}

Problem dequantized(Random& random, const Array& x) {
  return dequantize_problem(random, x.sizes(), draw_quant(random, x.width()), x.type());
}

Problem norm_quantized(Random& random, const Array& x) {
  NormSpec spec = draw_norm(random, x, random.pick({NormKind::rms, NormKind::layer}));
  spec.quant = draw_quant(random, x.width());
  return norm_problem(random, x, spec);
}

constexpr Family kFamilies[] = {
    {"rms_norm", norm<NormKind::rms>},
    {"layer_norm", norm<NormKind::layer>},
    {"l2_norm", norm<NormKind::l2>},
    {"apply_rope", tables, 2},
    {"rope", positions, 2},
    {"quantize", quantized},
    {"dequantize", dequantized},
    {"norm+quantize", norm_quantized},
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

QuantSpec draw_quant(Random& random, int64_t width) {
  QuantSpec spec{.is_static = random.integer(0, 3) == 0,
                 .zero_point = random.pick({DType::int32, DType::f32})};
  Quant& quant = spec.quant;
  quant.dtype =
      random.pick({DType::int8, DType::int8, DType::uint8, DType::fp8_e4m3, DType::fp8_e5m2});
  if (quant.dtype == DType::int8) quant.scheme = Scheme{static_cast<int32_t>(random.integer(0, 7))};
  if (quant.dtype == DType::uint8) {
    quant.scheme = random.pick({Scheme::asymmetric, Scheme::torchao_symmetric, Scheme::executorch,
                                Scheme::decomposed_asymmetric, Scheme::onnx});
  }
  if (!core::is_fp8(quant.dtype) && random.integer(0, 2) == 0) {
    if (quant.dtype == DType::int8 && random.coin()) quant.quant_min = random.pick({-127, -8});
    if (random.coin()) quant.quant_max = random.pick({7, 15});
  }
  if (random.integer(0, 4) == 0) quant.eps = 0.02F;
  if (random.coin()) {
    quant.group_size = random.integer(1, width);
    while (width % quant.group_size != 0) --quant.group_size;
  }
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

Shape draw_shape(Random& random, int64_t least_width) {
  const int64_t width = std::max(
      least_width, random.pick({random.integer(1, 130), random.integer(1, 130),
                                random.pick<int64_t>({64, 80, 96, 128, 256, 513, 769, 896, 1024}),
                                random.pick<int64_t>({1025, 2050, 3584, 4096, 8200, 16390})}));
  if (width > 1024) return {1, random.integer(1, 2), random.integer(1, 2), width};
  return {random.integer(1, 2), random.integer(1, width > 130 ? 3 : 40),
          random.pick({1, 1, 2, 3, 5, 9}), width};
}

}  // namespace mortar::tools
