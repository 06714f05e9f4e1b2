// The constants of mortar.h as C++ types.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "mortar/mortar.h"

namespace mortar {

enum class Status : int32_t {
  ok = MORTAR_OK,
  invalid_argument = MORTAR_INVALID_ARGUMENT,
  invalid_shape = MORTAR_INVALID_SHAPE,
  empty_row = MORTAR_EMPTY_ROW,
  overflow = MORTAR_OVERFLOW,
  unsupported_dtype = MORTAR_UNSUPPORTED_DTYPE,
  overlap = MORTAR_OVERLAP,
  out_of_range = MORTAR_OUT_OF_RANGE,
  unsupported = MORTAR_UNSUPPORTED,
  device_error = MORTAR_DEVICE_ERROR,
  out_of_memory = MORTAR_OUT_OF_MEMORY,
};

enum class DType : int32_t {
  none = 0,
  f32 = MORTAR_F32,
  f16 = MORTAR_F16,
  bf16 = MORTAR_BF16,
  int8 = MORTAR_INT8,
  uint8 = MORTAR_UINT8,
  fp8_e4m3 = MORTAR_FP8_E4M3,
  fp8_e5m2 = MORTAR_FP8_E5M2,
  int32 = MORTAR_INT32,
  int64 = MORTAR_INT64,
  fp8_e8m0 = MORTAR_FP8_E8M0,
  fp4_e2m1 = MORTAR_FP4_E2M1,
};

enum class NormKind : int32_t {
  rms = MORTAR_NORM_RMS,
  layer = MORTAR_NORM_LAYER,
  l2 = MORTAR_NORM_L2,
  l2_floor = MORTAR_NORM_L2_FLOOR,
};

enum class StatsKind : int32_t {
  rms = MORTAR_STATS_RMS,
  layer = MORTAR_STATS_LAYER,
  l2 = MORTAR_STATS_L2,
  range = MORTAR_STATS_RANGE,
  softmax = MORTAR_STATS_SOFTMAX,
};

enum class Activation : int32_t {
  silu = MORTAR_ACTIVATION_SILU,
  gelu = MORTAR_ACTIVATION_GELU,
  gelu_tanh = MORTAR_ACTIVATION_GELU_TANH,
  relu = MORTAR_ACTIVATION_RELU,
  relu2 = MORTAR_ACTIVATION_RELU2,
  sigmoid = MORTAR_ACTIVATION_SIGMOID,
};

enum class Rounding : int32_t {
  once = MORTAR_ROUNDING_ONCE,
  before_weight = MORTAR_ROUNDING_BEFORE_WEIGHT,
  each_step = MORTAR_ROUNDING_EACH_STEP,
  before_up = MORTAR_ROUNDING_BEFORE_UP,
};

enum class Scheme : int32_t {
  symmetric = MORTAR_SCHEME_SYMMETRIC,
  asymmetric = MORTAR_SCHEME_ASYMMETRIC,
  torchao_symmetric = MORTAR_SCHEME_TORCHAO_SYMMETRIC,
  torchao_no_clipping = MORTAR_SCHEME_TORCHAO_NO_CLIPPING,
  executorch = MORTAR_SCHEME_EXECUTORCH,
  decomposed_symmetric = MORTAR_SCHEME_DECOMPOSED_SYMMETRIC,
  decomposed_asymmetric = MORTAR_SCHEME_DECOMPOSED_ASYMMETRIC,
  onnx = MORTAR_SCHEME_ONNX,
  executorch_cpu = MORTAR_SCHEME_EXECUTORCH_CPU,
  mx_floor = MORTAR_SCHEME_MX_FLOOR,
  mx_rceil = MORTAR_SCHEME_MX_RCEIL,
  mx_even = MORTAR_SCHEME_MX_EVEN,
  mx_ceil = MORTAR_SCHEME_MX_CEIL,
  nvfp4 = MORTAR_SCHEME_NVFP4,
  nvfp4_vllm = MORTAR_SCHEME_NVFP4_VLLM,
};

enum class ScaleLayout : int32_t {
  rows = MORTAR_SCALE_LAYOUT_ROWS,
  columns = MORTAR_SCALE_LAYOUT_COLUMNS,
  packed = MORTAR_SCALE_LAYOUT_PACKED,
  swizzled = MORTAR_SCALE_LAYOUT_SWIZZLED,
};

enum class Pairing : int32_t {
  half = MORTAR_PAIRING_HALF,
  interleave = MORTAR_PAIRING_INTERLEAVE,
  quarter = MORTAR_PAIRING_QUARTER,
  interleave_half = MORTAR_PAIRING_INTERLEAVE_HALF,
};

enum class Table : int32_t { column = MORTAR_TABLE_COLUMN, pair = MORTAR_TABLE_PAIR };

enum class Angles : int32_t { exact = MORTAR_ANGLES_EXACT, f32 = MORTAR_ANGLES_F32 };

enum class Layout : int32_t {
  bshd = MORTAR_LAYOUT_BSHD,
  bhsd = MORTAR_LAYOUT_BHSD,
  sbhd = MORTAR_LAYOUT_SBHD,
  thd = MORTAR_LAYOUT_THD,
};

enum class EpsMode { inside, floor };

namespace detail {

// The word for each value, in their order, as messages, flags and the bindings spell it.
template <class Enum>
inline constexpr std::array<const char*, 0> kWords{};
template <>
inline constexpr std::array kWords<DType>{"none",  "f32",   "f16",      "bf16",
                                          "int8",  "uint8", "fp8_e4m3", "fp8_e5m2",
                                          "int32", "int64", "fp8_e8m0", "fp4_e2m1"};
template <>
inline constexpr std::array kWords<NormKind>{"rms", "layer", "l2", "l2_floor"};
template <>
inline constexpr std::array kWords<StatsKind>{"rms", "layer", "l2", "range", "softmax"};
template <>
inline constexpr std::array kWords<Activation>{"silu", "gelu",  "gelu_tanh",
                                               "relu", "relu2", "sigmoid"};
template <>
inline constexpr std::array kWords<Rounding>{"once", "before_weight", "each_step", "before_up"};
template <>
inline constexpr std::array kWords<Scheme>{"symmetric",
                                           "asymmetric",
                                           "torchao_symmetric",
                                           "torchao_no_clipping",
                                           "executorch",
                                           "decomposed_symmetric",
                                           "decomposed_asymmetric",
                                           "onnx",
                                           "executorch_cpu",
                                           "mx_floor",
                                           "mx_rceil",
                                           "mx_even",
                                           "mx_ceil",
                                           "nvfp4",
                                           "nvfp4_vllm"};
template <>
inline constexpr std::array kWords<ScaleLayout>{"rows", "columns", "packed", "swizzled"};
template <>
inline constexpr std::array kWords<Pairing>{"half", "interleave", "quarter", "interleave_half"};
template <>
inline constexpr std::array kWords<Table>{"column", "pair"};
template <>
inline constexpr std::array kWords<Angles>{"exact", "f32"};
template <>
inline constexpr std::array kWords<Layout>{"bshd", "bhsd", "sbhd", "thd"};
template <>
inline constexpr std::array kWords<EpsMode>{"inside", "floor"};

template <class Enum>
constexpr const char* word(Enum value) {
  const auto index = static_cast<size_t>(value);
  return index < kWords<Enum>.size() ? kWords<Enum>[index] : "unknown";
}

}  // namespace detail

// Bytes per element; 0 for what no tensor can have.
constexpr int64_t size_of(DType dtype) {
  constexpr int64_t kSizes[] = {0, 4, 2, 2, 1, 1, 1, 1, 4, 8, 1};
  return dtype > DType::none && dtype <= DType::fp8_e8m0 ? kSizes[static_cast<int>(dtype)] : 0;
}

constexpr const char* name_of(DType dtype) {
  return size_of(dtype) != 0 || dtype == DType::fp4_e2m1 ? detail::word(dtype) : "an unknown dtype";
}

}  // namespace mortar
