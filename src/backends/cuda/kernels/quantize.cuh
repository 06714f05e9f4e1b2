// Finds a group's range, chooses its scale as core/qparams.h does, and writes a byte per column.
#pragma once

#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// As integers, floats of one sign are ordered by magnitude, with infinity and then NaN last.
struct Range {
  int32_t positive = 0;
  uint32_t negative = 0;

  MORTAR_DEVICE Range operator+(Range other) const {
    return {positive > other.positive ? positive : other.positive,
            negative > other.negative ? negative : other.negative};
  }
  MORTAR_DEVICE static Range of(float value) {
    return {static_cast<int32_t>(__float_as_uint(value)), __float_as_uint(value)};
  }
  MORTAR_DEVICE core::RowRange bounds() const {
    return {negative > 1U << 31 ? __uint_as_float(negative) : 0, __uint_as_float(positive)};
  }
};

// NaN for one that the host would have refused.
MORTAR_DEVICE float usable_scale(float scale, Faults faults) {
  if (scale >= FLT_MIN && scale <= FLT_MAX) return scale;
  raise(faults, core::Fault::scale);
  return kNaN;
}

MORTAR_APART core::QParams choose_qparams(const core::Codebook& book, core::RowRange range) {
  return core::choose_qparams(book, range.lo, range.hi);
}

MORTAR_APART int encode_by_rule(const core::Codebook& book, core::QParams params, float x) {
  return static_cast<int>(core::encode(book, params, x));
}

class Coder {
 public:
  MORTAR_DEVICE Coder(const core::Codebook& book, core::QParams params)
      : book_(book), params_(params), inverse_(1 / params.scale) {}

  // A typed kernel is only given CodeRule::reciprocal.
  template <class T>
  MORTAR_DEVICE Codes encode(const Chunk& x, int count, int& sum) const {
    if (core::is_fp8(book_.dtype)) {
      return inverse_ == inverse_ ? to_fp8(book_.dtype, x * all(inverse_)) : 0;
    }
    if (kIsMixed<T> && book_.rule != core::CodeRule::reciprocal) {
      return gather(count, sum, [&](int i) { return encode_by_rule(book_, params_, x[i]); });
    }
    const auto zero = static_cast<int>(params_.zero_point);
    const int least = static_cast<int>(book_.min) - zero;
    const int most = static_cast<int>(book_.max) - zero;
    return gather(count, sum, [&](int i) {
      const int level = __float2int_rn(x[i] * inverse_);  // it saturates, and NaN gives 0
      return min(max(level, least), most) + zero;
    });
  }

 private:
  template <class Code>
  MORTAR_DEVICE static Codes gather(int count, int& sum, const Code& code_of) {
    uint32_t halves[2] = {};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const int code = code_of(i);
      if (i < count) sum += code;
      halves[i / 4] |= (code & 0xFFU) << i % 4 * 8;
    }
    return Codes{halves[1]} << 32 | halves[0];
  }

  const core::Codebook& book_;
  core::QParams params_;
  float inverse_;
};

template <class L>
MORTAR_DEVICE core::QParams static_qparams(const RowParams<L>& p, const Place<L>& at,
                                           int64_t group) {
  const QuantParams<L>& quant = p.quant;
  const float scale = usable_scale(load_entry(at, quant.static_scale, group), p.faults);
  const float zero = quant.static_zero_point ? load_entry(at, quant.static_zero_point, group) : 0;
  const bool fits = core::is_fp8(quant.book.dtype)
                        ? zero == 0
                        : zero >= quant.book.min && zero <= quant.book.max && zero == rintf(zero);
  if (fits) return {scale, zero};
  raise(p.faults, core::Fault::zero_point);
  return {kNaN, 0};
}

template <class T, class L, class Values>
MORTAR_DEVICE void quantize_group(const RowParams<L>& p, const Place<L>& at, const Team& crew,
                                  typename L::Index group, const Values& values) {
  const QuantParams<L>& quant = p.quant;
  core::RowRange range{};
  if (!quant.static_scale || quant.scale) {
    Range own;
    values.for_each([&](Span<L> span, const Chunk& chunk) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) own = own + Range::of(i < span.count ? chunk[i] : 0);
    });
    range = crew.total(own).bounds();
  }
  if (kIsMixed<T> && quant.partial) {
    if (crew.lane == 0) record_of(at, quant.partial).store(range);
    return;
  }
  if (kIsMixed<T> && quant.combined) {
    const core::StatsRecord given = record_of(at, quant.combined);
    const bool known = given.tag() == core::tag_of(StatsKind::range);
    if (!known) raise(p.faults, core::Fault::stats);
    range = core::combined(range, known ? given.range() : core::RowRange{kNaN, kNaN});
  }
  const core::QParams params =
      quant.static_scale ? static_qparams(p, at, group) : choose_qparams(quant.book, range);
  if (crew.lane == 0) {
    store_entry(at, quant.scale, group, range.finite() ? params.scale : kNaN);
    store_entry(at, quant.zero_point, group, params.zero_point);
  }
  if (!p.out) return;
  const Coder coder(quant.book, params);
  const Line<L> out = at.line(p.out);
  int sum = 0;
  values.for_each([&](Span<L> span, const Chunk& chunk) {
    out.store_codes(span, coder.encode<T>(chunk, span.count, sum));
  });
  if (!quant.code_sums) return;
  sum = crew.total(sum);
  if (crew.lane == 0) *reinterpret_cast<int32_t*>(at.entry(quant.code_sums, group)) = sum;
}

struct OneChunk {
  Span<Aligned> span;
  const Chunk& chunk;

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
    visit(span, chunk);
  }
};

// A held row is one group, or has groups of one chunk for each member of a crew.
template <class T, class L, class Values>
MORTAR_DEVICE void quantize(const RowParams<L>& p, const Place<L>& at, const Team& team,
                            const Values& values) {
  const Team crew(p.quant.crew);
  const auto size = p.quant.group_size;
  if constexpr (Values::kHeld) {
    if (size == p.width) return quantize_group<T>(p, at, crew, 0, values);
    values.for_each([&](Span<L> span, const Chunk& chunk) {
      quantize_group<T>(p, at, crew, span.column >> (31 - __clz(size)), OneChunk{span, chunk});
    });
  } else {
    if (p.sum) team.sync();  // a crew reads what other members stored
    for (typename L::Index group = team.lane / crew.size; group < p.width / size;
         group += team.size / crew.size) {
      quantize_group<T>(p, at, crew, group, values.along({crew, group * size, (group + 1) * size}));
    }
  }
}

}  // namespace mortar::cuda
