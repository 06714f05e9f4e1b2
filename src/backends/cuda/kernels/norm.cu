// The row pipeline, ending in floats.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_KERNEL(norm_f32, RowParams<Aligned>, 80, run_rows<false, float>)
MORTAR_KERNEL(norm_f16, RowParams<Aligned>, 64, run_rows<false, __half>)
MORTAR_KERNEL(norm_bf16, RowParams<Aligned>, 64, run_rows<false, __nv_bfloat16>)
MORTAR_KERNEL(norm_mixed, RowParams<Aligned>, 96, run_rows<false, Mixed>)
MORTAR_KERNEL(norm_wide, RowParams<Aligned>, 80, run_rows<false, Mixed, Wide>)
MORTAR_KERNEL(norm_strided, RowParams<Strided>, 128, run_rows<false, Mixed, Streamed<Strided>>)

}  // namespace mortar::cuda
