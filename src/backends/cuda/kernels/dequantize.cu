// y = (code - zero_point) * scale * outer_scale, rounded once on store. Reads a byte or four bits,
// and writes a float.
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// A group's scale and zero point.
template <class L>
MORTAR_DEVICE core::QParams load_qparams(const DequantizeParams<L>& p, Options o,
                                         const Place<L>& at, int64_t group) {
  if (p.scale.dtype != DType::f32) {
    const std::byte code = *scales_of(at, p.scale, o, p.padded).at(group);
    return {core::block_scale_value(p.scale.dtype, static_cast<uint32_t>(code)), 0};
  }
  return {*reinterpret_cast<const float*>(at.entry(p.scale, group)),
          p.zero_point ? load_entry(at, p.zero_point, group) : 0};
}

template <class L>
MORTAR_DEVICE Chunk decoded(const DequantizeParams<L>& p, Options o, Codes codes,
                            core::QParams params, float outer_scale) {
  if (o.has(kFp4)) return from_fp4(codes.x) * all(params.scale) * all(outer_scale);
  return (decode(p.values.dtype, codes) + all(-params.zero_point)) * all(params.scale);
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Aligned>& p, Options o) {
  for_each_team<Aligned>(p.teams, [&](const Team& team, int row) {
    const Place<Aligned> at(p.grid, row, o);
    const Line<Aligned> out = at.output(p.out);
    const float outer_scale = p.outer_scale ? load_entry(at, p.outer_scale) : 1;
#pragma unroll 1
    for (Walk<Aligned> walk(team, 0, p.width); walk.first < walk.end;
         walk.first += kRowChunks * walk.step) {
      Codes codes[kRowChunks]{};
      core::QParams params[kRowChunks]{};
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        if (span.count > 0 && o.has(kFp4))
          codes[span.slot].x = *reinterpret_cast<uint32_t*>(at.row(p.values) + (span.column >> 1));
        if (span.count > 0 && !o.has(kFp4))
          codes[span.slot] = *reinterpret_cast<Codes*>(at.row(p.values) + span.column);
      });
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        params[span.slot] =
            load_qparams(p, o, at, span.count > 0 ? p.by_group.quotient(span.column) : 0);
      });
      walk.unrolled<kRowChunks>([&](Span<Aligned> span) {
        out.store<Mixed>(span, decoded(p, o, codes[span.slot], params[span.slot], outer_scale));
      });
    }
  });
}

MORTAR_DEVICE void dequantize(const DequantizeParams<Strided>& p, Options o) {
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t row) {
    const Place<Strided> at(p.grid, row);
    const float outer_scale = p.outer_scale ? load_entry(at, p.outer_scale) : 1;
    const int halved = o.has(kFp4) ? 1 : 0;
    for (int64_t column = team.lane; column < p.width; column += team.size) {
      const auto byte = static_cast<uint32_t>(*at.entry(p.values, column >> halved));
      const Codes code{byte >> 4 * (column & halved), 0};
      const core::QParams params = load_qparams(p, o, at, column / p.group_size);
      store_entry(at, p.out, column, decoded(p, o, code, params, outer_scale)[0]);
    }
  });
}

MORTAR_KERNEL(dequantize_mixed, DequantizeParams<Aligned>, 64, dequantize)
MORTAR_KERNEL(dequantize_strided, DequantizeParams<Strided>, 128, dequantize)

}  // namespace mortar::cuda
