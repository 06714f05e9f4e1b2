// Finds a block's largest magnitude, chooses its scale as core/block_scales.h does, and writes a
// byte or four bits per column.
#pragma once

#include "backends/cuda/kernels/range.cuh"
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// A block has a team of its own, which is part of a warp.
template <class L>
class BlockQuantizer {
 public:
  using Index = typename L::Index;

  MORTAR_DEVICE BlockQuantizer(const RowParams<L>& params, Options options, const Place<L>& at)
      : p_(params), quant_(params.quant), o_(options), at_(at) {}

  template <class Values>
  MORTAR_DEVICE void run(const Team& team, const Values& values) const {
    // A block's team reads what other members stored.
    if (!Values::kHeld && o_.has(kAdds | kFloatOut)) team.sync();
    const core::Nvfp4Rule rule(o_.has(kNvfp4) ? outer_scale(team, values) : 1);
    const Team block_team = o_.has(kGroupsOf16)
                                ? team.split(2, true)
                                : team.split(quant_.group_threads, quant_.group_threads < kWarp);
    if constexpr (!Values::kHeld) {
      run_streamed(team, block_team, rule, values);
    } else if (o_.has(kGroupsOf16)) {
      run_pairs(team, block_team, rule, values);
    } else {
      run_chunks(team, block_team, rule, values);
    }
  }

 private:
  template <class Values>
  MORTAR_DEVICE static Peak peak_at(const Values& values, Span<L> span, const Chunk& chunk) {
    if constexpr (Values::kHeld) {
      return peak_of(values.packed(span));
    } else {
      return peak_of(pack<float>(first_of(chunk, span.count)));
    }
  }

  // NaN for a given one that the host would have refused.
  template <class Values>
  MORTAR_DEVICE float outer_scale(const Team& team, const Values& values) const {
    float outer = 0;
    if (o_.has(kOwnOuterScale)) {
      Peak own;
      values.for_each([&](Span<L> span, const Chunk& chunk) {
        Peak peak = peak_at(values, span, chunk);
        if (peak.bits >= core::kInfinityBits) [[unlikely]] {
          const auto finite = [&](int i) {
            return i < span.count && fabsf(chunk[i]) <= FLT_MAX ? chunk[i] : 0;
          };
          peak = peak_of(pack<float>(make_chunk(finite)));
        }
        if (span.count > 0) own = own + peak;
      });
      outer = core::outer_scale_for(__uint_as_float(team.total(own).bits));
    } else {
      outer = *reinterpret_cast<const float*>(at_.row(quant_.static_outer_scale));
      if (!(outer >= core::kMinOuterScale && outer <= core::kMaxOuterScale)) {
        raise(p_.faults, core::Fault::outer_scale);
        outer = kNaN;
      }
    }
    if (team.leads() && quant_.outer_scale)
      *reinterpret_cast<float*>(at_.row(quant_.outer_scale)) = outer;
    return outer;
  }

  // Gives the inverse. The thread that leads stores the scale.
  MORTAR_DEVICE float choose(const core::Nvfp4Rule& rule, Peak peak, Index block,
                             bool leads) const {
    core::BlockScale scale{};
    if (o_.has(kMx)) {
      scale = core::mx_scale(quant_.mx, peak.bits);
    } else {
      if (rule.outer != rule.outer) peak.bits = core::kInfinityBits;
      scale = quant_.format.scheme == Scheme::nvfp4 ? core::nvfp4_scale<false>(rule, peak.bits)
                                                    : core::nvfp4_scale<true>(rule, peak.bits);
    }
    if (leads)
      *once(scales_of(at_, quant_.scale, o_, quant_.padded).at(block)) = std::byte(scale.code);
    return scale.inverse;
  }

  MORTAR_DEVICE void write(const Line<L>& out, Span<L> span, const Chunk& chunk,
                           float inverse) const {
    if (o_.has(kNoCodes)) return;
    const Chunk level = chunk * all(inverse);
    if (o_.has(kFp4)) return out.store_fp4(span, inverse != 0 ? to_fp4(level) : 0);
    constexpr uint32_t kBlank = 0x01010101U * core::blank_codes(DType::fp8_e4m3);
    const Codes codes = to_fp8(o_.has(kE5m2) ? DType::fp8_e5m2 : DType::fp8_e4m3, level);
    out.store_codes(span, inverse != 0 ? codes : Codes{kBlank, kBlank});
  }

  template <class Values>
  MORTAR_DEVICE void run_streamed(const Team& team, const Team& block_team,
                                  const core::Nvfp4Rule& rule, const Values& values) const {
    const Index size = quant_.group_size;
#pragma unroll 1
    for (Index block = team.lane / block_team.size; block * size < p_.width;
         block += team.size / block_team.size) {
      const auto own = values.along({block_team, block * size, min((block + 1) * size, p_.width)});
      Peak peak;
      own.for_each(
          [&](Span<L> span, const Chunk& chunk) { peak = peak + peak_at(own, span, chunk); });
      const float inverse = choose(rule, block_team.total(peak), block, block_team.leads());
      const Line<L> out = at_.output(p_.out);
      own.for_each([&](Span<L> span, const Chunk& chunk) { write(out, span, chunk, inverse); });
    }
  }

  // Each of a thread's four chunks is in another block. It chooses the scale of one of them.
  template <class Values>
  MORTAR_DEVICE void run_chunks(const Team& team, const Team& block_team,
                                const core::Nvfp4Rule& rule, const Values& values) const {
    const int column = (team.lane + block_team.lane % kRowChunks * team.size) * kChunk;
    Peak own[kRowChunks];
    values.for_each(
        [&](Span<L> span, const Chunk&) { own[span.slot] = peak_of(values.packed(span)); });
    const float inverse =
        choose(rule, block_team.one_total_of(own), column >> (31 - __clz(quant_.group_size)),
               column < p_.width && !team.idle && block_team.lane < kRowChunks);
    const Line<L> out = at_.output(p_.out);
    values.for_each([&](Span<L> span, const Chunk& chunk) {
      write(out, span, chunk, block_team.from_owner(inverse, span.slot));
    });
  }

  // The same where two threads share a block, so that each chooses two scales.
  template <class Values>
  MORTAR_DEVICE void run_pairs(const Team& team, const Team& block_team,
                               const core::Nvfp4Rule& rule, const Values& values) const {
    Peak own[kRowChunks];
    values.for_each(
        [&](Span<L> span, const Chunk&) { own[span.slot] = peak_of(values.packed(span)); });
    float inverses[kRowChunks / 2];
#pragma unroll
    for (int i = 0; i < kRowChunks / 2; ++i) {
      const int column = (team.lane + (2 * i + block_team.lane) * team.size) * kChunk;
      inverses[i] = choose(rule, block_team.one_total_of(own[2 * i], own[2 * i + 1]), column >> 4,
                           column < p_.width && !team.idle);
    }
    const Line<L> out = at_.output(p_.out);
    values.for_each([&](Span<L> span, const Chunk& chunk) {
      write(out, span, chunk, block_team.from_owner(inverses[span.slot / 2], span.slot % 2, 2));
    });
  }

  const RowParams<L>& p_;
  const QuantParams<L>& quant_;
  const Options o_;
  const Place<L>& at_;
};

}  // namespace mortar::cuda
