// Each operation checks its arguments and lowers them to a task. False means that `check` has
// recorded why not.
#pragma once

#include "core/tasks.h"
#include "ops/checker.h"
#include "ops/lowering.h"

namespace mortar::ops {

bool lower(Checker& check, const mortar_norm_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_add_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_partial_stats_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_combine_stats_args& args, core::CombineTask& task);
bool lower(Checker& check, const mortar_quantize_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_dequantize_args& args, core::DequantizeTask& task);
// The backward passes reuse these two. They set task.transposed first, and give dy as x, and dx as
// out, which may then be null.
bool lower(Checker& check, const mortar_apply_rope_args& args, core::HeadTask& task);
bool lower(Checker& check, const mortar_rope_rotate_args& args, core::HeadTask& task);
bool lower(Checker& check, const mortar_rope_tables_args& args, core::TablesTask& task);
bool lower(Checker& check, const mortar_qk_norm_rope_args& args, core::QkvTask& task);

// Writes the operands' results.
bool infer_sharding(Checker& check, const mortar_sharding_args& args);

// ---- Stages that several operations share

// Ends a row task with a quantiser, which sees rows of x's shape in `out_dtype` (0: x's).
bool lower_quant(Checker& check, const mortar_quant* quant, const mortar_tensor& x,
                 mortar_dtype out_dtype, Lowering& lowering, core::RowTask& task);

// The format that `quant` asks for, with its own bounds and eps.
bool choose_format(Checker& check, const mortar_quant& quant, core::QuantFormat& format);

// Each static scale must be finite and have a finite reciprocal.
bool check_scales(Checker& check, const char* name, const mortar_tensor* scales);

// Optional combined statistics of a kind, for rows that `rows` counts.
bool check_stats(Checker& check, const mortar_tensor* stats, StatsKind kind, const Shape& rows);

}  // namespace mortar::ops
