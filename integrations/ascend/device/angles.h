// Cosines and sines from positions, in f32 arithmetic alone: the 910B has no sine, and no f64.
//
// Angles are in revolutions. A position's digits have 11 bits, and the table's high parts have 13,
// so their products and the sum of those are exact, and whole revolutions drop out with no error.
// The low parts add under a sixth of a revolution. So every int32 position is as good as any other.
#pragma once

#include "ascend/device/transfers.h"
#include "ascend/device/vectors.h"

namespace mortar::ascend {

class PositionAngles {
 public:
  AICORE PositionAngles(const RopeTask& task, Buffer& buffer)
      : task_(task),
        table_(buffer.floats(kFrequencyRows * kMaxHead)),
        digits_(buffer.floats(kDigits * kMaxPositionAxes)),
        axes_(buffer.indices(kMaxHead).first(task.heads.rotated)),
        scratch_(buffer.indices(kMaxHead)),
        high_(both_tables(buffer)),
        low_(both_tables(buffer)),
        a_(both_tables(buffer)),
        b_(both_tables(buffer)) {
    const int32_t columns = task.heads.rotated;
    transfer<Way::load, int32_t, kFrequencyRows * kMaxHead, kMaxHead>(
        table_.address, {task.frequencies, kFrequencyRows, columns, columns});
    hand_over<PIPE_MTE2, PIPE_V>();
    convert(axes_, table_row(0));
  }

  // Writes one head's worth of each, times the gain, for the token whose positions are there.
  AICORE void form(Floats cos, Floats sin, uint64_t positions) const {
    const int32_t columns = task_.heads.rotated, pitch = task_.heads.pitch;
    split(positions);
    sum_revolutions(high_.first(columns), low_.first(columns));
    // A cosine is the sine of a quarter turn more, so one pass makes both.
    add(high_.slice(pitch, columns), high_.first(columns), 0.25F);
    copy(low_.slice(pitch, columns), low_.first(columns));
    const Floats sines = take_sines();
    copy(sin.first(pitch), sines.first(pitch));
    copy(cos.first(pitch), sines.slice(pitch, pitch));
  }

 private:
  AICORE Floats both_tables(Buffer& buffer) const {
    return buffer.floats(2 * kMaxHead).first(2 * task_.heads.pitch);
  }

  AICORE Floats table_row(int32_t row) const {
    return table_.slice(row * kMaxHead, task_.heads.rotated);
  }

  AICORE Floats digit_of_each_axis(int32_t digit) const {
    return digits_.slice(digit * kMaxPositionAxes, task_.axes);
  }

  AICORE void split(uint64_t positions) const {
    constexpr int64_t kBase = 1 << kDigitBits;
    const ScalarTurn turn;
    for (int32_t axis = 0; axis < task_.axes; ++axis) {
      int64_t rest = global<int32_t>(positions)[axis * task_.axis_stride];
      for (int32_t digit = 0; digit < kDigits; ++digit) {
        const auto value = static_cast<int32_t>(((rest + kBase / 2) & (kBase - 1)) - kBase / 2);
        digit_of_each_axis(digit).set(axis, static_cast<float>(value));
        rest = (rest - value) / kBase;
      }
    }
  }

  AICORE void sum_revolutions(Floats high, Floats low) const {
    const Floats digits = a_.first(high.count), term = b_.first(high.count);
    for (int32_t digit = 0; digit < kDigits; ++digit) {
      gather(digits, digit_of_each_axis(digit), axes_, scratch_);
      for (int32_t part = 0; part < 2; ++part) {
        const Floats sum = part == 0 ? high : low;
        multiply(digit == 0 ? sum : term, digits, table_row(1 + 2 * digit + part));
        if (digit != 0) add(sum, sum, term);
      }
    }
  }

  // To the nearest multiple of a power of two. The simulator's f32 to f32 conversion doesn't round.
  AICORE static void round(Floats out, Floats in, float unit) {
    add(out, in, 0x1.8p23F * unit);
    add(out, out, -0x1.8p23F * unit);
  }

  // gain * sin(2 pi (high + low)) = +-gain * sin(2 pi r), where |r| <= 1/4 is what half turns
  // leave.
  AICORE Floats take_sines() const {
    const Floats halves = a_, r = high_, sign = b_, square = low_, series = a_;
    add(halves, high_, low_);
    round(halves, halves, 0.5F);
    subtract(r, high_, halves);
    add(r, r, low_);

    round(sign, halves, 1);
    subtract(sign, sign, halves);
    absolute(sign, sign);  // 1/2 after an odd number of half turns, or else 0
    multiply(sign, sign, -4.0F);
    add(sign, sign, 1.0F);
    multiply(sign, sign, task_.gain);

    // Taylor's series of sin(2 pi r), from r^13 down. The next term is under 1e-9.
    constexpr int32_t kTerms = 7;
    const float terms[kTerms] = {3.81995258F, -15.0946426F, 42.0586939F, -76.7058598F,
                                 81.6052493F, -41.3417022F, 6.28318531F};
    multiply(square, r, r);
    multiply(series, square, terms[0]);
    for (int32_t term = 1; term < kTerms; ++term) {
      add(series, series, terms[term]);
      multiply(series, series, term + 1 < kTerms ? square : r);
    }
    multiply(series, series, sign);
    return series;
  }

  const RopeTask& task_;
  Floats table_, digits_;
  Indices axes_, scratch_;
  Floats high_, low_, a_, b_;  // the sines' lanes, then the cosines'
};

}  // namespace mortar::ascend
