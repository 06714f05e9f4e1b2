// y = (code - zero_point) * scale, rounded once on store. Reads a byte and writes a float.
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// A group's scale and zero point.
template <class L>
MORTAR_DEVICE core::QParams load_qparams(const DequantizeParams<L>& p, const Place<L>& at,
                                         int64_t group) {
  return {*reinterpret_cast<const float*>(at.entry(p.scale, group)),
          p.zero_point ? load_entry(at, p.zero_point, group) : 0};
}

MORTAR_DEVICE Chunk decoded(DType dtype, Codes codes, core::QParams params) {
  return (decode(dtype, codes) + all(-params.zero_point)) * all(params.scale);
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Aligned>& p, Options o) {
  for_each_team<Aligned>(p.teams, [&](const Team& team, int row) {
    const Place<Aligned> at(p.grid, row, o);
    const Line<Aligned> out = at.output(p.out);
#pragma unroll 1
    for (Walk<Aligned> walk(team, 0, p.width); walk.first < walk.end;
         walk.first += kRowChunks * walk.step) {
      Codes codes[kRowChunks]{};
      core::QParams params[kRowChunks]{};
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        if (span.count > 0)
          codes[span.slot] = *reinterpret_cast<Codes*>(at.row(p.values) + span.column);
      });
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        params[span.slot] =
            load_qparams(p, at, span.count > 0 ? p.by_group.quotient(span.column) : 0);
      });
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        out.store<Mixed>(span, decoded(p.values.dtype, codes[span.slot], params[span.slot]));
      });
    }
  });
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Strided>& p, Options) {
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t row) {
    const Place<Strided> at(p.grid, row);
    for (int64_t column = team.lane; column < p.width; column += team.size) {
      const Codes code{static_cast<uint32_t>(*at.entry(p.values, column)), 0};
      const core::QParams params = load_qparams(p, at, column / p.group_size);
      store_entry(at, p.out, column, decoded(p.values.dtype, code, params)[0]);
    }
  });
}

MORTAR_KERNEL(dequantize_mixed, DequantizeParams<Aligned>, 48, dequantize)
MORTAR_KERNEL(dequantize_strided, DequantizeParams<Strided>, 128, dequantize)

}  // namespace mortar::cuda
