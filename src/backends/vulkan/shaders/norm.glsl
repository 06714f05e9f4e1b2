// n = (x * 2^-exponent - pivot - offset) * scale;  y = n * (weight + weight_offset) + bias
// With kStepwiseNorm, n and its product are each rounded to x's type.
//
// Needs x_load, and with GATED gate_at. Every invocation of the workgroup must measure together.
#include "stats.glsl"

uint norm_kind() { return option(kNormKind) - 1; }
bool centres() { return norm_kind() == MORTAR_NORM_LAYER; }
bool is_l2() { return norm_kind() == MORTAR_NORM_L2 || norm_kind() == MORTAR_NORM_L2_FLOOR; }

shared bool needs_another_pass;

// Of the values, then of their squares.
bool needs_first_sum() { return centres(); }
#include "sums.glsl"

vec4 centred(vec4 x, int exponent, float pivot) {
  vec4 near_one = x * power_of_two(-exponent);
  return centres() ? near_one - pivot : near_one;
}

WideChunk centred_exactly(vec4 x, int exponent, float pivot) {
  return exact_sum(x * power_of_two(-exponent), vec4(-pivot));
}

vec4 own_moments(Row row, int exponent, float pivot) {
  Line x = line_of(kInput, row);
  WideChunk sum = wide(vec4(0));
  WideChunk squares = sum;
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
    vec4 loaded = x_load(x, span);
#if GATED
    if (has(kGateFirst)) loaded *= gate_at(row, span);
#endif
    bvec4 counts = moves_vectors() ? bvec4(true) : columns_in(span);
    WideChunk value = wide(mix(vec4(0), centred(loaded, exponent, pivot), counts));
    WideChunk square = wide(value.high * value.high);
    if (has(kExtendedPrecision)) {
      value.low = mix(vec4(0), centred_exactly(loaded, exponent, pivot).low, counts);
      square.low = exact_product(value.high, value.high).low + 2 * value.high * value.low;
    }
    sum = accumulated(sum, value);
    squares = accumulated(squares, square);
  } while (advance(walk));
  return lane_sum(sum, squares);
}

// Most rows take one pass. One whose squares leave f32's range is scaled for another (N5), and one
// whose mean is large is centred for up to two more (N4).
RowVariance variance_of(Row row) {
  RowVariance variance = RowVariance(0, 0, Wide(0, 0), Wide(0, 0), Wide(call.width, 0));
  Wide share = Wide(call.share_high, call.share_low);
  bool is_done = row.width == 0;
  for (int pass = 0;; ++pass) {
    if (gl_LocalInvocationIndex == 0) needs_another_pass = false;
    vec4 total = team_sum(
        own_moments(Row(row.at, is_done ? 0 : row.width), variance.exponent, variance.pivot));
    if (!is_done) {
      variance.value = times(tidied(Wide(total.z, total.w)), share);
      if (centres()) {
        variance.offset = times(tidied(Wide(total.x, total.y)), share);
        variance.value = plus(variance.value, negated(times(variance.offset, variance.offset)));
      }
      float offset = variance.offset.high;
      int size = exponent_of(total.z);
      if (pass == 0 && (size < -30 || size > 90)) {
        variance.exponent = size > 127 ? 80 : (size < -126 ? -100 : size / 2);
      } else if (centres() && pass < 3 && size <= 127 &&
                 8 * offset * offset > variance.value.high) {
        variance.pivot += offset;
      } else {
        is_done = true;
      }
    }
    if (!is_done) needs_another_pass = true;
    barrier();
    bool again = needs_another_pass;
    barrier();
    if (!again) return variance;
  }
}

struct Measure {
  RowVariance variance;
  Wide scale;
  float inv_std;
  bool is_extended;  // it is normalised in pairs of f32
};

// 1 / sqrt(size + eps), with both brought near 1 by the larger one's exponent.
Measure measure_of(RowVariance variance) {
  Wide size = is_l2() ? times(variance.value, variance.count) : variance.value;
  bool is_zero = size.high <= 0;
  int own_exponent = exponent_of(size.high) >> 1;
  int exponent = variance.exponent + own_exponent;
  int larger = is_zero ? call.eps_exponent : max(exponent, call.eps_exponent);
  Wide eps = scaled(Wide(call.eps_high, call.eps_low), 2 * (call.eps_exponent - larger));
  Wide own =
      is_zero ? Wide(0, 0) : scaled(scaled(size, -2 * own_exponent), 2 * (exponent - larger));
  Wide total = plus(own, eps);
  if (norm_kind() == MORTAR_NORM_L2_FLOOR) total = own.high > eps.high ? own : eps;
  Wide root = inverse_root(total);

  // A tiny row may have been scaled far past 1, and its scale would then underflow.
  int surplus = variance.exponent < 0 && is_finite(size.high) ? max(own_exponent, 0) : 0;
  variance.exponent += surplus;
  variance.pivot *= power_of_two(-surplus);
  variance.offset = scaled(variance.offset, -surplus);

  // Where eps leaves a row this small, f32 lands on rounding ties far more often than by chance.
  bool eps_dominates = !is_zero && exponent - larger < -10;
  Measure measure = Measure(variance, scaled(root, min(variance.exponent - larger, 100)),
                            scaled(root, -larger).high, has(kExtendedPrecision) || eps_dominates);
  if (!is_finite(size.high) || total.high == 0) {
    float limit = is_finite(size.high) ? uintBitsToFloat(kInfinityBits) : 0;
    measure.inv_std = is_nan(size.high) ? NAN : limit;
    measure.scale = Wide(measure.inv_std, 0);
    measure.is_extended = false;
  }
  return measure;
}

vec4 normalized_extended(Measure measure, vec4 x, vec4 weight, vec4 bias, bool has_bias) {
  WideChunk n = plus(centred_exactly(x, measure.variance.exponent, measure.variance.pivot),
                     chunk_of(negated(measure.variance.offset)));
  WideChunk y = times(n, chunk_of(measure.scale));
  uint x_dtype = option(kInput);
  if (has(kStepwiseNorm)) y = wide(rounded(x_dtype, ready_to_round(x_dtype, y)));
  y = times(y, exact_sum(weight, vec4(call.weight_offset)));
  if (has(kStepwiseNorm) && has_bias) y = wide(rounded(x_dtype, ready_to_round(x_dtype, y)));
  return ready_to_round(option(kValueType), plus(y, wide(bias)));
}

// The host passes no weight offset without a weight.
vec4 normalized(Measure measure, vec4 x, vec4 weight, vec4 bias, bool has_bias) {
  vec4 y = centred(x, measure.variance.exponent, measure.variance.pivot);
  if (centres()) y -= measure.variance.offset.high;
  y *= measure.scale.high;
  if (has(kStepwiseNorm)) y = rounded(option(kInput), y);
  if (has(kWeight)) y *= weight + call.weight_offset;
  if (has_bias) y = (has(kStepwiseNorm) ? rounded(option(kInput), y) : y) + bias;
  if (!measure.is_extended) return y;
  // The wide sums lose the sign of a zero.
  vec4 better = normalized_extended(measure, x, weight, bias, has_bias);
  return mix(better, y, equal(magnitude_bits(better) | magnitude_bits(y), uvec4(0)));
}
