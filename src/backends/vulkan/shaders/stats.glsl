// A row's statistics, and their record of eight floats as core/stats.h lays it out.

// Of x * 2^-exponent, whose mean is pivot + offset.
struct RowVariance {
  int exponent;
  float pivot;
  Wide offset;
  Wide value;
  Wide count;
};

const uint kStatsWidth = 8;
const float kFirstTag = 101, kRangeTag = 104, kSoftmaxTag = 105;

struct Moments {
  Wide count;
  Wide mean;
  Wide squares;
};

int exponent_in(float record[kStatsWidth]) { return int(clamp(record[7], -500.0, 500.0)); }

// Of x * 2^-exponent.
Moments moments_in(float record[kStatsWidth], int exponent) {
  int shift = exponent_in(record) - exponent;
  return Moments(Wide(record[1], record[2]), scaled(Wide(record[3], record[4]), shift),
                 scaled(Wide(record[5], record[6]), 2 * shift));
}

float[kStatsWidth] record_of(float tag, Moments of, int exponent) {
  return float[](tag, of.count.high, of.count.low, of.mean.high, of.mean.low, of.squares.high,
                 of.squares.low, float(exponent));
}

float[kStatsWidth] record_of(vec2 range) {
  if (!is_finite(range.x) || !is_finite(range.y)) range = vec2(NAN);
  return float[](kRangeTag, range.x, range.y, 0, 0, 0, 0, 0);
}

vec2 combined(vec2 a, vec2 b) {
  if (!is_finite(a.x) || !is_finite(a.y)) return a;
  return is_finite(b.x) && is_finite(b.y) ? vec2(min(a.x, b.x), max(a.y, b.y)) : b;
}

// name_record(line) and name_keep(line, record)
#define RECORDS(name, operand)                                                      \
  WORDS(UNQUALIFIED, name, operand)                                                 \
  float[kStatsWidth] name##_record(Line line) {                                     \
    float record[kStatsWidth];                                                      \
    for (int i = 0; i < kStatsWidth; ++i) {                                         \
      record[i] = uintBitsToFloat(name##_words[(line.start + i * line.step) >> 2]); \
    }                                                                               \
    return record;                                                                  \
  }                                                                                 \
  void name##_keep(Line line, float record[kStatsWidth]) {                          \
    for (int i = 0; i < kStatsWidth; ++i) {                                         \
      name##_words[(line.start + i * line.step) >> 2] = floatBitsToUint(record[i]); \
    }                                                                               \
  }
