// The formula of activation.cuh, and its gradients, which are 0 where a limit holds:
//
//   dx = dy * (clamp(up) + up_offset) * f'(x);  dup = dy * min(f(x), activation_limit)
//
// A thread has one chunk, so a single token spreads over the card. It reads each input once, and
// writes each output once, with one rounding.
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/place.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace mortar::cuda {

template <class L>
MORTAR_DEVICE LinePair<L> lines_of(const Place<L>& at, const ViewPair<L>& views) {
  return {at.line(views.first), at.line(views.second), views.packing};
}

// Calls body(place, span) for each of this thread's chunks.
template <class L, class Body>
MORTAR_DEVICE void for_each_chunk(const ActivationParams<L>& p, Options o, const Body& body) {
  for_each_team<L>(p.teams, Team(1, true), [&](const Team&, typename L::Index index) {
    if constexpr (std::is_same_v<L, Aligned>) {
      const uint32_t row = p.chunks.quotient(index);
      body(Place<L>(p.grid, row, o),
           Span<L>{static_cast<int>(index - row * p.chunks.size) * kChunk});
    } else {
      const int64_t chunks = core::divide_up(p.grid.columns.count, kChunk);
      const int64_t column = index % chunks * kChunk;
      body(Place<L>(p.grid, index / chunks),
           Span<L>{column, static_cast<int>(min(p.grid.columns.count - column, int64_t{kChunk}))});
    }
  });
}

template <class T, class L>
MORTAR_DEVICE void activate_chunks(const ActivationParams<L>& p, Options o) {
  for_each_chunk(p, o, [&](const Place<L>& at, Span<L> span) {
    const ChunkPair in = lines_of(at, p.in).template load<T>(o, span);
    const Chunk y = activate<T>(p.rule, o, p.in.first.dtype, in);
    at.line(p.y).template store<T>(span, y);
  });
}

MORTAR_DEVICE bool holds(float limit, float value) { return limit < INFINITY && value >= limit; }

template <class T, class L>
MORTAR_DEVICE void differentiate_chunks(const ActivationParams<L>& p, Options o) {
  const core::ActivationRule& rule = p.rule;
  for_each_chunk(p, o, [&](const Place<L>& at, Span<L> span) {
    const ChunkPair in = lines_of(at, p.in).template load<T>(o, span);
    const Chunk dy = at.line(p.y).template load<T>(span);
    const Points f = points_at(rule, o, limited(o, in.x, rule.x_limit));
    ChunkPair out{dy * factor_of(rule, o, in.up) * f.slopes,
                  dy * limited(o, f.values, rule.activation_limit)};
    if (o.has(kLimits)) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (holds(rule.x_limit, in.x[i]) || holds(rule.activation_limit, f.values[i])) out.x[i] = 0;
        if (holds(rule.up_limit, fabsf(in.up[i]))) out.up[i] = 0;
      }
    }
    lines_of(at, p.gradients).template store<T>(o, span, out);
  });
}

MORTAR_16_BIT_KERNELS(swiglu, ActivationParams<Aligned>, 32, activate_chunks)
MORTAR_16_BIT_KERNELS(clamped_swiglu, ActivationParams<Aligned>, 40, activate_chunks)
MORTAR_KERNEL(activate_mixed, ActivationParams<Aligned>, 64, activate_chunks<Mixed>)
MORTAR_KERNEL(activate_strided, ActivationParams<Strided>, 128, activate_chunks<Mixed>)

MORTAR_16_BIT_KERNELS(swiglu_gradient, ActivationParams<Aligned>, 48, differentiate_chunks)
MORTAR_KERNEL(activation_gradient_mixed, ActivationParams<Aligned>, 80, differentiate_chunks<Mixed>)
MORTAR_KERNEL(activation_gradient_strided, ActivationParams<Strided>, 128,
              differentiate_chunks<Mixed>)

}  // namespace mortar::cuda
