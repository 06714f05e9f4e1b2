// The arguments that several operations share.
#pragma once

#include "call.h"
#include "core/stats.h"

namespace mortar::fuzz {

// A shape whose axes from `axis` on form a row.
struct Rows {
  Shape shape;
  size_t axis;
  const int32_t* given_axis = nullptr;

  explicit Rows(Call& call) : shape(call.sizes() + call.width()), axis(shape.size() - 1) {
    if (!call.choose.sometimes()) return;
    axis = call.choose.below(std::ssize(shape));
    const int64_t named =
        static_cast<int64_t>(axis) - (call.choose.often() ? std::ssize(shape) : 0);
    given_axis = call.with.keep(std::vector{static_cast<int32_t>(call.choose.integer(named))});
  }

  Shape counted() const { return {shape.begin(), shape.begin() + static_cast<int64_t>(axis)}; }
  Shape kept() const {
    Shape ones = counted();
    ones.resize(shape.size(), 1);
    return ones;
  }
};

// Records with the right tag, and rarely any numbers after it.
Tensor stats(Call& call, const Shape& rows, StatsKind kind);
// For logits of this shape.
Tensor targets(Call& call, const Shape& shape);
// For rows of this shape, with its outputs.
const mortar_quant* quant(Call& call, const Shape& shape);

inline mortar_dtype out_dtype(Call& call) { return call.choose.option(MORTAR_BF16 + 1); }

// For a norm or an activation. `other` is the input beside x.
template <class Args>
void draw_ending(Call& call, const Shape& shape, Tensor other, Args& args) {
  const Tensor replaced = call.choose.sometimes() && other != nullptr ? other : args.x;
  if (call.choose.often()) {
    args.out_dtype = out_dtype(call);
    args.quant = quant(call, shape);
  } else {
    args.out = call.output(shape, replaced);
  }
  if (args.quant == nullptr && !call.choose.rarely()) return;
  if (call.choose.sometimes()) args.smooth = call.maybe_operand(shape);
  if (call.choose.sometimes()) args.float_out = call.output(shape, replaced);
}

}  // namespace mortar::fuzz
