// The row pipeline, ending in codes.
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

MORTAR_KERNEL(quantize_f32, RowParams<Aligned>, kMostThreads, 1, run_rows<true, float>)
MORTAR_KERNEL(quantize_f16, RowParams<Aligned>, kMostThreads, 1, run_rows<true, __half>)
MORTAR_KERNEL(quantize_bf16, RowParams<Aligned>, kMostThreads, 1, run_rows<true, __nv_bfloat16>)
MORTAR_KERNEL(quantize_mixed, RowParams<Aligned>, kMostThreads, 1, run_rows<true, Mixed>)
MORTAR_KERNEL(quantize_wide, RowParams<Aligned>, kMostThreads, 1,
              run_rows<true, Mixed, Streamed<Aligned>>)
MORTAR_KERNEL(quantize_strided, RowParams<Strided>, kMostThreads, 1,
              run_rows<true, Mixed, Streamed<Strided>>)

}  // namespace mortar::cuda
