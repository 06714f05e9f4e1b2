#include "mortar/norm.hpp"

#include <bit>

#include "operators.h"
#include "tensors.h"

namespace mortar::ggml {
namespace {

float eps_of(const ggml_tensor& node) {
  require_no_more(node, 1, 1);
  return std::bit_cast<float>(node.op_params[0]);
}

// ggml repeats a weight along any axis that it divides. That is a broadcast, once each outer axis
// is split into the repeats and the weight's own length.
Tensor tiled(const ggml_tensor& tensor, const ggml_tensor& weight) {
  const Tensor whole = view(tensor);
  Tensor split = whole;
  split.rank = 0;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    split.shape[split.rank] = size;
    split.strides[split.rank++] = stride;
  };
  for (int axis = 0; axis < GGML_MAX_DIMS - 1; ++axis) {
    const int64_t period = weight.ne[GGML_MAX_DIMS - 1 - axis];
    add_axis(whole.shape[axis] / period, whole.strides[axis] * period);
    if (period > 1) add_axis(period, whole.strides[axis]);
  }
  add_axis(whole.shape[GGML_MAX_DIMS - 1], whole.strides[GGML_MAX_DIMS - 1]);
  return split;
}

bool has_adjacent_rows(const ggml_tensor& tensor, int64_t width) {
  return tensor.ne[0] == width && tensor.nb[0] == ggml_element_size(&tensor);
}

float load(ggml_type type, const std::byte* row, int64_t i) {
  if (type == GGML_TYPE_F32) return reinterpret_cast<const float*>(row)[i];
  if (type == GGML_TYPE_F16) return ggml_fp16_to_fp32(reinterpret_cast<const ggml_fp16_t*>(row)[i]);
  return ggml_bf16_to_fp32(reinterpret_cast<const ggml_bf16_t*>(row)[i]);
}

void store(ggml_type type, std::byte* row, int64_t i, float value) {
  switch (type) {
    case GGML_TYPE_F16: reinterpret_cast<ggml_fp16_t*>(row)[i] = ggml_fp32_to_fp16(value); break;
    case GGML_TYPE_BF16: reinterpret_cast<ggml_bf16_t*>(row)[i] = ggml_fp32_to_bf16(value); break;
    default: reinterpret_cast<float*>(row)[i] = value;
  }
}

bool is_whole_norm(const ggml_tensor* factor, const ggml_tensor& mul) {
  return factor->op == GGML_OP_RMS_NORM && factor->type == mul.type &&
         ggml_are_same_shape(factor, &mul);
}

}  // namespace

void norm(const Context& context, const ggml_tensor& node, const Launch& launch) {
  const Tensor x = view(*node.src[0]);
  const Tensor out = view(node);
  const float eps = eps_of(node);
  if (node.op == GGML_OP_L2_NORM) {
    return l2_norm(context, {.x = x, .eps = eps, .eps_mode = EpsMode::floor, .out = out}, launch);
  }
  const auto normalise = node.op == GGML_OP_NORM ? layer_norm : rms_norm;
  normalise(context, {.x = x, .eps = eps, .out = out}, launch);
}

bool is_mul_of_norm(const ggml_tensor& mul) {
  const int64_t width = mul.ne[0];
  return (is_whole_norm(mul.src[0], mul) || is_whole_norm(mul.src[1], mul)) &&
         has_adjacent_rows(*mul.src[0], width) && has_adjacent_rows(*mul.src[1], width) &&
         has_adjacent_rows(mul, width);
}

void weighted_norm(const Context& context, const ggml_tensor& node, const ggml_tensor& mul,
                   const Launch& launch) {
  const ggml_tensor& weight = *mul.src[mul.src[0] == &node ? 1 : 0];
  rms_norm(context,
           {.x = tiled(*node.src[0], weight),
            .weight = tiled(weight, weight),
            .eps = eps_of(node),
            .rounding = node.type == GGML_TYPE_F32 ? Rounding::once : Rounding::before_weight,
            .out = tiled(mul, weight)},
           launch);
}

void weigh(const Context& context, const ggml_tensor& mul, const Launch& launch) {
  const ggml_tensor& left = *mul.src[0];
  const ggml_tensor& right = *mul.src[1];
  require_no_more(mul, 2, 0);
  require(is_mul_of_norm(mul), "it is not an RMS_NORM times rows of its width");
  if (launch.plan != nullptr) {
    return weighted_norm(context, is_whole_norm(&left, mul) ? left : right, mul, launch);
  }
  for_each_row(mul, [&](int64_t i1, int64_t i2, int64_t i3) {
    const std::byte* a = row_of(left, i1, i2, i3);
    const std::byte* b = row_of(right, i1 % right.ne[1], i2 % right.ne[2], i3 % right.ne[3]);
    std::byte* product = row_of(mul, i1, i2, i3);
    for (int64_t i = 0; i < mul.ne[0]; ++i) {
      store(mul.type, product, i, load(left.type, a, i) * load(right.type, b, i));
    }
  });
}

}  // namespace mortar::ggml
