#pragma once

// Marks a function that CUDA's kernels call as well as the host.
#ifdef __CUDACC__
#define MORTAR_HOST_DEVICE __host__ __device__
#else
#define MORTAR_HOST_DEVICE
#endif
