// The row pipeline, ending in a block-scaled format, in the steps of core/block_scales.h. An
// invocation has whole blocks.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "quantized_row.glsl"
#include "scale_layouts.glsl"

WORDS(readonly, static_outer, kStaticOuterScale)
WORDS(writeonly, outer, kOuterScale)
WORDS(UNQUALIFIED, scale, kScale)
PARTS(UNQUALIFIED, scale, kScale)

const uint kMinOuterBits = (127 - 115) << 23;
const uint kMaxOuterBits = (127 + 117) << 23;

uint largest(uvec4 bits) { return max(max(bits.x, bits.y), max(bits.z, bits.w)); }

// NaN for a given one that the host would have refused.
float outer_scale_of(Row row, Measure measure) {
  if (has(kStaticOuterScale)) {
    uint bits = static_outer_words[word_of(kStaticOuterScale, row, 0)];
    if (bits >= kMinOuterBits && bits <= kMaxOuterBits) return uintBitsToFloat(bits);
    faults[kBadOuterScale] = 1;
    return NAN;
  }
  uint peak = 0;
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    vec4 x = input_of(row, measure, span_of(walk), false);
    peak = max(peak, largest(mix(uvec4(0), magnitude_bits(x), is_finite(x))));
  } while (advance(walk));
  peak = group_total(uvec2(peak, 0), false).x;
  return max(divided(uintBitsToFloat(peak), 448 * 6), uintBitsToFloat(kMinOuterBits));
}

struct BlockScale {
  uint code;
  float inverse;  // 0: the codes are blank
};

BlockScale mx_scale(uint peak) {
  uint code = max(int((peak + call.mx_nudge) >> 23) - call.mx_emax, call.mx_least);
  if (peak >= kInfinityBits) return BlockScale(255, 0);
  return BlockScale(code, uintBitsToFloat((254 - code) << 23));
}

// `outer` has the outer scale, its reciprocal, and the reciprocal of that.
BlockScale nvfp4_scale(vec3 outer, uint peak) {
  if (peak >= kInfinityBits || is_nan(outer.x)) return BlockScale(0x7F, 0);
  bool is_vllm = option(kScheme) == MORTAR_SCHEME_NVFP4_VLLM;
  float size = uintBitsToFloat(peak);
  float raw =
      is_vllm ? outer.y * (size * (1.0 / 6)) : max(divided(divided(size, 6), outer.x), 1.0 / 64);
  uint code = to_fp8(MORTAR_FP8_E4M3, vec4(raw)).x;
  if (code == 0) return BlockScale(0, 0);
  float scale = from_codes(MORTAR_FP8_E4M3, uvec4(code)).x;
  return BlockScale(code, divided(is_vllm ? 1 : outer.y, is_vllm ? scale * outer.z : scale));
}

void put_codes(Line line, Span span, vec4 level, bool is_blank) {
  if (option(kCodeType) != MORTAR_FP4_E2M1) {
    y_put(line, span, is_blank ? uvec4(0x7F) : to_fp8(option(kCodeType), level));
    return;
  }
  uvec4 codes = is_blank ? uvec4(0) : to_fp4(level);
  uvec2 bytes = codes.xz | codes.yw << 4;
  if (moves_vectors()) {
    y_put_part(line.start + (span.column >> 1), 2, bytes.x | bytes.y << 8);
    return;
  }
  y_put_one(line, span.column >> 1, bytes.x);
  if (span.count > 2) y_put_one(line, (span.column >> 1) + 1, bytes.y);
}

void main() {
  Row row = own_row(0);
  Measure measure = begin_row(row);
  bool is_nvfp4 = option(kScale) == MORTAR_FP8_E4M3;
  vec3 outer = vec3(1);
  if (is_nvfp4) {
    outer.x = outer_scale_of(row, measure);
    outer.y = divided(1, outer.x);
    outer.z = divided(1, outer.y);
  }
  uint lane = lane_in(call.row_threads);
  if (has(kOuterScale) && lane == 0 && row.width > 0)
    outer_words[word_of(kOuterScale, row, 0)] = floatBitsToUint(outer.x);

  for (uint block = lane; block * call.group_size < row.width; block += call.row_threads) {
    uint first = block * call.group_size;
    uint end = min(first + call.group_size, row.width);
    uint peak = 0;
    for (uint column = first; column < end; column += kChunk) {
      vec4 x = input_of(row, measure, span_of(column, end), false);
      peak = max(peak, largest(magnitude_bits(x)));
    }
    BlockScale scale = is_nvfp4 ? nvfp4_scale(outer, peak) : mx_scale(peak);
    scale_put_part(scale_at(row, block), 1, scale.code);
    for (uint column = first; column < end && (has(kOut) || stores_floats()); column += kChunk) {
      Span span = span_of(column, end);
      vec4 level = input_of(row, measure, span, true) * scale.inverse;
      if (has(kOut)) put_codes(line_of(kOut, row), span, level, scale.inverse == 0);
    }
  }
}
