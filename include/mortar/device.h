/* Waiting for a GPU, and memory and streams for a caller who has no runtime of its own.
 * docs/cuda.md and docs/vulkan.md are the manual. Unlike the operations, these may allocate and
 * wait. On the CPU they use host memory. */
#ifndef MORTAR_DEVICE_H_
#define MORTAR_DEVICE_H_

#include "mortar/mortar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Waits for the launch's stream. Then reports, once, any index or scale that a kernel on this
 * device has refused. */
MORTAR_API mortar_status mortar_synchronize(const mortar_context* context,
                                            const mortar_launch* launch, mortar_error* error);

/* Aligned to 256 bytes. No bytes give NULL, which may be freed. */
MORTAR_API mortar_status mortar_allocate(const mortar_context* context, size_t bytes, void** data,
                                         mortar_error* error);
MORTAR_API void mortar_free(const mortar_context* context, void* data);

/* A CUDA stream for `launch.stream`, ordered with the legacy default one. Other devices give NULL,
 * their default stream, which may be destroyed. */
MORTAR_API mortar_status mortar_stream_create(const mortar_context* context, void** stream,
                                              mortar_error* error);
MORTAR_API void mortar_stream_destroy(const mortar_context* context, void* stream);

enum { MORTAR_COPY_TO_DEVICE = 0, MORTAR_COPY_TO_HOST = 1, MORTAR_COPY_ON_DEVICE = 2 };

typedef struct mortar_copy_args {
  size_t size;
  int32_t direction;
  const void* from;
  void* to;
  size_t bytes;
} mortar_copy_args;

/* Runs on the launch's stream. A copy to or from the host is done when this returns. */
MORTAR_API mortar_status mortar_copy(const mortar_context* context, const mortar_copy_args* args,
                                     const mortar_launch* launch, mortar_error* error);

#ifdef __cplusplus
}
#endif

#endif /* MORTAR_DEVICE_H_ */
