// Positions and layouts, for the operations that take a rope.
#pragma once

#include "core/tasks.h"
#include "ops/lowering.h"
#include "ops/spectrum.h"

namespace mortar::ops {

struct LayoutFacts {
  Layout layout;
  int rank;
  int batch_axis;  // -1: none
  int token_axis;
  int head_axis;
};

inline constexpr LayoutFacts kLayouts[] = {{Layout::bshd, 4, 0, 1, 2},
                                           {Layout::bhsd, 4, 0, 2, 1},
                                           {Layout::sbhd, 4, 1, 0, 2},
                                           {Layout::thd, 3, -1, 0, 1}};

// A required float input with the layout's axes, and heads of the rope's width.
bool check_heads(Checker& check, const char* name, const mortar_tensor* x,
                 const LayoutFacts& layout, const mortar_rope& rope);

// That x has the same batch and tokens as `first`.
bool check_tokens(Checker& check, Named x, Named first, const LayoutFacts& layout);

// The same memory as batch, token and head, then any column axis.
mortar_tensor in_bshd(const mortar_tensor& x, const LayoutFacts& layout);
constexpr int kHeadAxis = 2;
constexpr int kColumnAxis = 3;

class Positions {
 public:
  // Splits off the position axis, which comes first where the rope has several.
  bool read(Checker& check, const char* name, const mortar_tensor* given, const mortar_rope& rope);

  // Reshapes [S] or [B, S] to broadcast against the leading axes of x.
  bool align(Checker& check, const char* x_name, const mortar_tensor& x, const LayoutFacts& layout);

  void bind(Lowering& lowering, const mortar_rope& rope, core::PositionAngles& angles) const;

  mortar_tensor tokens;

 private:
  const char* name_ = nullptr;
  int64_t axis_stride_ = 0;
};

}  // namespace mortar::ops
