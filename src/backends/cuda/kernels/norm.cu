// The row pipeline, ending in floats.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_16_BIT_KERNELS(rms_norm, RowParams<Aligned>, 56, run_held_rows, false)
MORTAR_16_BIT_KERNELS(layer_norm, RowParams<Aligned>, 80, run_held_rows, false)
MORTAR_16_BIT_KERNELS(scaled_layer_norm, RowParams<Aligned>, 80, run_held_rows, false)
MORTAR_16_BIT_KERNELS(norm, RowParams<Aligned>, 64, run_held_rows, false)
MORTAR_KERNEL(norm_f32, RowParams<Aligned>, 80, run_held_rows<float, false>)
MORTAR_KERNEL(norm_mixed, RowParams<Aligned>, 96, run_held_rows<Mixed, false>)
MORTAR_KERNEL(norm_wide, RowParams<Aligned>, 80, run_streamed_rows<Wide, false>)
MORTAR_KERNEL(norm_strided, RowParams<Strided>, 128, run_streamed_rows<Streamed<Strided>, false>)

}  // namespace mortar::cuda
