#include "backends/cuda/launcher.h"

namespace mortar::cuda {

void Launcher::launch(Family family, OptionBits options, const Blocks& blocks, void* params,
                      size_t bytes) const {
  const Kernel* kernel = kernel_for(family, options);
  if (stream_.kernel == nullptr) stream_.kernel = kernel->name;
  if (stream_.is_query || !stream_.outcome) return;

  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{
      // Only a strided kernel can have more blocks than this, and it loops over the rest.
      .gridDimX = static_cast<unsigned>(std::min<int64_t>(blocks.count, INT32_MAX)),
      .gridDimY = 1,
      .gridDimZ = 1,
      .blockDimX = static_cast<unsigned>(blocks.threads),
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = static_cast<unsigned>(blocks.shared_bytes),
      .hStream = static_cast<CUstream>(stream_.handle),
      .attrs = &early,
      .numAttrs = kernels_.start_early ? 1U : 0U};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's own markers
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, params, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  stream_.outcome = kernels_.calls.in_context(kernels_.context, kernel->name, [&] {
    return kernels_.calls.launch_kernel(&config, kernels_.functions[kernel - kKernels], nullptr,
                                        extra);
  });
}

}  // namespace mortar::cuda
