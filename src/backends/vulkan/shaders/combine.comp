// Combines the statistics of a split row in their order, an invocation for each row.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"
#include "stats.glsl"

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

void main() {
  Row row = own_row(0);
  if (row.width == 0) return;
  float tag = 0;
  bool is_of_one_kind = true;
  int exponent = -200;
  for (uint part = 0; part < call.blocks; ++part) {
    float record[kStatsWidth] = part_of(row, part);
    if (record[0] == 0) continue;
    is_of_one_kind = is_of_one_kind && (tag == 0 || record[0] == tag);
    tag = record[0];
    if (record[3] != 0 || record[5] != 0) exponent = max(exponent, exponent_in(record));
  }

  Moments moments = Moments(Wide(0, 0), Wide(0, 0), Wide(0, 0));
  vec2 range = vec2(0);
  for (uint part = 0; part < call.blocks; ++part) {
    float record[kStatsWidth] = part_of(row, part);
    if (record[0] == 0) continue;
    range = combined(range, vec2(record[1], record[2]));
    moments = combined(moments, moments_in(record, exponent));
  }
  if (!is_of_one_kind || is_nan(tag) ||
      (tag != 0 && tag != roundEven(clamp(tag, kFirstTag, kRangeTag)))) {
    faults[kBadStats] = 1;
    tag = NAN;
  }
  whole_keep(line_of(kOut, row), tag == kRangeTag
                                     ? record_of(range)
                                     : record_of(tag, moments, tag == 0 ? 0 : exponent));
}
