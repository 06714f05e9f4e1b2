// Finds a group's range, chooses its scale as core/qparams.h does, and writes a byte per column.
#pragma once

#include "backends/cuda/kernels/block_scales.cuh"
#include "backends/cuda/kernels/coder.cuh"
#include "backends/cuda/kernels/range.cuh"
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// A group has a team of its own: the row's whole team, or part of a warp.
template <class L>
class Quantizer {
 public:
  using Index = typename L::Index;

  MORTAR_DEVICE Quantizer(const RowParams<L>& params, Options options, const Place<L>& at)
      : p_(params), quant_(params.quant), o_(options), at_(at) {}

  template <class Values>
  MORTAR_DEVICE void run(const Team& team, const Values& values) const {
    if (o_.has(kBlockScaled)) return BlockQuantizer<L>(p_, o_, at_).run(team, values);
    const bool grouped = o_.has(kGroupsOf128 | kOtherGroups);
    const Index size = o_.has(kGroupsOf128) ? 128 : quant_.group_size;
    const Team group_team = !grouped ? team
                            : o_.has(kGroupsOf128)
                                ? team.split(128 / kChunk, true)
                                : team.split(quant_.group_threads, quant_.group_threads < kWarp);
    if constexpr (Values::kHeld) {
      grouped ? run_chunks(team, group_team, size, values) : run_group(team, 0, values);
    } else {
      // A group's team reads what other members stored.
      if (o_.has(kAdds | kFloatOut)) team.sync();
#pragma unroll 1
      for (Index group = team.lane / group_team.size; group * size < p_.width;
           group += team.size / group_team.size) {
        run_group(group_team, group,
                  values.along({group_team, group * size, min((group + 1) * size, p_.width)}));
      }
    }
  }

 private:
  template <class Values>
  MORTAR_DEVICE void run_group(const Team& group_team, Index group, const Values& values) const {
    const auto total = [&](const auto& of) {
      decltype(of(Packed<float>{})) own;
      values.for_each([&](Span<L> span, const Chunk& chunk) {
        if constexpr (Values::kHeld) {
          const auto more = own + of(values.packed(span));
          if (!o_.has(kCentres) || span.count > 0) own = more;  // other empty chunks are zeros
        } else {
          own = own + of(pack<float>(first_of(chunk, span.count)));
        }
      });
      return group_team.total(own);
    };
    const Coder coder(quant_.format, o_, choose(total, group, group_team.leads()));
    if (o_.has(kNoCodes)) return;
    const Line<L> out = at_.output(p_.out);
    int sum = 0;
    values.for_each(
        [&](Span<L> span, const Chunk& chunk) { sum += write(coder, out, span, chunk); });
    if (o_.has(kCodeSums)) store_sum(group_team.total(sum), group, group_team.leads());
  }

  // Each of a thread's four chunks is in another group. It chooses the scale of one of them.
  template <class Values>
  MORTAR_DEVICE void run_chunks(const Team& team, const Team& group_team, int size,
                                const Values& values) const {
    const int column = (team.lane + group_team.lane % kRowChunks * team.size) * kChunk;
    const bool exists = column < p_.width && !team.idle;
    const int group = exists ? column >> (31 - __clz(size)) : 0;
    const bool leads = exists && group_team.lane < kRowChunks;
    const auto total = [&](const auto& of) {
      decltype(of(Packed<float>{})) own[kRowChunks];
      values.for_each(
          [&](Span<L> span, const Chunk&) { own[span.slot] = of(values.packed(span)); });
      return group_team.one_total_of(own);
    };
    const Coder coder(quant_.format, o_, choose(total, group, leads));
    if (o_.has(kNoCodes)) return;
    const Line<L> out = at_.output(p_.out);
    int sums[kRowChunks];
    values.for_each([&](Span<L> span, const Chunk& chunk) {
      sums[span.slot] = write(coder.from_owner(group_team, span.slot), out, span, chunk);
    });
    if (o_.has(kCodeSums)) store_sum(group_team.one_total_of(sums), group, leads);
  }

  // total(of) gives the group's total of of(packed chunk). The thread that leads stores the choice.
  template <class Total>
  MORTAR_DEVICE core::QParams choose(const Total& total, Index group, bool leads) const {
    core::QParams params{};
    core::RowRange range{};
    if (o_.never(kOtherScheme)) {
      const float peak = __uint_as_float(total([](const auto& x) { return peak_of(x); }).bits);
      const float scale = core::schemes::symmetric(quant_.format, peak);
      params.scale = peak <= FLT_MAX ? scale : kNaN;
    } else {
      if (!quant_.static_scale || quant_.scale) {
        range = total([](const auto& x) { return range_of(x); }).bounds();
      }
      if (o_.has(kSplit) && quant_.partial) {
        if (leads) record_of(at_, quant_.partial).store(range);
        return params;
      }
      if (o_.has(kSplit) && quant_.combined) range = core::combined(range, given_range());
      params = quant_.static_scale ? static_qparams(group) : choose_qparams(quant_.format, range);
    }
    if (leads && (o_.never(kOtherScheme) || quant_.scale)) {
      *reinterpret_cast<float*>(at_.entry(quant_.scale, group)) =
          range.finite() ? params.scale : kNaN;
    }
    if (leads && o_.has(kZeroPoint)) store_entry(at_, quant_.zero_point, group, params.zero_point);
    return params;
  }

  static MORTAR_NOINLINE core::QParams choose_qparams(const core::QuantFormat& format,
                                                      core::RowRange range) {
    return core::choose_qparams(format, range.lo, range.hi);
  }

  MORTAR_DEVICE core::RowRange given_range() const {
    const core::StatsRecord given = record_of(at_, quant_.combined);
    if (given.tag() == core::tag_of(StatsKind::range)) return given.range();
    raise(p_.faults, core::Fault::stats);
    return {kNaN, kNaN};
  }

  MORTAR_DEVICE core::QParams static_qparams(Index group) const {
    const core::QuantFormat& format = quant_.format;
    const float scale = usable_scale(load_entry(at_, quant_.static_scale, group), p_.faults);
    const float zero =
        quant_.static_zero_point ? load_entry(at_, quant_.static_zero_point, group) : 0;
    const bool fits = core::is_fp8(format.dtype)
                          ? zero == 0
                          : zero >= format.min && zero <= format.max && zero == rintf(zero);
    if (fits) return {scale, zero};
    raise(p_.faults, core::Fault::zero_point);
    return {kNaN, 0};
  }

  // Gives the codes' sum, if that is wanted.
  MORTAR_DEVICE int write(const Coder& coder, const Line<L>& out, Span<L> span,
                          const Chunk& chunk) const {
    const Codes codes = coder.encode(chunk);
    out.store_codes(span, codes);
    return o_.has(kCodeSums) ? coder.sum(codes, span.count) : 0;
  }

  MORTAR_DEVICE void store_sum(int sum, Index group, bool leads) const {
    if (leads) *reinterpret_cast<int32_t*>(at_.entry(quant_.code_sums, group)) = sum;
  }

  const RowParams<L>& p_;
  const QuantParams<L>& quant_;
  const Options o_;
  const Place<L>& at_;
};

}  // namespace mortar::cuda
