/* Mortar on the caller's own Vulkan device, buffers and command buffers. docs/vulkan.md is the
 * manual. This header needs none of Vulkan's: `struct VkDevice_T*` is a VkDevice, and so on. */
#ifndef MORTAR_VULKAN_H_
#define MORTAR_VULKAN_H_

#include "mortar/device.h"

#ifdef __cplusplus
extern "C" {
#endif

struct VkInstance_T;
typedef void (*mortar_vulkan_function)(void);

typedef struct mortar_vulkan_options {
  size_t size;
  struct VkInstance_T* instance; /* for Vulkan 1.1 or later */
  struct VkPhysicalDevice_T* physical_device;
  struct VkDevice_T* device;
  struct VkPipelineCache_T* pipeline_cache; /* optional */
  /* NULL: that of the system's loader */
  mortar_vulkan_function (*get_instance_proc_addr)(struct VkInstance_T*, const char*);
  /* 1 if the device was made with storageBuffer16BitAccess and storageBuffer8BitAccess */
  int32_t small_storage;
  /* 1 if it was made with VK_KHR_shader_float_controls, or for Vulkan 1.2 or later. It is this
   * wide so that it starts past the padding of release 1.0's struct. */
  int64_t float_controls;
} mortar_vulkan_options;

/* The handles must outlive the context. Mortar submits nothing to this device. */
MORTAR_API mortar_status mortar_vulkan_context_create(const mortar_vulkan_options* options,
                                                      mortar_context** context,
                                                      mortar_error* error);

/* What the shaders ask of a device's f32 arithmetic, where it offers that. */
enum {
  MORTAR_VULKAN_KEEPS_NAN = 1,        /* SignedZeroInfNanPreserve */
  MORTAR_VULKAN_KEEPS_SUBNORMALS = 2, /* DenormPreserve */
  MORTAR_VULKAN_ROUNDS_TO_EVEN = 4    /* RoundingModeRTE */
};

/* Gives the bits of those that this context's device has promised. */
MORTAR_API mortar_status mortar_vulkan_float_controls(const mortar_context* context,
                                                      int32_t* controls, mortar_error* error);

/* Gives a storage buffer an address, to which a tensor's `data` adds its offset in bytes. The host
 * can't read it. `bytes` is a multiple of 4. mortar_free forgets it, and leaves the buffer alone.
 */
MORTAR_API mortar_status mortar_vulkan_import_buffer(const mortar_context* context,
                                                     struct VkBuffer_T* buffer, uint64_t bytes,
                                                     void** address, mortar_error* error);

/* ---- Recording ---- */

/* Holds the descriptors and parameters of one command buffer's calls. It is their launch.stream. */
typedef struct mortar_vulkan_stream mortar_vulkan_stream;

typedef struct mortar_vulkan_stream_options {
  size_t size;
  const mortar_context* context; /* must outlive the stream */
  int64_t dispatches;            /* the most that it holds; 0: 1024 */
} mortar_vulkan_stream_options;

MORTAR_API mortar_status mortar_vulkan_stream_create(const mortar_vulkan_stream_options* options,
                                                     mortar_vulkan_stream** stream,
                                                     mortar_error* error);
MORTAR_API void mortar_vulkan_stream_destroy(mortar_vulkan_stream* stream);

/* Later calls are recorded into `commands`, which the caller begins, ends and submits. The earlier
 * ones are forgotten, so the device must have finished them. */
MORTAR_API mortar_status mortar_vulkan_stream_begin(mortar_vulkan_stream* stream,
                                                    struct VkCommandBuffer_T* commands,
                                                    mortar_error* error);

/* ---- Per-row scales and zero points, on buffers or images ---- */

/* A 3-D RGBA image in the general layout. Each texel holds four consecutive values. */
typedef struct mortar_vulkan_image {
  struct VkImageView_T* view;
  int32_t format;     /* the view's VkFormat */
  uint32_t extent[3]; /* in texels */
} mortar_vulkan_image;

/* By the executorch scheme. Give x or x_image, and both outputs as tensors or both as images. */
typedef struct mortar_vulkan_choose_qparams_args {
  size_t size;
  const mortar_tensor* x; /* f32, f16 or bf16, with rows along the last axis */
  /* Sampled, R32G32B32A32_SFLOAT or R16G16B16A16_SFLOAT. Row r is at y = r % height and
   * z = r / height. */
  const mortar_vulkan_image* x_image;
  int64_t rows; /* of x_image, which may be larger than these two need */
  int64_t width;
  const int32_t* quant_min;        /* NULL: -128, or 0 beside a quant_max above 127 */
  const int32_t* quant_max;        /* NULL: 127 */
  const mortar_tensor* scale;      /* f32, in the shape of x with a last axis of 1, or [rows, 1] */
  const mortar_tensor* zero_point; /* the same. Its values are whole numbers */
  /* Storage, R32G32B32A32_SFLOAT. Row r is in texel r / 4, counting along x, then y, then z. The
   * rest of the last texel becomes 0. */
  const mortar_vulkan_image* scale_image;
  const mortar_vulkan_image* zero_point_image;
  const float* eps; /* the least scale; NULL: 6.25e-5. Some revisions of ExecuTorch have 6.1e-5 */
} mortar_vulkan_choose_qparams_args;

MORTAR_API mortar_status mortar_vulkan_choose_qparams(const mortar_context* context,
                                                      const mortar_vulkan_choose_qparams_args* args,
                                                      const mortar_launch* launch,
                                                      mortar_error* error);

/* ---- Timing, on a device that Mortar made ---- */

/* Waits. Then gives the seconds that the device has spent on all calls and copies so far, by its
 * timestamp queries. */
MORTAR_API mortar_status mortar_vulkan_busy_seconds(const mortar_context* context, double* seconds,
                                                    mortar_error* error);

#ifdef __cplusplus
}
#endif

#endif /* MORTAR_VULKAN_H_ */
