// u = factor * x, or with a cap tanh(factor * x). One pass finds a row's peak, and a second sums
// e^((u - peak) * gain) from the cache. Every invocation of the workgroup must measure together.
#include "wide.glsl"
#include "logits.glsl"
#include "totals.glsl"

INPUT(x, kInput)
RECORDS(stats, kStats)

// Of the exponentials, then of the depths.
bool needs_first_sum() { return true; }
#include "sums.glsl"

vec4 logits_at(Row row, Span span) {
  vec4 u = x_load(line_of(kInput, row), span) * call.factor;
  return kMayCap && has(kCapped) ? tanh_of(u) : u;
}

// Integers in the order of the floats that have these bits.
uvec4 ordered(uvec4 bits) { return bits ^ (uvec4(ivec4(bits) >> 31) | 0x80000000u); }

float peak_of(Row row) {
  uvec4 most = uvec4(0);
  Walk walk = walk_of(row.width);
  do {
    if (!is_idle(walk)) most = max(most, ordered(floatBitsToUint(logits_at(row, span_of(walk)))));
  } while (advance(walk));
  uint peak = group_total(uvec2(max(max(most.x, most.y), max(most.z, most.w)), 0), false).x;
  return uintBitsToFloat(peak >= 0x80000000u ? peak - 0x80000000u : ~peak);
}

// Without the target.
Logits measured_logits(Row row) {
  float peak = peak_of(row);
  // Where all are masked, they add up to 0.
  float origin = floatBitsToUint(peak) == (kInfinityBits | 0x80000000u) ? 0 : peak;
  float shrink = power_of_two(-1 - findMSB(call.width));  // so that the depths can't overflow
  WideChunk total = wide(vec4(0));
  WideChunk depth = total;
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
    vec4 u = logits_at(row, span);
    Decay decay = decay_of(below_peak(origin, u, call.gain));
    bvec4 counts = moves_vectors() ? bvec4(true) : columns_in(span);
    total = accumulated(total, wide(mix(vec4(0), lowered(1 + decay.excess, decay), counts)));
    if (has(kWantsDepth))
      depth = accumulated(depth, wide(mix(vec4(0), (origin - u) * shrink, counts)));
  } while (advance(walk));
  vec4 sums = team_sum(lane_sum(total, depth));
  float mean = times(tidied(Wide(sums.z, sums.w)), reciprocal(wide(call.width * shrink))).high;
  return Logits(Wide(call.width, 0), call.gain, peak, rest_of(Wide(sums.x, sums.y)), mean, NAN);
}

bool is_given() { return has(kStats) && !has(kWritesStats); }

// False, and all NaN, for statistics that the host would have refused.
bool read_logits(Row row, out Logits logits) {
  float record[kStatsWidth] = stats_record(line_of(kStats, row));
  logits = logits_in(record);
  if (record[0] == kSoftmaxTag && floatBitsToUint(logits.gain) == floatBitsToUint(call.gain) &&
      is_finite(logits.count.high) && logits.count.high >= call.width) {
    return true;
  }
  faults[kBadStats] = 1;
  logits = Logits(wide(NAN), NAN, NAN, NAN, NAN, NAN);
  return false;
}
