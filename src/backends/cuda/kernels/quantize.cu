// The row pipeline, ending in codes.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_DEVICE void zero_padding(const PaddingParams& p) {
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t i) {
    const int64_t row = p.first_row + i;
    const core::ScaleLine line = p.padded.line(on_device(p.scales), row, p.bytes);
    for (int64_t group = (row < p.padded.rows ? p.padded.groups : 0) + team.lane;
         group < p.padded.padded_groups; group += team.size) {
      if (p.bytes == 1) *line.at(group) = {};
      if (p.bytes == 4) *reinterpret_cast<float*>(line.at(group)) = 0;
    }
  });
}

MORTAR_ENTRY(padding_strided, PaddingParams, 32) { zero_padding(params); }

MORTAR_16_BIT_KERNELS(quantize_rows, RowParams<Aligned>, 40, run_held_rows, true)
MORTAR_16_BIT_KERNELS(quantize_groups, RowParams<Aligned>, 40, run_held_rows, true)
MORTAR_16_BIT_KERNELS(rms_quantize_rows, RowParams<Aligned>, 64, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(rms_quantize_groups, RowParams<Aligned>, 64, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(quantize_mx, RowParams<Aligned>, 48, run_held_rows, true)
MORTAR_16_BIT_KERNELS(quantize_nvfp4, RowParams<Aligned>, 56, run_held_rows, true)
MORTAR_16_BIT_KERNELS(rms_quantize_mx, RowParams<Aligned>, 72, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(rms_quantize_nvfp4, RowParams<Aligned>, 72, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(quantize, RowParams<Aligned>, 96, run_held_rows, true)
MORTAR_KERNEL(quantize_f32, RowParams<Aligned>, 96, run_held_rows<float, true>)
MORTAR_KERNEL(quantize_mixed, RowParams<Aligned>, 128, run_held_rows<Mixed, true>)
MORTAR_KERNEL(quantize_wide, RowParams<Aligned>, 128, run_streamed_rows<Wide, true>)
MORTAR_KERNEL(quantize_strided, RowParams<Strided>, 128, run_streamed_rows<Streamed<Strided>, true>)

}  // namespace mortar::cuda
