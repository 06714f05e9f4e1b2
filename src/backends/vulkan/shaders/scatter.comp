// Writes each head to its token's slot in a KV cache, as floats or as codes with a static scale.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"
#include "qparams.glsl"

INPUT(x, kInput)
OUTPUT(cache, kOut)
INDICES(slots, kSlots)
WORDS(readonly, scale, kStaticScale)

void main() {
  Row row = own_row(0);
  uvec2 slot = slots_index(row, 0);
  if (!is_entry(slot) && !is_no_slot(slot)) faults[kBadSlot] = 1;
  Line cache = line_of(kOut, row);
  if (!is_entry(slot) || !move_to_entry(cache, kOut, slot.x)) return;
  vec2 inverse = vec2(1);
  if (has(kStaticScale))
    inverse = inverse_of(usable_scale(scale_words[word_of(kStaticScale, row, 0)]));
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
    vec4 x = x_load(line_of(kInput, row), span);
    vec4 level = x * inverse.x * inverse.y;
    uvec4 bits = is_fp8(cache.dtype) ? to_fp8(cache.dtype, level) : from_floats(cache.dtype, x);
    if (cache.dtype == MORTAR_INT8)
      bits = uvec4(ivec4(mix(clamp(roundEven(level), -128, 127), vec4(0), is_nan(level))) & 0xFF);
    cache_put(cache, span, bits);
  } while (advance(walk));
}
