// The statistics of a row's u = z / gain, as RowLogits in core/stats.h explains them.
#include "exp.glsl"
#include "stats.glsl"

struct Logits {
  Wide count;
  float gain;
  float peak;
  float rest;
  float depth;
  float target;
};

Logits logits_in(float record[kStatsWidth]) {
  return Logits(Wide(record[1], record[2]), record[3], record[4], record[5], record[6], record[7]);
}

float[kStatsWidth] record_of(Logits of) {
  bool lost = is_nan(of.rest);
  return float[](kSoftmaxTag, of.count.high, of.count.low, of.gain, lost ? NAN : of.peak, of.rest,
                 lost ? NAN : of.depth, of.target);
}

// A wide sum holds what is small beside the peak's own 1.
float rest_of(Wide total) { return plus(tidied(total), Wide(-1, 0)).high; }

// (peak - u) * gain. The gain is brought near 1, so that no part of it is subnormal.
WideChunk below_peak(float peak, vec4 u, float gain) {
  WideChunk gap = exact_sum(vec4(peak), -u);
  if (gain == 1) return gap;
  int exponent = clamp(exponent_of(gain), -126, 126);
  float unit = power_of_two(exponent);
  return times(WideChunk(gap.high * unit, gap.low * unit),
               wide(vec4(gain * power_of_two(-exponent))));
}
