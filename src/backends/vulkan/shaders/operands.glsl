// Loads and stores. GLSL can't pass a buffer to a function, so macros make each operand's own.
#include "formats.glsl"

// One row of one operand.
struct Line {
  int start;
  int step;
  uint dtype;
};

Line line_of(int operand, Row row) {
  int start = places[operand].start + row.at.x * places[operand].outer_stride +
              row.at.y * places[operand].middle_stride + row.at.z * places[operand].inner_stride;
  return Line(start, places[operand].column_stride, option(operand));
}

// The index of a four-byte entry among the operand's words.
int word_of(int operand, Row row, uint column) {
  Line line = line_of(operand, row);
  return (line.start + int(column) * line.step) >> 2;
}

bool moves_vectors() { return kSpecialised != 0 && has(kAligned); }

// Past the span's end, its last column again.
ivec4 addresses_of(Line line, Span span) {
  return line.start + (span.column + min(ivec4(0, 1, 2, 3), span.count - 1)) * line.step;
}

uvec4 picked(uvec4 words, ivec4 addresses, int size) {
  return (words >> ((addresses & 3) * 8)) & (0xFFFFFFFFu >> (32 - 8 * size));
}

#define BINDING(operand) layout(binding = kFirstOperand + operand)

#define WORDS(qualifiers, name, operand) \
  BINDING(operand) qualifiers buffer name##Words { uint name##_words[]; };

#define VECTORS(qualifiers, name, operand)                                  \
  WORDS(qualifiers, name, operand)                                          \
  BINDING(operand) qualifiers buffer name##Pairs { uvec2 name##_pairs[]; }; \
  BINDING(operand) qualifiers buffer name##Quads { uvec4 name##_quads[]; };

// name_bits(line, span) and name_load(line, span)
#define LOADS(name)                                                                                \
  uvec4 name##_bits(Line line, Span span) {                                                        \
    int size = size_of(line.dtype);                                                                \
    if (moves_vectors()) {                                                                         \
      int i = (line.start >> findLSB(kChunk * size)) + (span.column >> 2);                         \
      if (size == 4) return name##_quads[i];                                                       \
      if (size == 2) return picked(name##_pairs[i].xxyy, ivec4(0, 2, 0, 2), 2);                    \
      return picked(uvec4(name##_words[i]), ivec4(0, 1, 2, 3), 1);                                 \
    }                                                                                              \
    ivec4 at = addresses_of(line, span);                                                           \
    return picked(uvec4(name##_words[at.x >> 2], name##_words[at.y >> 2], name##_words[at.z >> 2], \
                        name##_words[at.w >> 2]),                                                  \
                  at, size);                                                                       \
  }                                                                                                \
  vec4 name##_load(Line line, Span span) { return to_floats(line.dtype, name##_bits(line, span)); }

// The rest of a word may belong to another row, which another workgroup is writing.
#if SMALL_STORAGE
#define PARTS(qualifiers, name, operand)                                         \
  BINDING(operand) qualifiers buffer name##Halves { uint16_t name##_halves[]; }; \
  BINDING(operand) qualifiers buffer name##Bytes { uint8_t name##_bytes[]; };    \
  void name##_put_part(int at, int size, uint bits) {                            \
    if (size == 2) name##_halves[at >> 1] = uint16_t(bits);                      \
    if (size == 1) name##_bytes[at] = uint8_t(bits);                             \
  }
#else
#define PARTS(qualifiers, name, operand)                                             \
  void name##_put_part(int at, int size, uint bits) {                                \
    atomicAnd(name##_words[at >> 2], ~(((1u << (8 * size)) - 1) << ((at & 3) * 8))); \
    atomicOr(name##_words[at >> 2], bits << ((at & 3) * 8));                         \
  }
#endif

// name_put_one(line, column, bits), name_put(line, span, bits) and name_store(line, span, values)
#define STORES(qualifiers, name, operand)                                                  \
  PARTS(qualifiers, name, operand)                                                         \
  void name##_put_one(Line line, int column, uint bits) {                                  \
    int size = size_of(line.dtype);                                                        \
    int at = line.start + column * line.step;                                              \
    if (size == 4) name##_words[at >> 2] = bits;                                           \
    if (size < 4) name##_put_part(at, size, bits);                                         \
  }                                                                                        \
  void name##_put(Line line, Span span, uvec4 bits) {                                      \
    int size = size_of(line.dtype);                                                        \
    if (moves_vectors()) {                                                                 \
      int i = (line.start >> findLSB(kChunk * size)) + (span.column >> 2);                 \
      if (size == 4) name##_quads[i] = bits;                                               \
      if (size == 2) name##_pairs[i] = bits.xz | bits.yw << 16;                            \
      if (size == 1) name##_words[i] = bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24; \
      return;                                                                              \
    }                                                                                      \
    int i = 0;                                                                             \
    do {                                                                                   \
      if (i < span.count) name##_put_one(line, span.column + i, bits[i]);                  \
    } while (++i < kChunk);                                                                \
  }                                                                                        \
  void name##_store(Line line, Span span, vec4 x) {                                        \
    name##_put(line, span, from_floats(line.dtype, x));                                    \
  }

#define UNQUALIFIED
#define INPUT(name, operand) VECTORS(readonly, name, operand) LOADS(name)
#define OUTPUT(name, operand) VECTORS(UNQUALIFIED, name, operand) STORES(UNQUALIFIED, name, operand)
#define SHARED(name, operand) \
  VECTORS(coherent, name, operand) LOADS(name) STORES(coherent, name, operand)

// name_index(row, column): an int32 or an int64, as its low and high words.
#define INDICES(name, operand)                                                        \
  WORDS(readonly, name, operand)                                                      \
  uvec2 name##_index(Row row, uint column) {                                          \
    int i = word_of(operand, row, column);                                            \
    uint low = name##_words[i];                                                       \
    uint high = name##_words[option(operand) == MORTAR_INT64 ? i + 1 : i];            \
    return uvec2(low, option(operand) == MORTAR_INT64 ? high : uint(int(low) >> 31)); \
  }

bool is_entry(uvec2 index) { return index.y == 0 && index.x < call.entries; }
bool is_no_slot(uvec2 index) { return index == uvec2(0xFFFFFFFFu); }

// Moves a line to an entry of a table or a cache. False if another dispatch has that entry bound.
bool move_to_entry(inout Line line, int operand, uint index) {
  uint block = index / call.block_size - call.first_block;
  uint entry = index % call.block_size - call.first_entry;
  line.start +=
      int(block) * places[operand].block_stride + int(entry) * places[operand].entry_stride;
  return block < call.blocks && entry < call.block_entries;
}
