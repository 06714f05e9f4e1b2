#include "backends/cuda/launcher.h"

namespace mortar::cuda {

void Launcher::launch(Family family, Variant variant, const Blocks& blocks, void* params,
                      size_t bytes) const {
  const auto row = static_cast<int>(family);
  const auto column = static_cast<int>(variant);
  const char* name = kKernelNames[row][column];
  if (stream_.kernel == nullptr) stream_.kernel = name;
  if (stream_.is_query || !stream_.outcome) return;

  // Only a strided kernel can have more, and its blocks loop.
  const auto count = static_cast<unsigned>(std::min<int64_t>(blocks.count, INT32_MAX));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's own markers
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, params, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  stream_.outcome = kernels_.calls.in_context(kernels_.context, name, [&] {
    return kernels_.calls.launch_kernel(kernels_.functions[row][column], count, 1, 1,
                                        blocks.threads, 1, 1, blocks.shared_bytes,
                                        static_cast<CUstream>(stream_.handle), nullptr, extra);
  });
}

}  // namespace mortar::cuda
