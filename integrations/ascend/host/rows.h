// The tasks of the kernels that take a row at a time.
#pragma once

#include "ascend/host/checker.h"
#include "ascend/host/row_axes.h"

namespace mortar::ascend {

inline NormTask lower(const mortar_norm_args& args) {
  const Checker check(args.residual != nullptr ? "add_rms_norm" : "rms_norm", mortar_norm, args);
  const Named x{"x", args.x}, residual{"residual", args.residual}, weight{"weight", args.weight};
  const Named out{"out", args.out}, residual_out{"residual_out", args.residual_out};
  check.ends_at(args, args.residual_out);
  check.require(args.kind == MORTAR_NORM_RMS,
                std::string("kind must be rms, got ") + detail::word(NormKind{args.kind}));
  check.absent({{"bias", args.bias},
                {"inv_std", args.inv_std},
                {"quant", args.quant},
                {"stats", args.stats}});
  const int32_t axis = args.axis != nullptr ? *args.axis : -1;
  check.require(axis == -1 || axis == args.x->rank - 1,
                "axis must be the last, got " + std::to_string(axis));
  check.require(args.eps <= 1, "eps must be at most 1, got " + std::to_string(args.eps));
  check.dtype(residual, args.x->dtype);
  check.dtype(out, args.x->dtype);
  check.row_fits(x, kMaxNormBytes);
  if (args.weight != nullptr) {
    const int64_t* shape = args.weight->shape;
    const int32_t leading = std::max(args.weight->rank - 1, 0);
    check.require(width_of(*args.weight) == width_of(*args.x) &&
                      std::count(shape, shape + leading, 1) == leading,
                  "weight must be one row, as wide as x");
    check.row_fits(weight, kMaxNormBytes);
  }
  check.adjacent({x, residual, weight, out, residual_out});
  check.memory({residual_out, out}, {x, residual}, {weight});

  const RowAxes axes(*args.x);
  return {.grid = axes.grid(),
          .width = static_cast<int32_t>(width_of(*args.x)),
          .eps = args.eps,
          .weight_offset = args.weight_offset,
          .round_before_weight = args.rounding == MORTAR_ROUNDING_BEFORE_WEIGHT,
          .x = axes.operand(args.x),
          .residual = axes.operand(args.residual),
          .weight = axes.operand(args.weight),
          .residual_out = axes.operand(args.residual_out),
          .out = axes.operand(args.out)};
}

inline QuantizeTask lower(const mortar_quantize_args& args) {
  const Checker check("quantize", mortar_quantize, args);
  const mortar_quant& quant = *args.quant;
  const Named x{"x", args.x}, values{"values", quant.values}, scale{"scale", quant.scale};
  check.ends_at(args, args.stats);
  check.ends_at(quant, quant.code_sums);
  check.absent({{"smooth", args.smooth},
                {"stats", args.stats},
                {"quant_min", quant.quant_min},
                {"quant_max", quant.quant_max},
                {"eps", quant.eps},
                {"static_scale", quant.static_scale},
                {"zero_point", quant.zero_point},
                {"code_sums", quant.code_sums}});
  check.require(quant.scheme == MORTAR_SCHEME_SYMMETRIC,
                std::string("scheme must be symmetric, got ") + detail::word(Scheme{quant.scheme}));
  check.require(quant.group_size == 0 || quant.group_size == width_of(*args.x),
                "group_size must be the whole row, got " + std::to_string(quant.group_size));
  check.require(args.out_dtype == 0 || args.out_dtype == args.x->dtype,
                std::string("out_dtype must be x's, got ") + name_of(DType{args.out_dtype}));
  check.require(quant.values != nullptr, "values must be given, got null");
  check.dtype(values, MORTAR_INT8);
  check.row_fits(x, kMaxQuantizeBytes);
  check.adjacent({x, values});
  check.memory({values, scale}, {}, {x});

  const RowAxes axes(*args.x);
  return {.grid = axes.grid(),
          .width = static_cast<int32_t>(width_of(*args.x)),
          .x = axes.operand(args.x),
          .values = axes.operand(quant.values),
          .scale = axes.operand(quant.scale)};
}

}  // namespace mortar::ascend
