// Cosines and sines from positions, as core/angles.h forms them. A phase is an angle in 2^-32
// revolutions, so integers wrap where a revolution does. A driver's own sine may be wrong by 1e-2.
INDICES(indices, kIndices)

// Of each pair: the two words of its revolutions per position, its position axis and its f32
// frequency.
BINDING(kSpectrum) readonly buffer Spectrum { uvec4 spectrum[]; };

// The top word of a product of 64-bit numbers, rounded.
uint phase_of(uvec2 revolutions, uvec2 count) {
  uint high, low;
  umulExtended(revolutions.x, count.x, high, low);
  return high + (low >> 31) + revolutions.x * count.y + revolutions.y * count.x;
}

// An f32 is a whole number times 2^e, and only the fraction of 2^e / 2pi matters.
uint phase_of(float radians) {
  const uint kInverseTwoPi[] =
      uint[](0, 0, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u);
  uint bits = floatBitsToUint(abs(radians));
  uint first = max(bits >> 23, 86) - 86;
  uvec3 words = uvec3(kInverseTwoPi[first / 32 + 2], kInverseTwoPi[first / 32 + 1],
                      kInverseTwoPi[first / 32]);
  uvec2 revolutions = (words.yz << (first % 32)) | (words.xy >> 1 >> (31 - first % 32));
  uint phase = phase_of(revolutions, uvec2((bits & 0x7FFFFFu) | 0x800000u, 0));
  return radians < 0 ? -phase : phase;
}

uint phase_of(Row row, int pair) {
  uvec4 rate = spectrum[pair];
  uvec2 position = indices_index(row, rate.z);
  if (has(kExactAngles)) return phase_of(rate.xy, position);
  float high = float(int(position.y + (position.x >> 31)));
  return phase_of((high * 4294967296.0 + float(int(position.x))) * uintBitsToFloat(rate.w));
}

struct Angles {
  vec4 cos;
  vec4 sin;
};

// Taylor's series, within an eighth of a revolution of the nearest axis.
Angles angles_of(Row row, Span pairs) {
  ivec4 k = pairs.column + min(ivec4(0, 1, 2, 3), pairs.count - 1);
  uvec4 phase =
      uvec4(phase_of(row, k.x), phase_of(row, k.y), phase_of(row, k.z), phase_of(row, k.w));
  uvec4 axis = (phase + (1u << 29)) >> 30;
  vec4 x = vec4(ivec4(phase - (axis << 30))) * (6.283185307179586 / 4294967296.0);
  vec4 xx = x * x;
  vec4 sine = x + x * xx * (-1.0 / 6 + xx * (1.0 / 120 + xx * (-1.0 / 5040 + xx * (1.0 / 362880))));
  vec4 cosine =
      1 +
      xx * (-0.5 + xx * (1.0 / 24 + xx * (-1.0 / 720 + xx * (1.0 / 40320 - xx * (1.0 / 3628800)))));
  bvec4 swaps = bvec4(axis & 1u);
  return Angles(
      mix(cosine, sine, swaps) * mix(vec4(call.gain), vec4(-call.gain), bvec4((axis + 1) & 2u)),
      mix(sine, cosine, swaps) * mix(vec4(call.gain), vec4(-call.gain), bvec4(axis & 2u)));
}

// ---- Which columns are rotated together

// No chunk straddles the two sections of the quarter pairing.
uint section_pairs() {
  return option(kPairing) == MORTAR_PAIRING_QUARTER ? call.pairs / 2 : call.pairs;
}
uint section_chunks() { return (section_pairs() + kChunk - 1) / kChunk; }
uint pair_chunks() {
  return option(kPairing) == MORTAR_PAIRING_QUARTER ? 2 * section_chunks() : section_chunks();
}

Span pairs_of(uint chunk) {
  if (chunk < section_chunks()) return span_of(chunk * kChunk, section_pairs());
  return span_of(section_pairs() + (chunk - section_chunks()) * kChunk, call.pairs);
}

// The first members of four pairs and the second, or where they are zipped, the same in their
// order.
struct Members {
  vec4 a;
  vec4 b;
};

Members zip(Members of) {
  return Members(vec4(of.a.x, of.b.x, of.a.y, of.b.y), vec4(of.a.z, of.b.z, of.a.w, of.b.w));
}
Members unzip(Members of) { return Members(vec4(of.a.xz, of.b.xz), vec4(of.a.yw, of.b.yw)); }

Span first_span(Span pairs, bool zipped) {
  int section = int(section_pairs());
  if (zipped) return Span(2 * pairs.column, min(2 * pairs.count, kChunk));
  return Span(pairs.column + (pairs.column < section ? 0 : section), pairs.count);
}

Span second_span(Span pairs, bool zipped) {
  if (zipped) return Span(2 * pairs.column + kChunk, 2 * pairs.count - kChunk);
  return Span(first_span(pairs, false).column + int(section_pairs()), pairs.count);
}

bool writes_zipped() { return option(kPairing) == MORTAR_PAIRING_INTERLEAVE; }
