// y = fma((product - the zero points' terms) * weight_scale, scale, bias), rounded once on store.
// The terms are exact in 64 bits. Reads four bytes and writes a float.
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// 0 for an absent view.
template <class L>
MORTAR_DEVICE int32_t load_integer(const Place<L>& at, const typename L::View& view,
                                   int64_t i = 0) {
  if (!view) return 0;
  const int32_t word = *reinterpret_cast<const int32_t*>(at.entry(view, i));
  return view.dtype == DType::f32 ? __float2int_rn(__uint_as_float(word)) : word;
}

template <class L>
MORTAR_DEVICE void rescale(const RescaleParams<L>& p, Options o) {
  for_each_team<L>(p.teams, [&](const Team& team, typename L::Index row) {
    const Place<L> at(p.grid, row, o);
    float scale = load_entry(at, p.scale);
    const int64_t zero = load_integer(at, p.zero_point);
    const auto centred_sum = static_cast<int32_t>(load_integer(at, p.code_sums) - p.depth * zero);
    if (zero != 0 && !p.weight_sums) {
      raise(p.faults, core::Fault::weight_sums);
      scale = kNaN;
    }
    const auto steps_of = [&](Span<L> span, const Chunk& words) MORTAR_INLINED {
      const auto product = [](float word) { return static_cast<int32_t>(__float_as_uint(word)); };
      if (!p.weight_sums && !p.weight_zero_point)
        return make_chunk([&](int i) { return static_cast<float>(product(words[i])); });
      return one_by_one(words, [&](int i, float word) {
        const int64_t column = span.column + min(i, span.count - 1);
        return static_cast<float>(product(word) - zero * load_integer(at, p.weight_sums, column) -
                                  int64_t{centred_sum} *
                                      load_integer(at, p.weight_zero_point, column));
      });
    };
    const Line<L> out = at.output(p.out);
    // The product's words are moved as floats.
    Streamed<L, float, std::is_same_v<L, Aligned> ? 2 : 1>(at.line(p.product), {team, 0, p.width})
        .for_each([&](Span<L> span, const Chunk& words) MORTAR_INLINED {
          const Chunk factors = at.step(p.weight_scale) == 0
                                    ? all(load_entry(at, p.weight_scale))
                                    : at.line(p.weight_scale).template load<Mixed>(span);
          const Chunk bias = p.bias ? at.line(p.bias).template load<Mixed>(span) : all(-0.0F);
          out.template store<Mixed>(span, fused(steps_of(span, words) * factors, all(scale), bias));
        });
  });
}

MORTAR_KERNEL(rescale_mixed, RescaleParams<Aligned>, 80, rescale)
MORTAR_KERNEL(rescale_strided, RescaleParams<Strided>, 128, rescale)

}  // namespace mortar::cuda
