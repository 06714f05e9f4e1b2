// The row pipeline, ending in codes.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_16_BIT_KERNELS(quantize_rows, RowParams<Aligned>, 40, run_held_rows, true)
MORTAR_16_BIT_KERNELS(quantize_groups, RowParams<Aligned>, 40, run_held_rows, true)
MORTAR_16_BIT_KERNELS(rms_quantize_rows, RowParams<Aligned>, 64, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(rms_quantize_groups, RowParams<Aligned>, 64, run_held_rows, true, false)
MORTAR_16_BIT_KERNELS(quantize, RowParams<Aligned>, 96, run_held_rows, true)
MORTAR_KERNEL(quantize_f32, RowParams<Aligned>, 96, run_held_rows<float, true>)
MORTAR_KERNEL(quantize_mixed, RowParams<Aligned>, 128, run_held_rows<Mixed, true>)
MORTAR_KERNEL(quantize_wide, RowParams<Aligned>, 128, run_streamed_rows<Wide, true>)
MORTAR_KERNEL(quantize_strided, RowParams<Strided>, 128, run_streamed_rows<Streamed<Strided>, true>)

}  // namespace mortar::cuda
