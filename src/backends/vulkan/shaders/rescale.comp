// y = (product - the zero points' terms) * weight_scale * scale + bias, rounded once on store. The
// terms are exact in pairs of words. Reads four bytes and writes a float.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"

INPUT(product, kInput)
INPUT(weight_scale, kWeight)
INPUT(bias, kBias)
INPUT(weight_sums, kWeightSums)
INPUT(weight_zero, kWeightZero)
OUTPUT(y, kOut)
WORDS(readonly, scale, kScale)
WORDS(readonly, zero, kZero)
WORDS(readonly, code_sums, kCodeSums)

ivec4 integers(uint dtype, uvec4 bits) {
  return dtype == MORTAR_F32 ? ivec4(roundEven(uintBitsToFloat(bits))) : ivec4(bits);
}

// Takes a * b from the number that has these two words.
void subtract(inout ivec4 high, inout uvec4 low, int a, ivec4 b) {
  ivec4 top;
  ivec4 bottom;
  uvec4 borrow;
  imulExtended(ivec4(a), b, top, bottom);
  low = usubBorrow(low, uvec4(bottom), borrow);
  high -= top + ivec4(borrow);
}

void main() {
  Row row = own_row(0);
  float scale = uintBitsToFloat(scale_words[word_of(kScale, row, 0)]);
  int zero = has(kZero) ? integers(option(kZero), uvec4(zero_words[word_of(kZero, row, 0)])).x : 0;
  int centred_sum = has(kCodeSums) ? int(code_sums_words[word_of(kCodeSums, row, 0)]) : 0;
  centred_sum -= call.depth * zero;
  if (zero != 0 && !has(kWeightSums)) {
    faults[kNoWeightSums] = 1;
    scale = NAN;
  }
  Walk walk = walk_of(row.width);
  do {
    if (is_idle(walk)) continue;
    Span span = span_of(walk);
    uvec4 low = product_bits(line_of(kInput, row), span);
    ivec4 high = ivec4(low) >> 31;
    if (has(kWeightSums))
      subtract(high, low, zero, ivec4(weight_sums_bits(line_of(kWeightSums, row), span)));
    if (has(kWeightZero)) {
      subtract(high, low, centred_sum,
               integers(option(kWeightZero), weight_zero_bits(line_of(kWeightZero, row), span)));
    }
    // With the low word signed, nothing cancels.
    vec4 steps = vec4(high + ivec4(low >> 31)) * 4294967296.0 + vec4(ivec4(low));
    vec4 y = steps * weight_scale_load(line_of(kWeight, row), span);
    y_store(line_of(kOut, row), span,
            has(kBias) ? fused(y, vec4(scale), bias_load(line_of(kBias, row), span)) : y * scale);
  } while (advance(walk));
}
