// The row pipeline, ending in codes. A row's invocations split up to take its groups.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "quantized_row.glsl"

WORDS(readonly, static_scale, kStaticScale)
WORDS(readonly, static_zero, kStaticZero)
WORDS(writeonly, scale, kScale)
WORDS(writeonly, zero, kZero)
WORDS(writeonly, code_sums, kCodeSums)

QParams static_qparams(Row row, uint group) {
  float scale = usable_scale(static_scale_words[word_of(kStaticScale, row, group)]);
  uint bits = has(kStaticZero) ? static_zero_words[word_of(kStaticZero, row, group)] : 0;
  float zero = option(kStaticZero) == MORTAR_INT32 ? float(int(bits)) : uintBitsToFloat(bits);
  vec2 bounds = is_fp8(option(kCodeType)) ? vec2(0) : vec2(call.quant_min, call.quant_max);
  if (is_finite(zero) && zero == roundEven(clamp(zero, bounds.x, bounds.y)))
    return QParams(scale, zero);
  faults[kBadZeroPoint] = 1;
  return QParams(NAN, 0);
}

vec2 given_range(Row row) {
  float record[kStatsWidth] = stats_record(line_of(kStats, row));
  if (record[0] == kRangeTag) return vec2(record[1], record[2]);
  faults[kBadStats] = 1;
  return vec2(NAN);
}

void quantize_group(Row row, Measure measure, uint group, bool exists) {
  Walk columns = walk_of(call.group_threads, group * call.group_size, call.group_size, exists);
  columns.end = min(columns.end, call.width);
  bool leads = exists && lane_in(call.group_threads) == 0;
  bool has_stats = has(kStats) && !has(kNormKind);

  vec2 range = vec2(0);
  if (!has(kStaticScale) || has(kScale)) {
    uvec2 extent = uvec2(0);
    Walk walk = columns;
    do {
      if (is_idle(walk)) continue;
      extent = widened(extent, input_of(row, measure, span_of(walk), false));
    } while (advance(walk));
    range = group_range(extent);
  }
  if (leads && has(kWritesStats)) stats_keep(line_of(kStats, row), record_of(range));
  if (has_stats && !has(kWritesStats)) range = combined(range, given_range(row));

  QParams params =
      has(kStaticScale) ? static_qparams(row, exists ? group : 0) : choose_qparams(range);
  if (leads && has(kScale)) {
    bool finite = is_finite(range.x) && is_finite(range.y);
    scale_words[word_of(kScale, row, group)] = floatBitsToUint(finite ? params.scale : NAN);
  }
  if (leads && has(kZero)) {
    zero_words[word_of(kZero, row, group)] =
        option(kZero) == MORTAR_INT32 ? uint(int(params.zero)) : floatBitsToUint(params.zero);
  }
  if (!has(kOut) && !stores_floats()) return;

  vec2 inverse = inverse_of(params.scale);
  ivec4 sums = ivec4(0);
  do {
    if (is_idle(columns)) continue;
    Span span = span_of(columns);
    ivec4 codes = encode(params, inverse, input_of(row, measure, span, true));
    if (!stores_floats() || has(kOut)) y_put(line_of(kOut, row), span, uvec4(codes & 0xFF));
    sums += mix(ivec4(0), codes, columns_in(span));
  } while (advance(columns));
  if (!has(kCodeSums)) return;
  uint sum = group_total(uvec2(sums.x + sums.y + sums.z + sums.w, 0), true).x;
  if (leads) code_sums_words[word_of(kCodeSums, row, group)] = sum;
}

void main() {
  Row row = own_row(0);
  Measure measure = begin_row(row);
  uint groups = (call.width - 1) / call.group_size + 1;
  uint groups_at_once = call.row_threads >> findLSB(call.group_threads);
  uint first = 0;
  do {
    uint group = first + (lane_in(call.row_threads) >> findLSB(call.group_threads));
    quantize_group(row, measure, group, group < groups && row.width > 0);
  } while ((first += groups_at_once) < groups);
}
