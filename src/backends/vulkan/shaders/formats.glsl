// Storage types. Conversions are spelt out in integers, since a driver's own may truncate or flush
// subnormals. So are the tests for NaN and infinity, which it may assume away.
const uint kInfinityBits = 0x7F800000u;
#define NAN uintBitsToFloat(0x7FC00000u)

uvec4 magnitude_bits(vec4 x) { return floatBitsToUint(x) & 0x7FFFFFFFu; }
bvec4 is_nan(vec4 x) { return greaterThan(magnitude_bits(x), uvec4(kInfinityBits)); }
bvec4 is_finite(vec4 x) { return lessThan(magnitude_bits(x), uvec4(kInfinityBits)); }
uint magnitude_bits(float x) { return floatBitsToUint(x) & 0x7FFFFFFFu; }
bool is_nan(float x) { return magnitude_bits(x) > kInfinityBits; }
bool is_finite(float x) { return magnitude_bits(x) < kInfinityBits; }

bool is_fp8(uint dtype) { return dtype == MORTAR_FP8_E4M3 || dtype == MORTAR_FP8_E5M2; }

int size_of(uint dtype) {
  bool is_byte = (dtype >= MORTAR_INT8 && dtype <= MORTAR_FP8_E5M2) || dtype == MORTAR_FP8_E8M0;
  return dtype == MORTAR_F16 || dtype == MORTAR_BF16 ? 2 : (is_byte ? 1 : 4);
}

// Of a format with `width` bits, as if its last exponent were like the others.
vec4 widened(uvec4 bits, uint width, uint mantissa, uint bias) {
  uvec4 rest = bits & ((1u << (width - 1)) - 1);
  uvec4 normal = (rest << (23 - mantissa)) + ((127 - bias) << 23);
  uvec4 small = floatBitsToUint(vec4(rest) * uintBitsToFloat((128 - bias - mantissa) << 23));
  uvec4 magnitude = mix(normal, small, lessThan(rest, uvec4(1u << mantissa)));
  return uintBitsToFloat(magnitude | bits >> (width - 1) << 31);
}

vec4 from_halves(uvec4 bits) {
  uvec4 special = mix(uvec4(0), uvec4(kInfinityBits), equal(bits & 0x7C00u, uvec4(0x7C00)));
  return uintBitsToFloat(floatBitsToUint(widened(bits, 16, 10, 15)) | special);
}

vec4 to_floats(uint dtype, uvec4 bits) {
  return dtype == MORTAR_F16 ? from_halves(bits)
                             : uintBitsToFloat(bits << (dtype == MORTAR_BF16 ? 16 : 0));
}

vec4 from_codes(uint dtype, uvec4 bits) {
  if (dtype == MORTAR_UINT8) return vec4(bits);
  if (dtype == MORTAR_INT8) return vec4(ivec4(bits << 24) >> 24);
  if (dtype == MORTAR_FP8_E5M2) return from_halves(bits << 8);
  return mix(widened(bits, 8, 3, 7), vec4(NAN), equal(bits & 0x7Fu, uvec4(0x7F)));
}

// To nearest, ties to even. A magnitude that is too large becomes the code `most`.
uvec4 narrowed(vec4 x, uint width, uint mantissa, uint bias, uint most) {
  uint dropped = 23 - mantissa;
  uvec4 magnitude = magnitude_bits(x);
  uvec4 nudge = (1u << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1u);
  uvec4 code = min(((magnitude + nudge) >> dropped) - ((127 - bias) << mantissa), most);
  if (bias < 127) {
    // Beside this number, the sum's last bit is worth one subnormal step.
    uint anchor = (128 + dropped - bias) << 23;
    uvec4 small = floatBitsToUint(abs(x) + uintBitsToFloat(anchor)) - anchor;
    code = mix(code, small, lessThan(magnitude, uvec4((128 - bias) << 23)));
  }
  return mix(code | (floatBitsToUint(x) >> 31 << (width - 1)), uvec4((1u << (width - 1)) - 1),
             is_nan(x));
}

uvec4 from_floats(uint dtype, vec4 x) {
  bool is_half = dtype == MORTAR_F16;
  uvec4 bits = narrowed(x, 16, is_half ? 10 : 7, is_half ? 15 : 127, is_half ? 0x7C00 : 0x7F80);
  return dtype == MORTAR_F32 ? floatBitsToUint(x) : bits;
}

uvec4 to_fp8(uint dtype, vec4 x) {
  bool is_e4m3 = dtype == MORTAR_FP8_E4M3;
  return narrowed(x, 8, is_e4m3 ? 3 : 2, is_e4m3 ? 7 : 15, is_e4m3 ? 0x7E : 0x7B);
}

uvec4 to_fp4(vec4 x) { return narrowed(x, 4, 1, 1, 7); }
vec4 from_fp4(uvec4 bits) { return widened(bits, 4, 1, 1); }

// Of an e8m0 or e4m3 byte. The least e8m0 scale is subnormal, so it comes as two factors.
vec2 block_scale_value(uint dtype, uint code) {
  if (dtype == MORTAR_FP8_E4M3) return vec2(from_codes(dtype, uvec4(code)).x, 1);
  return vec2(code == 255 ? NAN : uintBitsToFloat(max(code, 1) << 23), code == 0 ? 0.5 : 1);
}

vec4 rounded(uint dtype, vec4 x) { return to_floats(dtype, from_floats(dtype, x)); }
