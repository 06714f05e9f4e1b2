#include <cstring>

#include "operators.h"
#include "ropes.h"
#include "tensors.h"

namespace mortar::ggml {
namespace {

RopeParameters parameters_of(const ggml_tensor& node) {
  static_assert(sizeof(RopeParameters) <= sizeof(node.op_params));
  require_no_more(node, 3, sizeof(RopeParameters) / sizeof(int32_t));
  RopeParameters given;
  std::memcpy(&given, node.op_params, sizeof(given));
  require(given.unused == 0 && (given.unrounded_ramp == 0 || given.unrounded_ramp == 1),
          "it has a parameter that the plug-in does not know");
  require(given.offset >= 0 && given.offset < node.ne[0], "its offset is outside the head");
  return given;
}

// A query has no data to read, so it asks about the rope without its factors.
std::span<const float> factors_of(const ggml_tensor& node, const RopeParameters& given,
                                  const Launch& launch) {
  const ggml_tensor* factors = node.src[2];
  if (factors == nullptr) return {};
  const int32_t pairs = given.mode == GGML_ROPE_TYPE_VISION ? given.n_dims : given.n_dims / 2;
  require(factors->type == GGML_TYPE_F32 && ggml_is_contiguous(factors) && factors->ne[0] >= pairs,
          "freq_factors is not a row with an f32 for each pair");
  if (launch.plan != nullptr || pairs < 0) return {};
  return {static_cast<const float*>(factors->data), static_cast<size_t>(pairs)};
}

Tensor positions_of(const ggml_tensor& node, int64_t axes) {
  const ggml_tensor& positions = *node.src[1];
  const int64_t tokens = node.ne[2];
  require(positions.type == GGML_TYPE_I32 && ggml_is_contiguous(&positions) &&
              ggml_nelements(&positions) == axes * tokens,
          "the positions are not an int32 for each token and axis");
  if (axes == 1) return {positions.data, DType::int32, {tokens}};
  return {positions.data, DType::int32, {axes, tokens}};
}

// Mortar rotates a head's first columns, so it is shown the head from the offset on.
Tensor columns_from(const ggml_tensor& tensor, int64_t offset) {
  require(tensor.nb[0] == ggml_element_size(&tensor), "a head's elements are not adjacent");
  Tensor rest = view(tensor);
  if (rest.data != nullptr) rest.data = static_cast<std::byte*>(rest.data) + offset * tensor.nb[0];
  rest.shape[GGML_MAX_DIMS - 1] -= offset;
  return rest;
}

}  // namespace

void rope(const Context& context, const ggml_tensor& node, const Launch& launch) {
  const ggml_tensor& x = *node.src[0];
  const RopeParameters given = parameters_of(node);
  const Rope rotation = rope_for({given, node.ne[0] - given.offset, node.op == GGML_OP_ROPE_BACK},
                                 factors_of(node, given, launch));
  require(x.type == node.type, "it changes the type");
  rotation(context,
           {.x = columns_from(x, given.offset),
            .positions = positions_of(node, rotation.num_axes()),
            .out = columns_from(node, given.offset)},
           launch);
  if (given.offset == 0 || launch.plan != nullptr || node.data == x.data) return;
  for_each_row(node, [&](int64_t i1, int64_t i2, int64_t i3) {
    std::memcpy(row_of(node, i1, i2, i3), row_of(x, i1, i2, i3), given.offset * node.nb[0]);
  });
}

}  // namespace mortar::ggml
