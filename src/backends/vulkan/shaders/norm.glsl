// n = (x * 2^-exponent - pivot - offset) * scale;  y = n * (weight + weight_offset) + bias
// With kStepwiseNorm, n and its product are each rounded to x's type.
//
// Needs x_load and weight_load. Every invocation of the workgroup must measure together.
#include "stats.glsl"

uint norm_kind() { return option(kNormKind) - 1; }
bool centres() { return norm_kind() == MORTAR_NORM_LAYER; }
bool is_l2() { return norm_kind() == MORTAR_NORM_L2 || norm_kind() == MORTAR_NORM_L2_FLOOR; }

// Each is the high and the low part of a sum, then of a sum of squares.
shared vec4 partial_moments[kWorkgroup];
shared bool is_unsettled;

vec4 added_moments(vec4 a, vec4 b) {
  Wide sum = centres() ? accumulated(Wide(a.x, a.y), Wide(b.x, b.y)) : Wide(0, 0);
  Wide squares = accumulated(Wide(a.z, a.w), Wide(b.z, b.w));
  return vec4(sum.high, sum.low, squares.high, squares.low);
}

// A subgroup's own sum would be neither compensated nor in an order that the width alone decides
// (N6).
vec4 team_moments(vec4 own) {
  uint self = gl_LocalInvocationIndex;
  uint lane = lane_in(call.team);
  for (uint distance = call.team; distance > 1; distance /= 2) {
    if (lane >= distance / 2 && lane < distance) partial_moments[self] = own;
    barrier();
    if (lane < distance / 2) own = added_moments(own, partial_moments[self + distance / 2]);
  }
  if (lane == 0) partial_moments[self] = own;
  barrier();
  return partial_moments[self - lane];
}

vec4 centred(vec4 x, int exponent, float pivot) {
  vec4 near_one = x * power_of_two(-exponent);
  return centres() ? near_one - pivot : near_one;
}

WideChunk centred_exactly(vec4 x, int exponent, float pivot) {
  return exact_sum(x * power_of_two(-exponent), vec4(-pivot));
}

vec4 own_moments(Line x, uint width, int exponent, float pivot) {
  WideChunk sum = wide(vec4(0));
  WideChunk squares = sum;
  Walk walk = walk_of(width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
    vec4 loaded = x_load(x, span);
    bvec4 counts = moves_vectors() ? bvec4(true) : columns_in(span);
    WideChunk value = wide(mix(vec4(0), centred(loaded, exponent, pivot), counts));
    WideChunk square = wide(value.high * value.high);
    if (has(kCareful)) {
      value.low = mix(vec4(0), centred_exactly(loaded, exponent, pivot).low, counts);
      square.low = exact_product(value.high, value.high).low + 2 * value.high * value.low;
    }
    sum = accumulated(sum, value);
    squares = accumulated(squares, square);
  } while (advance(walk));
  mat4 lanes = transpose(mat4(sum.high, sum.low, squares.high, squares.low));
  return added_moments(added_moments(lanes[0], lanes[1]), added_moments(lanes[2], lanes[3]));
}

// Most rows take one pass. One whose squares leave f32's range is scaled for another (N5), and one
// whose mean is large is centred for up to two more (N4).
Spread spread_of(Line x, uint width) {
  Spread spread = Spread(0, 0, Wide(0, 0), Wide(0, 0), Wide(call.width, 0));
  Wide share = Wide(call.share_high, call.share_low);
  bool settled = width == 0;
  for (int pass = 0;; ++pass) {
    if (gl_LocalInvocationIndex == 0) is_unsettled = false;
    vec4 total = team_moments(own_moments(x, settled ? 0 : width, spread.exponent, spread.pivot));
    if (!settled) {
      spread.variance = times(tidied(Wide(total.z, total.w)), share);
      if (centres()) {
        spread.offset = times(tidied(Wide(total.x, total.y)), share);
        spread.variance = plus(spread.variance, negated(times(spread.offset, spread.offset)));
      }
      float offset = spread.offset.high;
      int size = exponent_of(total.z);
      if (pass == 0 && (size < -30 || size > 90)) {
        spread.exponent = size > 127 ? 80 : (size < -126 ? -100 : size / 2);
      } else if (centres() && pass < 3 && size <= 127 &&
                 8 * offset * offset > spread.variance.high) {
        spread.pivot += offset;
      } else {
        settled = true;
      }
    }
    if (!settled) is_unsettled = true;
    barrier();
    bool again = is_unsettled;
    barrier();
    if (!again) return spread;
  }
}

struct Measure {
  Spread spread;
  Wide scale;
  float inv_std;
  bool careful;
};

// 1 / sqrt(size + eps), with both brought near 1 by the larger one's exponent.
Measure measure_of(Spread spread) {
  Wide size = is_l2() ? times(spread.variance, spread.count) : spread.variance;
  bool is_zero = size.high <= 0;
  int own_exponent = exponent_of(size.high) >> 1;
  int exponent = spread.exponent + own_exponent;
  int larger = is_zero ? call.eps_exponent : max(exponent, call.eps_exponent);
  Wide eps = scaled(Wide(call.eps_high, call.eps_low), 2 * (call.eps_exponent - larger));
  Wide own =
      is_zero ? Wide(0, 0) : scaled(scaled(size, -2 * own_exponent), 2 * (exponent - larger));
  Wide total = plus(own, eps);
  if (norm_kind() == MORTAR_NORM_L2_FLOOR) total = own.high > eps.high ? own : eps;
  Wide root = inverse_root(total);

  // A tiny row may have been scaled far past 1, and its scale would then underflow.
  int surplus = spread.exponent < 0 && is_finite(size.high) ? max(own_exponent, 0) : 0;
  spread.exponent += surplus;
  spread.pivot *= power_of_two(-surplus);
  spread.offset = scaled(spread.offset, -surplus);

  // Where eps leaves a row this faint, f32 lands on rounding ties far more often than by chance.
  bool faint = !is_zero && exponent - larger < -10;
  Measure measure = Measure(spread, scaled(root, min(spread.exponent - larger, 100)),
                            scaled(root, -larger).high, has(kCareful) || faint);
  if (!is_finite(size.high) || total.high == 0) {
    float limit = is_finite(size.high) ? uintBitsToFloat(kInfinityBits) : 0;
    measure.inv_std = is_nan(size.high) ? NAN : limit;
    measure.scale = Wide(measure.inv_std, 0);
    measure.careful = false;
  }
  return measure;
}

vec4 normalized_carefully(Measure measure, vec4 x, vec4 weight, vec4 bias, bool has_bias) {
  WideChunk n = plus(centred_exactly(x, measure.spread.exponent, measure.spread.pivot),
                     chunk_of(negated(measure.spread.offset)));
  WideChunk y = times(n, chunk_of(measure.scale));
  uint x_dtype = option(kInput);
  if (has(kStepwiseNorm)) y = wide(rounded(x_dtype, ready_to_round(x_dtype, y)));
  y = times(y, exact_sum(weight, vec4(call.weight_offset)));
  if (has(kStepwiseNorm) && has_bias) y = wide(rounded(x_dtype, ready_to_round(x_dtype, y)));
  return ready_to_round(option(kValueType), plus(y, wide(bias)));
}

// The host passes no weight offset without a weight.
vec4 normalized(Measure measure, vec4 x, vec4 weight, vec4 bias, bool has_bias) {
  vec4 y = centred(x, measure.spread.exponent, measure.spread.pivot);
  if (centres()) y -= measure.spread.offset.high;
  y *= measure.scale.high;
  if (has(kStepwiseNorm)) y = rounded(option(kInput), y);
  if (has(kWeight)) y *= weight + call.weight_offset;
  if (has_bias) y = (has(kStepwiseNorm) ? rounded(option(kInput), y) : y) + bias;
  if (!measure.careful) return y;
  // The wide sums lose the sign of a zero.
  vec4 better = normalized_carefully(measure, x, weight, bias, has_bias);
  return mix(better, y, equal(magnitude_bits(better) | magnitude_bits(y), uvec4(0)));
}
