#include "ops/positions.h"

#include <cinttypes>

namespace mortar::ops {

bool check_heads(Checker& check, const char* name, const mortar_tensor* x,
                 const LayoutFacts& layout, const mortar_rope& rope) {
  if (!check.rows(name, x, kFloats)) return false;
  return (x->rank == layout.rank && x->shape[x->rank - 1] == rope.head_dim) ||
         check.fail(Status::invalid_shape,
                    "%s must have the %d axes of layout %s, the last of size %" PRId64
                    ", got shape %s",
                    name, layout.rank, word(layout.layout), rope.head_dim, ShapeText(*x).c_str());
}

bool check_tokens(Checker& check, Named x, Named first, const LayoutFacts& layout) {
  const mortar_tensor& other = *first.tensor;
  const auto same = [&](int axis) {
    return axis < 0 || x.tensor->shape[axis] == other.shape[axis];
  };
  return (x.tensor->rank == layout.rank && same(layout.batch_axis) && same(layout.token_axis)) ||
         check.fail(Status::invalid_shape,
                    "%s must have the tokens of %s, of shape %s in layout %s, got shape %s", x.name,
                    first.name, ShapeText(other).c_str(), word(layout.layout),
                    ShapeText(*x.tensor).c_str());
}

mortar_tensor in_bshd(const mortar_tensor& x, const LayoutFacts& layout) {
  mortar_tensor ordered{x.data, x.dtype, 0, {}, {}};
  for (const int axis : {layout.batch_axis, layout.token_axis, layout.head_axis, layout.rank - 1}) {
    if (axis == x.rank) break;
    ordered.shape[ordered.rank] = axis >= 0 ? x.shape[axis] : 1;
    ordered.strides[ordered.rank++] = axis >= 0 ? x.strides[axis] : 0;
  }
  return ordered;
}

bool Positions::read(Checker& check, const char* name, const mortar_tensor* given,
                     const mortar_rope& rope) {
  if (!check.given(name, given) || !check.input(name, given, kIndices)) return false;
  name_ = name;
  tokens = *given;
  if (rope.num_axes == 1) return true;
  if (tokens.rank == 0 || tokens.shape[0] < rope.axes_used || tokens.shape[0] > rope.num_axes) {
    return check.fail(Status::invalid_shape,
                      "%s must have the rope's %" PRId64 " position axes first, got shape %s", name,
                      rope.num_axes, ShapeText(tokens).c_str());
  }
  axis_stride_ = tokens.shape[0] > 1 ? tokens.strides[0] : 0;
  tokens = without_first_axis(*given);
  return true;
}

bool Positions::align(Checker& check, const char* x_name, const mortar_tensor& x,
                      const LayoutFacts& layout) {
  const int64_t batch = layout.batch_axis >= 0 ? x.shape[layout.batch_axis] : 1;
  const int64_t length = x.shape[layout.token_axis];
  const bool batched = tokens.rank == 2 && (tokens.shape[0] == batch || tokens.shape[0] == 1);
  if ((tokens.rank != 1 && !batched) || tokens.shape[tokens.rank - 1] != length) {
    return check.fail(Status::invalid_shape,
                      "%s must have shape (%" PRId64 ",) or (%" PRId64 ", %" PRId64
                      ") for %s of shape %s in layout %s, got %s",
                      name_, length, batch, length, x_name, ShapeText(x).c_str(),
                      word(layout.layout), ShapeText(tokens).c_str());
  }
  mortar_tensor aligned{tokens.data, tokens.dtype, layout.rank - 1, {1, 1, 1}, {}};
  aligned.shape[layout.token_axis] = length;
  aligned.strides[layout.token_axis] = tokens.strides[tokens.rank - 1];
  if (batched && layout.batch_axis >= 0) {
    aligned.shape[layout.batch_axis] = tokens.shape[0];
    aligned.strides[layout.batch_axis] = tokens.strides[0];
  }
  tokens = aligned;
  return true;
}

void Positions::bind(Lowering& lowering, const mortar_rope& rope,
                     core::PositionAngles& angles) const {
  angles.frequencies = rope.frequencies.data();
  angles.revolutions = rope.revolutions.data();
  angles.axes = rope.axes.data();
  angles.one_axis = rope.axes_used == 1;
  angles.precision = rope.angles;
  angles.gain = rope.gain;
  lowering.bind_per_row(angles.positions, &tokens);
  angles.positions.column_strides[0] = axis_stride_ * size_of(angles.positions.dtype);
}

}  // namespace mortar::ops
