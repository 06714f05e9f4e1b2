// y = (code - zero_point) * scale, rounded once on store. Reads a byte and writes a float.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"

INPUT(codes, kInput)
OUTPUT(y, kOut)
WORDS(readonly, scale, kScale)
WORDS(readonly, zero, kZero)

void main() {
  Row row = own_row(0);
  uint per_group = (call.group_size + kChunk - 1) / kChunk;
  uint chunks = row.width / call.group_size * per_group;
  for (uint chunk = lane_in(call.row_threads); chunk < chunks; chunk += call.row_threads) {
    uint group = chunk / per_group;
    uint first = group * call.group_size;
    Span span = span_of(first + (chunk - group * per_group) * kChunk, first + call.group_size);
    uint bits = has(kZero) ? zero_words[word_of(kZero, row, group)] : 0;
    float zero = option(kZero) == MORTAR_INT32 ? float(int(bits)) : uintBitsToFloat(bits);
    vec4 steps = from_codes(option(kInput), codes_bits(line_of(kInput, row), span)) - zero;
    y_store(line_of(kOut, row), span,
            steps * uintBitsToFloat(scale_words[word_of(kScale, row, group)]));
  }
}
