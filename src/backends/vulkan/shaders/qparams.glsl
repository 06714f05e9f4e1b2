// A group's range, and its scale and codes in the f32 steps of core/qparams.h.
#include "totals.glsl"

const float kMinScale = 1.17549435e-38;
const float kMaxScale = 3.40282347e38;

const uint kReciprocal = 0, kDivide = 1, kShifted = 2, kShiftedWide = 3;

// ---- Ranges

// The bits of the largest negative and positive magnitudes. Infinity and then NaN come last.
uvec2 widened(uvec2 extent, vec4 x) {
  uvec4 negative = max(floatBitsToUint(x), 0x80000000u) - 0x80000000u;
  uvec4 positive = uvec4(max(floatBitsToInt(x), 0));
  uvec4 both = max(uvec4(negative.xy, positive.xy), uvec4(negative.zw, positive.zw));
  return max(extent, max(both.xz, both.yw));
}

vec2 group_range(uvec2 extent) {
  uvec2 total = group_total(extent, false);
  return uintBitsToFloat(uvec2(total.x != 0 ? total.x | 0x80000000u : 0, total.y));
}

// ---- Scales

struct QParams {
  float scale;
  float zero;
};

float bounded(float scale, float least) { return clamp(max(scale, least), kMinScale, kMaxScale); }

// The scheme's range over its steps, even where hi - lo overflows.
float raw_scale(float lo, float hi) {
  uint scheme = option(kScheme);
  float steps = call.quant_max - call.quant_min;
  vec2 top = is_finite(hi - lo) ? vec2(hi - lo, 0) : vec2(hi, lo);
  vec2 bottom = vec2(steps);
  if (scheme == MORTAR_SCHEME_SYMMETRIC || scheme == MORTAR_SCHEME_TORCHAO_SYMMETRIC ||
      scheme == MORTAR_SCHEME_DECOMPOSED_SYMMETRIC) {
    top = vec2(max(max(-lo, hi), scheme == MORTAR_SCHEME_DECOMPOSED_SYMMETRIC ? call.quant_eps : 0),
               0);
    bottom = vec2(scheme == MORTAR_SCHEME_TORCHAO_SYMMETRIC ? steps * 0.5 : call.quant_max);
  } else if (scheme == MORTAR_SCHEME_TORCHAO_NO_CLIPPING) {
    top = vec2(hi, lo);
    bottom = vec2(call.quant_max, call.quant_min);
  }
  vec2 parts = vec2(divided(top.x, bottom.x), divided(top.y, bottom.y));
  return min(
      scheme == MORTAR_SCHEME_TORCHAO_NO_CLIPPING ? max(parts.x, parts.y) : parts.x - parts.y,
      kMaxScale);
}

Wide ratio(Wide a, Wide b) {
  float guess = divided(a.high, b.high);
  return exact_sum(guess, divided(plus(a, negated(times(wide(guess), b))).high, b.high));
}

// The scheme's f64 steps, in pairs of f32. The zero point is not yet clamped or rounded.
QParams executorch_cpu(vec2 range) {
  float least = call.quant_min;
  float most = call.quant_max;
  // Lengths are in units of 2^unit, so that no sum overflows and no low part is flushed.
  int unit = exponent_of(max(-range.x, range.y));
  Wide step = ratio(exact_sum(scaled(range.y, -unit), scaled(-range.x, -unit)), wide(most - least));
  float raw = min(scaled(step.high, unit), kMaxScale);
  bool empty = floatBitsToUint(abs(raw)) <= 1u << 21;  // 1 / raw overflows
  if (empty) raw = 0.1;
  float scale = bounded(raw, call.quant_eps);
  bool stretched = raw < scale || (raw == call.quant_eps && step.low < 0);
  if (stretched) {
    float span = scale * (most - least);
    vec2 grown = range * divided(scale, raw);
    range = vec2(range.y == 0 ? -span : grown.x, range.x == 0 ? span : grown.y);
  } else if (empty) {
    range = vec2(0);
  }
  if (stretched || empty) {
    unit = exponent_of(scale);
    step = wide(scaled(scale, -unit));
  }
  Wide below = ratio(wide(scaled(-range.x, -unit)), step);
  Wide above = ratio(wide(scaled(range.y, -unit)), step);
  bool from_low = plus(plus(above, negated(below)), wide(abs(least) - abs(most))).high < 0;
  return QParams(scale,
                 (from_low ? plus(wide(least), below) : plus(wide(most), negated(above))).high);
}

QParams choose_qparams(vec2 range) {
  uint scheme = option(kScheme);
  float least = call.quant_min;
  float most = call.quant_max;
  float lo = range.x;
  float hi = range.y;
  float raw = raw_scale(lo, hi);
  if (scheme == MORTAR_SCHEME_EXECUTORCH && floatBitsToUint(abs(raw)) <= 1u << 21)
    raw = 0.1;  // 1 / raw overflows
  if (scheme == MORTAR_SCHEME_ONNX && hi == lo) raw = 1;
  float scale = bounded(raw, scheme == MORTAR_SCHEME_DECOMPOSED_SYMMETRIC ? 0 : call.quant_eps);
  if (scheme == MORTAR_SCHEME_EXECUTORCH && raw < scale) {
    float span = scale * (most - least);
    vec2 grown = range * divided(scale, raw);
    lo = range.y == 0 ? -span : (range.x == 0 ? 0 : grown.x);
    hi = range.x == 0 ? span : (range.y == 0 ? 0 : grown.y);
  }

  vec2 ends = vec2(divided(lo, scale), divided(hi, scale));
  bool from_low = true;
  if (scheme == MORTAR_SCHEME_EXECUTORCH)
    from_low = abs(least) - abs(ends.x) < abs(most) - abs(ends.y);
  if (scheme == MORTAR_SCHEME_DECOMPOSED_ASYMMETRIC)
    from_low = (least + ends.x) + (most + ends.y) > 0;
  float zero = from_low ? least - (scheme == MORTAR_SCHEME_ASYMMETRIC ? roundEven(ends.x) : ends.x)
                        : most - ends.y;
  if (scheme == MORTAR_SCHEME_TORCHAO_SYMMETRIC || scheme == MORTAR_SCHEME_TORCHAO_NO_CLIPPING)
    zero = trunc((least + most + 1) * 0.5);
  if (scheme == MORTAR_SCHEME_EXECUTORCH_CPU) {
    QParams chosen = executorch_cpu(range);
    scale = chosen.scale;
    zero = chosen.zero;
  }
  bool finite = is_finite(range.x) && is_finite(range.y);
  if (scheme == MORTAR_SCHEME_SYMMETRIC || scheme == MORTAR_SCHEME_DECOMPOSED_SYMMETRIC || !finite)
    zero = 0;
  // No zero point is -0. A driver may keep the sign even through an integer.
  uint bits = floatBitsToUint(roundEven(clamp(zero, least, most)));
  return QParams(finite ? scale : NAN, uintBitsToFloat(bits == 1u << 31 ? 0 : bits));
}

// NaN for one that the host would have refused.
float usable_scale(uint bits) {
  if (bits >= floatBitsToUint(kMinScale) && bits < kInfinityBits) return uintBitsToFloat(bits);
  faults[kBadScale] = 1;
  return NAN;
}

// ---- Codes

// Two factors whose product is 1 / scale. Where that reciprocal is subnormal, it is kept from being
// flushed, and adding the least normal number rounds it as f32 does.
vec2 inverse_of(float scale) {
  float shrink = power_of_two(scale > 1e18 ? -64 : 0);
  Wide inverse = quotient(1.0, scale * shrink);
  float least = kMinScale * (scale > 1e18 ? power_of_two(64) : 1);
  return vec2(shrink,
              inverse.high < least ? plus(inverse, wide(least)).high - least : inverse.high);
}

ivec4 encode(QParams params, vec2 inverse, vec4 x) {
  vec4 level = x * inverse.x * inverse.y;
  bool has_scale = !is_nan(params.scale);
  if (is_fp8(option(kCodeType)))
    return has_scale ? ivec4(to_fp8(option(kCodeType), level)) : ivec4(0);

  uint rule = option(kCodeRule);
  vec4 code = rule == kShifted ? roundEven(level + params.zero) : roundEven(level) + params.zero;
  if (rule == kDivide || rule == kShiftedWide) {
    WideChunk exact = quotient(x, vec4(params.scale));
    code = rule == kDivide
               ? roundEven(exact.high) + params.zero
               : roundEven(ready_to_round(MORTAR_F16, plus(exact, wide(vec4(params.zero)))));
  }
  code = clamp(code, call.quant_min, call.quant_max);
  return ivec4(mix(code, vec4(params.zero), has_scale ? is_nan(x) : bvec4(true)));
}
