// y = min(f(min(x, x_limit)), activation_limit) * (clamp(up, -up_limit, up_limit) + up_offset)
// `before_up` rounds the first factor to x's type. `each_step` rounds both, and silu's alpha * x
// and its sigmoid too. Reads x and up, and writes y, once each.
#include "wide.glsl"
#include "curves.glsl"
#include "stats.glsl"

INPUT(x, kInput)
INPUT(up, kUp)
OUTPUT(y, kOut)
RECORDS(stats, kStats)

// A value needs nothing of the rest of its row.
#define Measure bool
Measure begin_row(Row row) { return true; }

// A NaN stays.
vec4 limited(vec4 x, float least, float most) {
  return has(kLimited) ? mix(clamp(x, least, most), x, is_nan(x)) : x;
}

vec4 value_of(Row row, Measure measure, Span span, bool rounds) {
  const float kLeast = -uintBitsToFloat(kInfinityBits);
  uint dtype = option(kInput);
  bool each_step = option(kRounding) == MORTAR_ROUNDING_EACH_STEP;
  bool in_steps = each_step && option(kCurve) == MORTAR_ACTIVATION_SILU;
  vec4 x = limited(x_load(line_of(kInput, row), span), kLeast, call.x_limit);
  vec4 y = curve_at(in_steps ? MORTAR_ACTIVATION_SIGMOID : option(kCurve),
                    in_steps ? 1 : call.alpha, in_steps ? rounded(dtype, call.alpha * x) : x);
  if (in_steps) y = x * rounded(dtype, y);
  y = limited(y, kLeast, call.activation_limit);
  if (has(kRounding)) y = rounded(dtype, y);
  if (has(kUp)) {
    vec4 up = limited(up_load(line_of(kUp, row), span), -call.up_limit, call.up_limit);
    if (has(kLimited) && call.up_offset != 0) up += call.up_offset;
    y *= each_step ? rounded(dtype, up) : up;
  }
  return rounds ? rounded(option(kValueType), y) : y;
}
