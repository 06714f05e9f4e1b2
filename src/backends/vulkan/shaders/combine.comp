// Combines the statistics of a split row in their order, an invocation for each row.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"
#include "logits.glsl"

RECORDS(parts, kInput)
RECORDS(whole, kOut)

float[kStatsWidth] part_of(Row row, uint part) {
  Line line = line_of(kInput, row);
  line.start += int(part) * places[kInput].block_stride;
  return parts_record(line);
}

// The first part is copied, so that a constant row's mean stays exact.
Moments combined(Moments a, Moments b) {
  if (a.count.high == 0 && is_finite(b.mean.high)) return b;
  Wide count = plus(a.count, b.count);
  Wide step = plus(b.mean, negated(a.mean));
  Wide moved = times(step, times(b.count, reciprocal(count)));
  return Moments(count, plus(a.mean, moved),
                 plus(plus(a.squares, b.squares), times(times(step, moved), a.count)));
}

// `whole` has its count and its peak already. The parts' exponentials add up in `total`.
void take_in(inout Logits whole, inout Wide total, Logits part) {
  WideChunk t = below_peak(whole.peak, vec4(part.peak), part.gain);
  bool is_level = part.peak == whole.peak;  // even at infinity
  WideChunk share =
      times(chunk_of(exact_sum(1.0, part.rest)), exactly(decay_of(is_level ? wide(vec4(0)) : t)));
  total = accumulated(total, Wide(share.high.x, share.low.x));
  whole.depth += (part.depth + (is_level ? 0 : whole.peak - part.peak)) *
                 divided(part.count.high, whole.count.high);
  if (floatBitsToUint(part.gain) != floatBitsToUint(whole.gain)) whole.gain = NAN;
  if (!is_nan(part.target))
    whole.target = is_nan(whole.target) ? part.target : uintBitsToFloat(kInfinityBits);
}

void main() {
  Row row = own_row(0);
  if (row.width == 0) return;
  float tag = 0;
  bool is_of_one_kind = true;
  int exponent = -200;
  Logits logits = Logits(Wide(0, 0), 0, -uintBitsToFloat(kInfinityBits), 0, 0, NAN);
  for (uint part = 0; part < call.blocks; ++part) {
    float record[kStatsWidth] = part_of(row, part);
    if (record[0] == 0) continue;
    is_of_one_kind = is_of_one_kind && (tag == 0 || record[0] == tag);
    tag = record[0];
    if (record[3] != 0 || record[5] != 0) exponent = max(exponent, exponent_in(record));
    Logits own = logits_in(record);
    logits.count = plus(logits.count, own.count);
    logits.gain = own.gain;
    if (own.peak > logits.peak) logits.peak = own.peak;
  }

  Moments moments = Moments(Wide(0, 0), Wide(0, 0), Wide(0, 0));
  vec2 range = vec2(0);
  Wide total = Wide(0, 0);
  for (uint part = 0; part < call.blocks; ++part) {
    float record[kStatsWidth] = part_of(row, part);
    if (record[0] == 0) continue;
    if (tag == kSoftmaxTag) {
      take_in(logits, total, logits_in(record));
    } else {
      range = combined(range, vec2(record[1], record[2]));
      moments = combined(moments, moments_in(record, exponent));
    }
  }
  logits.rest = rest_of(total);
  if (!is_of_one_kind || is_nan(tag) ||
      (tag != 0 && tag != roundEven(clamp(tag, kFirstTag, kSoftmaxTag)))) {
    faults[kBadStats] = 1;
    tag = NAN;
  }
  float record[kStatsWidth] = record_of(tag, moments, tag == 0 ? 0 : exponent);
  if (tag == kRangeTag) record = record_of(range);
  if (tag == kSoftmaxTag) record = record_of(logits);
  whole_keep(line_of(kOut, row), record);
}
