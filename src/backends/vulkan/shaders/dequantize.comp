// y = (code - zero_point) * scale * outer_scale, rounded once on store. Reads a byte or four bits,
// and writes a float.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "scale_layouts.glsl"

INPUT(codes, kInput)
OUTPUT(y, kOut)
WORDS(readonly, scale, kScale)
WORDS(readonly, zero, kZero)
WORDS(readonly, outer, kStaticOuterScale)

vec4 codes_at(Line line, Span span) {
  if (option(kCodeType) != MORTAR_FP4_E2M1) return from_codes(line.dtype, codes_bits(line, span));
  ivec4 at = addresses_of(line, Span(span.column >> 1, span.count >> 1)).xxyy;
  uvec4 bytes = picked(uvec2(codes_words[at.x >> 2], codes_words[at.z >> 2]).xxyy, at, 1);
  return from_fp4(bytes >> uvec4(0, 4, 0, 4) & 15u);
}

// As two factors.
vec2 scale_of(Row row, uint group) {
  int at = scale_at(row, group);
  uint word = scale_words[at >> 2];
  if (option(kScale) == MORTAR_F32) return vec2(uintBitsToFloat(word), 1);
  vec2 scale = block_scale_value(option(kScale), word >> (at & 3) * 8 & 255u);
  if (has(kStaticOuterScale))
    scale.y = uintBitsToFloat(outer_words[word_of(kStaticOuterScale, row, 0)]);
  return scale;
}

void main() {
  Row row = own_row(0);
  uint per_group = (call.group_size + kChunk - 1) / kChunk;
  uint chunks = (row.width + call.group_size - 1) / call.group_size * per_group;
  for (uint chunk = lane_in(call.row_threads); chunk < chunks; chunk += call.row_threads) {
    uint group = chunk / per_group;
    uint first = group * call.group_size;
    Span span = span_of(first + (chunk - group * per_group) * kChunk,
                        min(first + call.group_size, row.width));
    if (span.count <= 0) continue;
    uint bits = has(kZero) ? zero_words[word_of(kZero, row, group)] : 0;
    float zero = option(kZero) == MORTAR_INT32 ? float(int(bits)) : uintBitsToFloat(bits);
    vec4 codes = codes_at(line_of(kInput, row), span);
    vec2 scale = scale_of(row, group);
    y_store(line_of(kOut, row), span, (has(kZero) ? codes - zero : codes) * scale.x * scale.y);
  }
}
