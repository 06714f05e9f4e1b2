/* Mortar's C ABI. docs/api-c.md is the manual, and docs/numerics.md has the formulas.
 *
 * A struct that starts with `size` only ever grows: zero it, and set `size` to its sizeof.
 * A NULL tensor is an absent one. An operation allocates nothing, may be called from many threads
 * at once, and writes no output unless it returns MORTAR_OK. `launch` and `error` may be NULL. */
#ifndef MORTAR_MORTAR_H_
#define MORTAR_MORTAR_H_

#include <stddef.h>
#include <stdint.h>

#define MORTAR_VERSION "1.1.0"
#define MORTAR_MAX_RANK 8
#define MORTAR_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

typedef int32_t mortar_status;
enum {
  MORTAR_OK = 0,
  MORTAR_INVALID_ARGUMENT = 1, /* a null or misaligned pointer, or an option that can't apply */
  MORTAR_INVALID_SHAPE = 2,
  MORTAR_EMPTY_ROW = 3,
  MORTAR_OVERFLOW = 4,
  MORTAR_UNSUPPORTED_DTYPE = 5,
  MORTAR_OVERLAP = 6,
  MORTAR_OUT_OF_RANGE = 7,
  MORTAR_UNSUPPORTED = 8, /* a valid request that this build or device can't serve */
  MORTAR_DEVICE_ERROR = 9,
  MORTAR_OUT_OF_MEMORY = 10
};

/* Written only when a call fails. */
typedef struct mortar_error {
  char message[512];
} mortar_error;

MORTAR_API const char* mortar_version(void);
MORTAR_API const char* mortar_status_name(mortar_status status);

/* ---- Tensors ---- */

typedef int32_t mortar_dtype;
enum {
  MORTAR_F32 = 1,
  MORTAR_F16 = 2,
  MORTAR_BF16 = 3,
  MORTAR_INT8 = 4,
  MORTAR_UINT8 = 5,
  MORTAR_FP8_E4M3 = 6,
  MORTAR_FP8_E5M2 = 7,
  MORTAR_INT32 = 8,
  MORTAR_INT64 = 9,
  MORTAR_FP8_E8M0 = 10, /* a scale: 2^(byte - 127), or NaN for 255 */
  MORTAR_FP4_E2M1 = 11  /* no tensor has it: two such codes are a uint8, the even column's low */
};

typedef struct mortar_tensor {
  void* data; /* the element whose indices are all 0 */
  mortar_dtype dtype;
  int32_t rank;
  int64_t shape[MORTAR_MAX_RANK];
  int64_t strides[MORTAR_MAX_RANK]; /* in elements, of any sign */
} mortar_tensor;

/* A row-major tensor. A bad rank or shape is reported by the operation that receives it. */
static inline mortar_tensor mortar_contiguous(const void* data, mortar_dtype dtype, int32_t rank,
                                              const int64_t* shape) {
  mortar_tensor tensor = {(void*)data, dtype, rank, {0}, {0}};
  uint64_t stride = 1;
  for (int32_t axis = rank <= MORTAR_MAX_RANK ? rank : 0; axis > 0; --axis) {
    tensor.shape[axis - 1] = shape[axis - 1];
    tensor.strides[axis - 1] = (int64_t)stride;
    stride *= (uint64_t)shape[axis - 1];
  }
  return tensor;
}

/* ---- Contexts ---- */

typedef struct mortar_context mortar_context;

typedef struct mortar_context_options {
  size_t size;
  const char* device; /* NULL: "cpu". A second GPU of a kind is named like "cuda:1" */
  const char* isa;    /* NULL: $MORTAR_ISA, or else the best that this CPU runs. A GPU ignores it,
                         and describes it as its driver's name for the card */
  int64_t threads;    /* the caller's included; 0: $MORTAR_NUM_THREADS, or else every usable core */
  /* 1, for checking a GPU: tensors are in host memory, and each call copies them there and back.
   * Such a call allocates and waits. */
  int32_t host_tensors;
} mortar_context_options;

/* The devices and instruction sets that work here, best first; NULL past the last. */
MORTAR_API const char* mortar_device_name(int32_t index);
MORTAR_API const char* mortar_isa_name(int32_t index);

/* `options` may be NULL. The context starts its threads here. */
MORTAR_API mortar_status mortar_context_create(const mortar_context_options* options,
                                               mortar_context** context, mortar_error* error);
MORTAR_API void mortar_context_destroy(mortar_context* context);

/* Fills in what the context chose. The strings live as long as the context. */
MORTAR_API mortar_status mortar_context_describe(const mortar_context* context,
                                                 mortar_context_options* options,
                                                 mortar_error* error);

/* ---- How one call runs ---- */

/* Runs task(data, i) for each i in [0, count), on any threads, and returns when all are done. */
typedef void (*mortar_parallel_for)(void* user, int64_t count, void (*task)(void*, int64_t),
                                    void* data);

typedef struct mortar_plan {
  size_t size;
  size_t workspace_bytes;
  char kernel[64];
} mortar_plan;

typedef struct mortar_launch {
  size_t size;
  mortar_plan* plan; /* makes the call a query: it fills this in, and touches no tensor's data */
  void* workspace;   /* at least plan->workspace_bytes; only gradients need any */
  size_t workspace_bytes;
  mortar_parallel_for parallel_for; /* replaces the context's threads */
  void* user;
  int64_t part; /* with parts > 0: does share `part` of `parts`, on the calling thread */
  int64_t parts;
  void* stream;    /* a cudaStream_t or a mortar_vulkan_stream*; NULL: the default one */
  int32_t prepare; /* 1: like a query, but it makes the pipelines that the call needs on Vulkan */
} mortar_launch;

/* Where a 16-bit result is rounded on its way, so that it has a host's own bits. */
enum {
  MORTAR_ROUNDING_ONCE = 0,
  MORTAR_ROUNDING_BEFORE_WEIGHT = 1, /* norms: Llama's and ONNX's order */
  MORTAR_ROUNDING_EACH_STEP = 2,     /* RoPE and activations: transformers' RoPE and gpt-oss */
  MORTAR_ROUNDING_BEFORE_UP = 3      /* activations: transformers' MLPs */
};

/* ---- Quantisation ---- */

enum {
  MORTAR_SCHEME_SYMMETRIC = 0,
  MORTAR_SCHEME_ASYMMETRIC = 1,
  MORTAR_SCHEME_TORCHAO_SYMMETRIC = 2,
  MORTAR_SCHEME_TORCHAO_NO_CLIPPING = 3,
  MORTAR_SCHEME_EXECUTORCH = 4,
  MORTAR_SCHEME_DECOMPOSED_SYMMETRIC = 5,
  MORTAR_SCHEME_DECOMPOSED_ASYMMETRIC = 6,
  MORTAR_SCHEME_ONNX = 7,
  MORTAR_SCHEME_EXECUTORCH_CPU = 8,
  /* The block-scaled schemes. These have e8m0 scales, for fp8 or fp4 codes in groups of 32, */
  MORTAR_SCHEME_MX_FLOOR = 9,
  MORTAR_SCHEME_MX_RCEIL = 10,
  MORTAR_SCHEME_MX_EVEN = 11,
  MORTAR_SCHEME_MX_CEIL = 12,
  /* and these e4m3 scales under an outer one, for fp4 codes in groups of 16. */
  MORTAR_SCHEME_NVFP4 = 13,
  MORTAR_SCHEME_NVFP4_VLLM = 14
};

/* Where a matrix product reads the scales of R rows of K groups. In all but the first, they are a
 * contiguous tensor of any shape, with R and K rounded up, and zeros in the padding. */
enum {
  MORTAR_SCALE_LAYOUT_ROWS = 0,
  MORTAR_SCALE_LAYOUT_COLUMNS = 1, /* R to a multiple of 4 */
  MORTAR_SCALE_LAYOUT_PACKED = 2,  /* both to 4; for scales of one byte, as the next */
  MORTAR_SCALE_LAYOUT_SWIZZLED = 3 /* R to 128, and K to 4 */
};

/* The last stage of a row: how to quantise it, and where the results go. */
typedef struct mortar_quant {
  size_t size;
  mortar_dtype dtype; /* of the codes */
  int32_t scheme;
  const int32_t* quant_min; /* NULL: the dtype's own bound */
  const int32_t* quant_max;
  int64_t group_size;                     /* 0: the whole row, or a block-scaled scheme's own */
  const float* eps;                       /* the least scale; NULL: the scheme's own */
  const mortar_tensor* static_scale;      /* f32; broadcasts to `scale` */
  const mortar_tensor* static_zero_point; /* int32 or f32; likewise */
  const mortar_tensor* values; /* out: x's shape, or half as wide for fp4; NULL: only the rest */
  const mortar_tensor* scale;  /* out: [..., groups], f32 or the scheme's; optional when static */
  const mortar_tensor* zero_point;         /* out: int32 or f32 [..., groups]; optional if all 0 */
  const mortar_tensor* code_sums;          /* optional out: int32 [..., groups] */
  const mortar_tensor* static_outer_scale; /* NVFP4: f32, one for each row; NULL: a row's own */
  const mortar_tensor* outer_scale;        /* NVFP4, out: f32 [..., 1]; optional when static */
  int32_t scale_layout;                    /* of `scale` alone */
} mortar_quant;

typedef struct mortar_quantize_args {
  size_t size;
  const mortar_tensor* x;
  const mortar_tensor* smooth; /* optional; multiplies x first, and broadcasts to it */
  mortar_dtype out_dtype;      /* the float type that x is rounded to first; 0: its own */
  const mortar_quant* quant;
  const mortar_tensor* stats; /* optional: the range of a split row */
} mortar_quantize_args;

typedef struct mortar_dequantize_args {
  size_t size;
  const mortar_tensor* values;     /* beside scales of one byte, uint8 is pairs of fp4 codes */
  const mortar_tensor* scale;      /* f32, e8m0 or e4m3; in rows it broadcasts to [..., groups] */
  const mortar_tensor* zero_point; /* optional */
  int64_t group_size;              /* 0: the whole row, or 32 for e8m0 scales and 16 for e4m3 */
  const mortar_tensor* out;
  const mortar_tensor* outer_scale; /* optional, beside e4m3 scales: f32, one for each row */
  int32_t scale_layout;
} mortar_dequantize_args;

/* Turns the int32 product of x's codes with a weight's into floats. */
typedef struct mortar_rescale_args {
  size_t size;
  const mortar_tensor* product;
  const mortar_tensor* x_scale;           /* f32; these three broadcast to [..., 1] */
  const mortar_tensor* x_zero_point;      /* optional; int32 or f32 */
  const mortar_tensor* x_code_sums;       /* int32; for weight_zero_point, as the next */
  int64_t x_width;                        /* how many terms each sum of the product has */
  const mortar_tensor* weight_scale;      /* these four broadcast to the product */
  const mortar_tensor* weight_sums;       /* int32 or int64; for an x_zero_point that is not 0 */
  const mortar_tensor* weight_zero_point; /* optional; int32 or f32 */
  const mortar_tensor* bias;              /* optional */
  const mortar_tensor* out;
} mortar_rescale_args;

MORTAR_API mortar_status mortar_quantize(const mortar_context* context,
                                         const mortar_quantize_args* args,
                                         const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_dequantize(const mortar_context* context,
                                           const mortar_dequantize_args* args,
                                           const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_rescale(const mortar_context* context,
                                        const mortar_rescale_args* args,
                                        const mortar_launch* launch, mortar_error* error);

/* ---- Activations ---- */

enum {
  MORTAR_ACTIVATION_SILU = 0,
  MORTAR_ACTIVATION_GELU = 1,
  MORTAR_ACTIVATION_GELU_TANH = 2,
  MORTAR_ACTIVATION_RELU = 3,
  MORTAR_ACTIVATION_RELU2 = 4,
  MORTAR_ACTIVATION_SIGMOID = 5
};

/* min(f(min(x, x_limit)), activation_limit) * (clamp(up, -up_limit, up_limit) + up_offset) */
typedef struct mortar_activate_args {
  size_t size;
  int32_t kind;
  int32_t rounding;
  const mortar_tensor* x;
  const mortar_tensor* up; /* optional; x's shape */
  const float* alpha;      /* silu is x * sigmoid(alpha * x); NULL: 1 */
  const float* x_limit;    /* NULL: none, as in the next two */
  const float* activation_limit;
  const float* up_limit;
  float up_offset;
  mortar_dtype out_dtype;         /* the float type that `quant` sees; 0: float_out's, or x's */
  const mortar_tensor* out;       /* may be x or up */
  const mortar_quant* quant;      /* in place of `out`. These two go with it: */
  const mortar_tensor* smooth;    /* optional; as in mortar_quantize_args */
  const mortar_tensor* float_out; /* optional: what `out` would get; may be x or up */
} mortar_activate_args;

MORTAR_API mortar_status mortar_activate(const mortar_context* context,
                                         const mortar_activate_args* args,
                                         const mortar_launch* launch, mortar_error* error);

/* ---- Norms ---- */

enum {
  MORTAR_NORM_RMS = 0,
  MORTAR_NORM_LAYER = 1,
  MORTAR_NORM_L2 = 2,      /* x / sqrt(sum + eps) */
  MORTAR_NORM_L2_FLOOR = 3 /* x / max(sqrt(sum), eps) */
};

typedef struct mortar_norm_args {
  size_t size;
  int32_t kind;
  int32_t rounding;
  const mortar_tensor* x;
  const mortar_tensor* weight; /* optional; broadcasts to x */
  const mortar_tensor* bias;   /* likewise */
  float eps;
  float weight_offset;
  const int32_t* axis;          /* the axes from it to the last form a row; NULL: -1 */
  const mortar_tensor* out;     /* may be x */
  const mortar_tensor* mean;    /* optional out: f32, with the row's axes kept as 1 */
  const mortar_tensor* inv_std; /* likewise */
  mortar_dtype out_dtype;       /* the float type that `quant` sees; 0: float_out's, or x's */
  const mortar_quant* quant;    /* in place of `out` */
  const mortar_tensor* stats;   /* optional: those of a split row */
  /* With these two, the norm is of x + residual. Either output may be either input. */
  const mortar_tensor* residual;     /* x's shape */
  const mortar_tensor* residual_out; /* the sum, in the residual's dtype */
  const mortar_tensor* x_scale;      /* optional: the sum is residual + x_scale * x */
  /* Optional, for an RMSNorm without a residual: f(gate) multiplies the result. */
  const mortar_tensor* gate;   /* x's shape; the output may be it */
  int32_t gate_kind;           /* f, an activation */
  int32_t gate_first;          /* 1: it multiplies x instead */
  const mortar_tensor* smooth; /* these two go with `quant`, as in mortar_activate_args */
  const mortar_tensor* float_out;
} mortar_norm_args;

/* The residual add alone. */
typedef struct mortar_add_args {
  size_t size;
  const mortar_tensor* x;
  const mortar_tensor* residual; /* x's shape */
  const mortar_tensor* out;      /* in the residual's dtype; may be either input */
  const mortar_tensor* x_scale;  /* optional; multiplies x, and broadcasts to it */
} mortar_add_args;

MORTAR_API mortar_status mortar_norm(const mortar_context* context, const mortar_norm_args* args,
                                     const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_add(const mortar_context* context, const mortar_add_args* args,
                                    const mortar_launch* launch, mortar_error* error);

/* ---- Softmax and the loss ----
 *
 * Both work on z = scale * x, or with a soft cap on softcap * tanh(scale * x / softcap). */

typedef struct mortar_softmax_args {
  size_t size;
  const mortar_tensor* x;
  const float* scale;         /* NULL: 1 */
  int32_t log;                /* 1: the probabilities' logarithms */
  const mortar_tensor* stats; /* optional: those of a split row */
  const mortar_tensor* out;   /* may be x */
} mortar_softmax_args;

typedef struct mortar_cross_entropy_args {
  size_t size;
  const mortar_tensor* logits;
  const mortar_tensor* targets; /* int32 or int64: a column for each row */
  const int64_t* ignore_index;  /* a row with this target has a loss of 0; NULL: -100 */
  const float* scale;           /* NULL: 1 */
  const float* softcap;         /* NULL: none */
  float label_smoothing;
  float z_loss;
  const mortar_tensor* stats;     /* optional: those of a split row */
  const mortar_tensor* out;       /* f32, with the targets' shape */
  const mortar_tensor* stats_out; /* optional, without `stats`: they save the gradient a pass */
} mortar_cross_entropy_args;

MORTAR_API mortar_status mortar_softmax(const mortar_context* context,
                                        const mortar_softmax_args* args,
                                        const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_cross_entropy(const mortar_context* context,
                                              const mortar_cross_entropy_args* args,
                                              const mortar_launch* launch, mortar_error* error);

/* ---- Rows that are split between ranks ---- */

/* Statistics are f32: the axes that count rows, then this many numbers. */
#define MORTAR_STATS_WIDTH 8

enum {
  MORTAR_STATS_RMS = 0,
  MORTAR_STATS_LAYER = 1,
  MORTAR_STATS_L2 = 2,
  MORTAR_STATS_RANGE = 3,
  MORTAR_STATS_SOFTMAX = 4 /* for the loss too */
};

typedef struct mortar_partial_stats_args {
  size_t size;
  int32_t kind;
  mortar_dtype out_dtype;      /* for a range: as in the quantising call */
  const mortar_tensor* smooth; /* likewise */
  const int32_t* axis;         /* for a norm: as in its call */
  const mortar_tensor* x;
  const mortar_tensor* out;
  const float* scale;           /* for a softmax or a loss: as in its call */
  const float* softcap;         /* for a loss: likewise */
  const mortar_tensor* targets; /* likewise; they count the whole row's columns */
  int64_t first_column;         /* with them: the place of x's first column in the whole row */
} mortar_partial_stats_args;

typedef struct mortar_combine_stats_args {
  size_t size;
  const mortar_tensor* parts; /* stacked on a first axis; all zeros stand for an empty shard */
  const mortar_tensor* out;
} mortar_combine_stats_args;

MORTAR_API mortar_status mortar_partial_stats(const mortar_context* context,
                                              const mortar_partial_stats_args* args,
                                              const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_combine_stats(const mortar_context* context,
                                              const mortar_combine_stats_args* args,
                                              const mortar_launch* launch, mortar_error* error);

/* ---- RoPE from tables ---- */

enum {
  MORTAR_PAIRING_HALF = 0,
  MORTAR_PAIRING_INTERLEAVE = 1,
  MORTAR_PAIRING_QUARTER = 2,
  MORTAR_PAIRING_INTERLEAVE_HALF = 3
};

enum { MORTAR_TABLE_COLUMN = 0, MORTAR_TABLE_PAIR = 1 };

typedef struct mortar_apply_rope_args {
  size_t size;
  const mortar_tensor* x;
  const mortar_tensor* cos; /* broadcasts against x's leading axes, or is [positions, width] */
  const mortar_tensor* sin;
  const mortar_tensor* position_ids; /* optional; broadcasts against x's leading axes */
  int64_t rotary_dim;                /* 0: the whole head */
  int32_t pairing;
  int32_t table;
  int32_t rounding;
  const mortar_tensor* out; /* may be x */
} mortar_apply_rope_args;

MORTAR_API mortar_status mortar_apply_rope(const mortar_context* context,
                                           const mortar_apply_rope_args* args,
                                           const mortar_launch* launch, mortar_error* error);

/* ---- RoPE from positions ---- */

/* A frequency and a position axis per pair, a gain and a pairing. It never changes. */
typedef struct mortar_rope mortar_rope;

enum { MORTAR_ANGLES_EXACT = 0, MORTAR_ANGLES_F32 = 1 };
enum {
  MORTAR_LAYOUT_BSHD = 0,
  MORTAR_LAYOUT_BHSD = 1,
  MORTAR_LAYOUT_SBHD = 2,
  MORTAR_LAYOUT_THD = 3
};

typedef struct mortar_rope_options {
  size_t size;
  int64_t head_dim;
  int64_t rotary_dim;        /* 0: the whole head */
  double base;               /* pair k rotates by base^(-2k / rotary_dim), unless ... */
  const double* frequencies; /* ... these are given: radians per position, one per pair */
  const int32_t* axes;       /* optional: the position axis of each pair */
  int64_t num_axes;          /* 0: as many as `axes` names */
  const double* gain;        /* NULL: 1 */
  int32_t pairing;
  int32_t angles;
  const char* scaling; /* optional: JSON like transformers' rope_parameters, applied to `base` */
  int64_t seq_len;     /* for `scaling`, as in mortar_config_rope_options */
} mortar_rope_options;

/* The arguments of ggml_rope_multi, each taken as it is given. */
typedef struct mortar_ggml_rope_options {
  size_t size;
  int64_t head_dim;
  int64_t n_dims;
  int32_t mode;
  int32_t angles;
  int32_t sections[4];
  int64_t n_ctx_orig;
  double freq_base;
  double freq_scale;
  double ext_factor;
  double attn_factor;
  double beta_fast;
  double beta_slow;
  const double* freq_factors; /* optional */
  int64_t num_freq_factors;   /* at least one per pair */
} mortar_ggml_rope_options;

/* A Hugging Face config.json, as a file or in memory. docs/models.md says how it is read. */
typedef struct mortar_config_rope_options {
  size_t size;
  const char* path; /* one of these two: the file's path, or its folder's */
  const void* json;
  size_t json_bytes;
  const char* layer_type; /* picks among per-layer settings; "vision" picks the vision tower's */
  int64_t seq_len;        /* the largest position + 1, for dynamic and LongRoPE; 0: not given */
  const int32_t* pairing; /* NULL: the model_type's */
  int32_t angles;
} mortar_config_rope_options;

MORTAR_API mortar_status mortar_rope_create(const mortar_rope_options* options, mortar_rope** rope,
                                            mortar_error* error);
MORTAR_API mortar_status mortar_rope_from_ggml(const mortar_ggml_rope_options* options,
                                               mortar_rope** rope, mortar_error* error);
MORTAR_API mortar_status mortar_rope_from_config(const mortar_config_rope_options* options,
                                                 mortar_rope** rope, mortar_error* error);
MORTAR_API void mortar_rope_destroy(mortar_rope* rope);

/* For people: how each setting was read, a line each, or "". It lives as long as the rope. */
MORTAR_API const char* mortar_rope_explanation(const mortar_rope* rope);

/* Fills in options that would make the same rope. The arrays live as long as the rope. */
MORTAR_API mortar_status mortar_rope_describe(const mortar_rope* rope, mortar_rope_options* options,
                                              mortar_error* error);

typedef struct mortar_rope_rotate_args {
  size_t size;
  const mortar_rope* rope;
  const mortar_tensor* x;
  /* int32 or int64: [S] or [B, S], after the position axis if any */
  const mortar_tensor* positions;
  int32_t layout;
  int32_t rounding;
  int32_t shift;            /* 1: x is an earlier output; rotate it further, without the gain */
  const mortar_tensor* out; /* may be x */
} mortar_rope_rotate_args;

typedef struct mortar_rope_tables_args {
  size_t size;
  const mortar_rope* rope;
  const mortar_tensor* positions; /* any shape, after the position axis if any */
  int32_t table;
  const mortar_tensor* cos; /* out: that shape, then the table's width */
  const mortar_tensor* sin;
} mortar_rope_tables_args;

MORTAR_API mortar_status mortar_rope_rotate(const mortar_context* context,
                                            const mortar_rope_rotate_args* args,
                                            const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_rope_tables(const mortar_context* context,
                                            const mortar_rope_tables_args* args,
                                            const mortar_launch* launch, mortar_error* error);

/* ---- QK-norm, RoPE and the KV cache in one pass ---- */

typedef struct mortar_qk_norm_rope_args {
  size_t size;
  const mortar_rope* rope;
  const mortar_tensor* q; /* q, k and v share their tokens and their layout */
  const mortar_tensor* k;
  const mortar_tensor* positions; /* as in mortar_rope_rotate_args */
  int32_t layout;
  int32_t rope_rounding;
  int32_t norm; /* 1: RMSNorm over each head first */
  int32_t norm_rounding;
  float eps;
  float weight_offset;
  const mortar_tensor* q_weight; /* optional; broadcasts to [heads, dim] */
  const mortar_tensor* k_weight;
  const mortar_tensor* q_out; /* may be q */
  const mortar_tensor* k_out; /* may be k */
  /* The rest is optional. A cache is [blocks, block_size, heads, dim], of floats, fp8 or int8. */
  const mortar_tensor* v;
  const mortar_tensor* k_cache;
  const mortar_tensor* v_cache;
  const mortar_tensor* slots;   /* [B, S] or [B * S]: block * block_size + offset, or -1 for none */
  const mortar_tensor* k_scale; /* f32, for a cache of codes; broadcasts to [heads]; NULL: 1 */
  const mortar_tensor* v_scale;
} mortar_qk_norm_rope_args;

/* Its last stage alone. */
typedef struct mortar_write_cache_args {
  size_t size;
  int32_t layout;
  const mortar_tensor* k;
  const mortar_tensor* v; /* optional, with its cache */
  const mortar_tensor* k_cache;
  const mortar_tensor* v_cache;
  const mortar_tensor* slots;
  const mortar_tensor* k_scale;
  const mortar_tensor* v_scale;
} mortar_write_cache_args;

MORTAR_API mortar_status mortar_qk_norm_rope(const mortar_context* context,
                                             const mortar_qk_norm_rope_args* args,
                                             const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_write_cache(const mortar_context* context,
                                            const mortar_write_cache_args* args,
                                            const mortar_launch* launch, mortar_error* error);

/* ---- Gradients ----
 *
 * The operands and options are those of the forward call, and dy is the gradient of its output. A
 * gradient that is NULL is not computed. None may lie on an input, unless its comment says so. That
 * of a broadcast operand is summed over the axes where it has size 1, in the launch's workspace. */

typedef struct mortar_activate_backward_args {
  size_t size;
  int32_t kind;
  float up_offset;
  const mortar_tensor* dy;
  const mortar_tensor* x;
  const mortar_tensor* up;
  const float* alpha;
  const float* x_limit;
  const float* activation_limit;
  const float* up_limit;
  const mortar_tensor* dx;  /* may be x or dy */
  const mortar_tensor* dup; /* may be up or dy */
} mortar_activate_backward_args;

/* For residual + x_scale * x. The residual's gradient is dy. */
typedef struct mortar_add_backward_args {
  size_t size;
  const mortar_tensor* dy;
  const mortar_tensor* x;
  const mortar_tensor* x_scale;
  const mortar_tensor* dx;
  const mortar_tensor* dx_scale; /* whole rows */
} mortar_add_backward_args;

typedef struct mortar_norm_backward_args {
  size_t size;
  int32_t kind;
  const mortar_tensor* dy;
  const mortar_tensor* x; /* after a residual add: the sum */
  const mortar_tensor* weight;
  float eps;
  float weight_offset;
  const int32_t* axis;
  const mortar_tensor* dsum; /* optional: the sum's own gradient, which is added to dx */
  const mortar_tensor* dx;
  const mortar_tensor* dresidual; /* dx again, in a dtype of its own */
  const mortar_tensor* dweight;   /* whole rows; with dbias, of the same shape */
  const mortar_tensor* dbias;
  /* For a split row, one call gives each rank's `row_sums_out`. Added up, they are the `row_sums`
   * that dx needs. Both are f32: the axes that count rows, then 2. */
  const mortar_tensor* stats;
  const mortar_tensor* row_sums;
  const mortar_tensor* row_sums_out;
  const mortar_tensor* gate;
  int32_t gate_kind;
  int32_t gate_first;
  const mortar_tensor* bias; /* only dgate depends on it */
  const mortar_tensor* dgate;
} mortar_norm_backward_args;

typedef struct mortar_softmax_backward_args {
  size_t size;
  const mortar_tensor* dy;
  const mortar_tensor* y; /* the forward call's output, in place of its x */
  const float* scale;
  int32_t log;
  const mortar_tensor* dx; /* may be dy or y */
  /* For a split row, as a norm's are, but with one number for each row. */
  const mortar_tensor* row_sums;
  const mortar_tensor* row_sums_out;
} mortar_softmax_backward_args;

typedef struct mortar_cross_entropy_backward_args {
  size_t size;
  const mortar_tensor* dloss; /* f32; broadcasts to the targets' shape */
  const mortar_tensor* logits;
  const mortar_tensor* targets;
  const int64_t* ignore_index;
  const float* scale;
  const float* softcap;
  float label_smoothing;
  float z_loss;
  const mortar_tensor* stats;   /* optional: a split row's, or the forward call's stats_out */
  int64_t first_column;         /* for a split row: as in mortar_partial_stats_args */
  const mortar_tensor* dlogits; /* may be the logits */
  const mortar_tensor* loss;    /* optional out: the forward call's result as well */
} mortar_cross_entropy_backward_args;

typedef struct mortar_apply_rope_backward_args {
  size_t size;
  const mortar_tensor* dy;
  const mortar_tensor* x; /* only for dcos and dsin */
  const mortar_tensor* cos;
  const mortar_tensor* sin;
  const mortar_tensor* position_ids;
  int64_t rotary_dim;
  int32_t pairing;
  int32_t table;
  const mortar_tensor* dx;
  const mortar_tensor* dcos; /* with position_ids: of the rows that they gather */
  const mortar_tensor* dsin; /* with dcos, of the same shape */
} mortar_apply_rope_backward_args;

typedef struct mortar_rope_backward_args {
  size_t size;
  const mortar_rope* rope;
  const mortar_tensor* dy;
  const mortar_tensor* positions;
  int32_t layout;
  int32_t shift;
  const mortar_tensor* dx;
} mortar_rope_backward_args;

typedef struct mortar_qk_norm_rope_backward_args {
  size_t size;
  const mortar_rope* rope;
  const mortar_tensor* dq_out;
  const mortar_tensor* dk_out;
  const mortar_tensor* q;
  const mortar_tensor* k;
  const mortar_tensor* positions;
  const mortar_tensor* q_weight;
  const mortar_tensor* k_weight;
  int32_t layout;
  int32_t norm;
  float eps;
  float weight_offset;
  const mortar_tensor* dq;
  const mortar_tensor* dk;
  const mortar_tensor* dq_weight;
  const mortar_tensor* dk_weight;
} mortar_qk_norm_rope_backward_args;

MORTAR_API mortar_status mortar_activate_backward(const mortar_context* context,
                                                  const mortar_activate_backward_args* args,
                                                  const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_add_backward(const mortar_context* context,
                                             const mortar_add_backward_args* args,
                                             const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_norm_backward(const mortar_context* context,
                                              const mortar_norm_backward_args* args,
                                              const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_softmax_backward(const mortar_context* context,
                                                 const mortar_softmax_backward_args* args,
                                                 const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_cross_entropy_backward(
    const mortar_context* context, const mortar_cross_entropy_backward_args* args,
    const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_apply_rope_backward(const mortar_context* context,
                                                    const mortar_apply_rope_backward_args* args,
                                                    const mortar_launch* launch,
                                                    mortar_error* error);
MORTAR_API mortar_status mortar_rope_backward(const mortar_context* context,
                                              const mortar_rope_backward_args* args,
                                              const mortar_launch* launch, mortar_error* error);
MORTAR_API mortar_status mortar_qk_norm_rope_backward(const mortar_context* context,
                                                      const mortar_qk_norm_rope_backward_args* args,
                                                      const mortar_launch* launch,
                                                      mortar_error* error);

/* ---- Tensors on a device mesh ---- */

/* A placement is one of these, or the tensor's axis that is sharded. */
enum { MORTAR_REPLICATE = -1, MORTAR_PARTIAL = -2 };

typedef struct mortar_sharded {
  size_t size;
  const char* name; /* for messages */
  int32_t rank;
  const int64_t* shape;      /* of the whole tensor */
  const int32_t* axes;       /* x's axis for each of its own, or -1; NULL: it broadcasts to x */
  const int32_t* placements; /* one per mesh axis, as in the next two */
  int32_t* cuts;             /* out: an axis to cut the local tensor along as x is cut, or -1 */
  int32_t* gradient;         /* out: the placements of the local tensor's gradient */
} mortar_sharded;

typedef struct mortar_sharding_args {
  size_t size;
  const char* operation; /* for messages */
  int32_t mesh_rank;
  int32_t whole_axes;                    /* this many of x's last axes must not be sharded */
  const mortar_sharded* const* operands; /* x, then the others */
  int32_t count;
} mortar_sharding_args;

/* Says how each rank runs an operation on its own shards, with outputs placed as x is, or why it
 * can't without moving data. It is a pure function. */
MORTAR_API mortar_status mortar_infer_sharding(const mortar_sharding_args* args,
                                               mortar_error* error);

#ifdef __cplusplus
}
#endif

#endif /* MORTAR_MORTAR_H_ */
