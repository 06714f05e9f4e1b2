// The row pipeline, ending in codes.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_KERNEL(quantize_f32, RowParams<Aligned>, 96, run_rows<true, float>)
MORTAR_KERNEL(quantize_f16, RowParams<Aligned>, 80, run_rows<true, __half>)
MORTAR_KERNEL(quantize_bf16, RowParams<Aligned>, 80, run_rows<true, __nv_bfloat16>)
MORTAR_KERNEL(quantize_mixed, RowParams<Aligned>, 96, run_rows<true, Mixed>)
MORTAR_KERNEL(quantize_wide, RowParams<Aligned>, 128, run_rows<true, Mixed, Wide>)
MORTAR_KERNEL(quantize_strided, RowParams<Strided>, 128, run_rows<true, Mixed, Streamed<Strided>>)

}  // namespace mortar::cuda
