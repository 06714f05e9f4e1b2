// loss = L - (1 - s) * z[target] - s * mean(z) + w * L^2, in f32 and in the terms of core/loss.h.
// Reads the logits, and once more from the cache, unless it is given their statistics. Writes a
// float for each row, or its statistics, or both.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"

const bool kMayCap = true;
#include "logit_row.glsl"

INDICES(targets, kIndices)
WORDS(writeonly, loss, kOut)

// NaN where another shard has it.
float logit_of(Row row, uvec2 target) {
  uint borrow;
  uint column = usubBorrow(target.x, call.first_column_low, borrow);
  bool is_here = target.y - borrow == call.first_column_high && column < call.width;
  if (!is_here) return NAN;
  return logits_at(row, span_of(column - column % kChunk, call.width))[column % kChunk];
}

// A count has 48 bits.
bool is_column(uvec2 target, Wide count) {
  Wide wanted = exact_sum(float(target.y << 8 | target.x >> 24) * (1 << 24), target.x & 0xFFFFFFu);
  return target.y < 1 << 16 && plus(wanted, negated(count)).high < 0;
}

// A term whose weight is 0 is left out, since a masked logit makes it infinite.
float loss_of(Logits logits) {
  float log_sum = log1p_of(logits.rest).high;
  float log_total = logits.peak * call.gain + log_sum;
  float loss = log_sum + (1 - call.label_smoothing) * ((logits.peak - logits.target) * call.gain);
  if (call.label_smoothing != 0) loss += call.label_smoothing * logits.depth * call.gain;
  return call.z_loss != 0 ? loss + call.z_loss * log_total * log_total : loss;
}

// NaN where the host would have refused the target, or no one shard held it.
float checked_loss(Logits logits, uvec2 target) {
  if (!is_column(target, logits.count)) {
    faults[kBadTarget] = 1;
    return NAN;
  }
  if (is_nan(logits.rest)) return NAN;
  if (!is_nan(logits.target) && floatBitsToUint(logits.target) != kInfinityBits)
    return loss_of(logits);
  faults[kBadStats] = 1;
  return NAN;
}

void main() {
  Row row = own_row(0);
  bool leads = row.width > 0 && lane_in(call.row_threads) == 0;
  uvec2 target = has(kIndices) ? targets_index(row, 0) : uvec2(~0u);
  bool is_ignored = target == uvec2(call.ignored_low, call.ignored_high);
  if (is_ignored && !has(kWritesStats)) row.width = 0;

  Logits logits;
  bool is_usable = true;
  if (is_given()) {
    is_usable = read_logits(row, logits);
  } else {
    logits = measured_logits(row);
    logits.target = logit_of(row, target);
  }
  if (!leads) return;
  if (has(kWritesStats)) stats_keep(line_of(kStats, row), record_of(logits));
  if (!has(kOut)) return;
  float loss = is_usable ? 0 : NAN;
  if (is_usable && !is_ignored) loss = checked_loss(logits, target);
  loss_words[word_of(kOut, row, 0)] = floatBitsToUint(loss);
}
