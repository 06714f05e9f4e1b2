// y = (code - zero_point) * scale, rounded once on store. Reads a byte and writes a float.
#include "backends/cuda/kernels/place.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace mortar::cuda {

template <class L>
MORTAR_DEVICE void store_decoded(const DequantizeParams<L>& p, const Place<L>& at, Span<L> span,
                                 Codes codes) {
  const auto group = p.group_size == p.width ? 0 : span.column / p.group_size;
  const float zero_point = p.zero_point ? load_entry(at, p.zero_point, group) : 0;
  const Chunk steps = decode(p.values.dtype, codes) + all(-zero_point);
  at.line(p.out).template store<Mixed>(span, steps * all(load_entry(at, p.scale, group)));
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Aligned>& p) {
  constexpr int kInFlight = 2;
  for_each_team<Aligned>(p.teams, [&](const Team& team, int row) {
    const Place<Aligned> at(p.grid, row);
    const int step = team.size * kCodeChunk;
    for (int first = team.lane * kCodeChunk; first < p.width; first += kInFlight * step) {
      ulonglong2 codes[kInFlight]{};
#pragma unroll
      for (int i = 0, column = first; i < kInFlight; ++i, column += step) {
        if (column < p.width) codes[i] = *reinterpret_cast<ulonglong2*>(at.row(p.values) + column);
      }
#pragma unroll
      for (int i = 0, column = first; i < kInFlight; ++i, column += step) {
        if (column >= p.width) break;
        store_decoded(p, at, {column}, codes[i].x);
        store_decoded(p, at, {column + kChunk}, codes[i].y);
      }
    }
  });
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Strided>& p) {
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t row) {
    const Place<Strided> at(p.grid, row);
    for (int64_t column = team.lane; column < p.width; column += team.size) {
      store_decoded(p, at, {column, 1}, static_cast<Codes>(*at.entry(p.values, column)));
    }
  });
}

MORTAR_KERNEL(dequantize_mixed, DequantizeParams<Aligned>, 64, dequantize)
MORTAR_KERNEL(dequantize_strided, DequantizeParams<Strided>, 128, dequantize)

}  // namespace mortar::cuda
