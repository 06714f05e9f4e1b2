// load -> [add, store the sum] -> [normalise]
// With SCALED, sum = x * x_scale + residual, rounded to f32 and then on store. With GATED, f(gate)
// multiplies the norm's input or its result, which kStepwiseNorm first rounds to x's type.
// Each pass reads the row again, from the cache, so one pipeline serves every width.
#include "wide.glsl"

SHARED(x, kInput)
INPUT(weight, kWeight)
INPUT(bias, kBias)
OUTPUT(y, kOut)
WORDS(writeonly, mean, kMean)
WORDS(writeonly, inv_std, kInvStd)

#if GATED
#include "curves.glsl"

INPUT(gate, kGate)

vec4 gate_at(Row row, Span span) {
  return curve_at(option(kCurve), 1, gate_load(line_of(kGate, row), span));
}
#endif

#include "norm.glsl"

RECORDS(stats, kStats)

#if SCALED
INPUT(x_scale, kXScale)
#endif

#if !GATED
INPUT(addend, kAddend)
INPUT(residual, kResidual)

void add(Row row) {
  Line sum = line_of(kInput, row);
  Line addend = line_of(kAddend, row);
  Line residual = line_of(kResidual, row);
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
#if SCALED
    vec4 scale = has(kXScale) ? x_scale_load(line_of(kXScale, row), span) : vec4(1);
    x_store(sum, span, fused(addend_load(addend, span), scale, residual_load(residual, span)));
#else
    x_store(sum, span, addend_load(addend, span) + residual_load(residual, span));
#endif
  } while (advance(walk));
  memoryBarrierBuffer();
  barrier();
}
#endif

float norm_tag() { return kFirstTag + (is_l2() ? MORTAR_NORM_L2 : norm_kind()); }

RowVariance given_variance(Row row) {
  float record[kStatsWidth] = stats_record(line_of(kStats, row));
  int exponent = clamp(exponent_in(record), -126, 126);
  Moments given = moments_in(record, exponent);
  if (record[0] != norm_tag()) {
    faults[kBadStats] = 1;
    given = Moments(Wide(1, 0), Wide(NAN, 0), Wide(NAN, 0));
  }
  return RowVariance(exponent, given.mean.high, Wide(given.mean.low, 0),
                     times(given.squares, reciprocal(given.count)), given.count);
}

// Up to the norm's statistics.
Measure begin_row(Row row) {
#if !GATED
  if (has(kAddend)) add(row);
#endif
  Measure measure;
  if (!has(kNormKind)) return measure;
  RowVariance variance = has(kStats) && !has(kWritesStats) ? given_variance(row) : variance_of(row);
  measure = measure_of(variance);
  if (row.width == 0 || lane_in(call.row_threads) != 0) return measure;
  Wide mean = plus(Wide(variance.pivot, 0), variance.offset);
  if (has(kMean))
    mean_words[word_of(kMean, row, 0)] = floatBitsToUint(scaled(mean, variance.exponent).high);
  if (has(kInvStd)) inv_std_words[word_of(kInvStd, row, 0)] = floatBitsToUint(measure.inv_std);
  if (has(kWritesStats)) {
    Moments moments = Moments(variance.count, mean, times(variance.value, variance.count));
    stats_keep(line_of(kStats, row), record_of(norm_tag(), moments, variance.exponent));
  }
  return measure;
}

// Without a norm, the weight is a smoothing vector.
vec4 value_of(Row row, Measure measure, Span span, bool rounds) {
  vec4 y = x_load(line_of(kInput, row), span);
  vec4 weight = has(kWeight) ? weight_load(line_of(kWeight, row), span) : vec4(1);
  vec4 bias = has(kBias) ? bias_load(line_of(kBias, row), span) : vec4(0);
#if GATED
  vec4 gate = gate_at(row, span);
  y = normalized(measure, has(kGateFirst) ? y * gate : y, weight, bias, has(kBias));
  if (!has(kGateFirst)) y = (has(kStepwiseNorm) ? rounded(option(kInput), y) : y) * gate;
#else
  if (has(kNormKind)) y = normalized(measure, y, weight, bias, has(kBias));
#endif
  if (rounds) y = rounded(option(kValueType), y);
  return has(kWeight) && !has(kNormKind) ? y * weight : y;
}
