// y = e^-t / (1 + rest), or its logarithm -t - ln(1 + rest), where t = (peak - u) * gain.
// It is rounded once on store. Reads x, twice more from the cache, and writes y.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"

const bool kMayCap = false;
#include "logit_row.glsl"

OUTPUT(y, kOut)

void main() {
  Row row = own_row(0);
  Logits logits;
  if (is_given()) {
    read_logits(row, logits);
  } else {
    logits = measured_logits(row);
  }
  float rest = is_finite(logits.peak) ? logits.rest : NAN;
  Wide level = has(kLogarithm) ? log1p_of(rest) : reciprocal(exact_sum(1.0, rest));
  Line y = line_of(kOut, row);
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    WideChunk t = below_peak(logits.peak, logits_at(row, span_of(walk)), call.gain);
    y_store(y, span_of(walk),
            has(kLogarithm) ? 0 - plus(t, chunk_of(level)).high
                            : decayed(chunk_of(level), decay_of(t)));
  } while (advance(walk));
}
