// Each operation checks its arguments and lowers them to a task. False means that `check` has
// recorded why not.
#pragma once

#include "core/members.h"
#include "ops/checker.h"
#include "ops/lowering.h"

namespace mortar::ops {

// The kind decides which.
struct PartialStats {
  std::optional<core::SoftmaxTask> softmax;
  core::RowTask others;
};

MORTAR_MEMBERS(PartialStats, softmax, others)

bool lower(Checker& check, const mortar_norm_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_add_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_activate_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_softmax_args& args, core::SoftmaxTask& task);
bool lower(Checker& check, const mortar_cross_entropy_args& args, core::SoftmaxTask& task);
bool lower(Checker& check, const mortar_partial_stats_args& args, PartialStats& stats);
bool lower(Checker& check, const mortar_combine_stats_args& args, core::CombineTask& task);
bool lower(Checker& check, const mortar_quantize_args& args, core::RowTask& task);
bool lower(Checker& check, const mortar_dequantize_args& args, core::DequantizeTask& task);
bool lower(Checker& check, const mortar_rescale_args& args, core::RescaleTask& task);
// The backward passes reuse these two. They set task.transposed first, and give dy as x, and dx as
// out, which may then be null.
bool lower(Checker& check, const mortar_apply_rope_args& args, core::HeadTask& task);
bool lower(Checker& check, const mortar_rope_rotate_args& args, core::HeadTask& task);
bool lower(Checker& check, const mortar_rope_tables_args& args, core::TablesTask& task);
bool lower(Checker& check, const mortar_qk_norm_rope_args& args, core::QkvTask& task);
bool lower(Checker& check, const mortar_write_cache_args& args, core::CacheTask& task);

// The backward passes that are one task.
bool lower(Checker& check, const mortar_activate_backward_args& args,
           core::ActivationGradientTask& task);
bool lower(Checker& check, const mortar_softmax_backward_args& args,
           core::SoftmaxGradientTask& task);
bool lower(Checker& check, const mortar_cross_entropy_backward_args& args, core::SoftmaxTask& task);

// Writes the operands' results.
bool infer_sharding(Checker& check, const mortar_sharding_args& args);

// ---- Stages that several operations share

// Ends a row task with a quantiser, which sees rows of x's shape in `out_dtype` (0: x's).
bool lower_quant(Checker& check, const mortar_quant* quant, const mortar_tensor& x,
                 mortar_dtype out_dtype, Lowering& lowering, core::RowTask& task);

// Where a norm's or an activation's rows go: to `out`, or else to the quantiser.
struct RowResult {
  const mortar_tensor* out;
  mortar_dtype out_dtype;
  const mortar_quant* quant;
  const mortar_tensor* smooth;
  const mortar_tensor* float_out;
};

bool lower_result(Checker& check, const RowResult& result, const mortar_tensor& x,
                  const Replaceable& inputs, Lowering& lowering, core::RowTask& task);

// For the arguments of a norm or of its gradient. `adds`: they have a residual.
struct Gate {
  const mortar_tensor* tensor;
  int32_t kind;
  int32_t first;
};

bool lower_gate(Checker& check, const Gate& gate, NormKind kind, bool adds, const Shape& shape,
                Lowering& lowering, std::optional<core::GateStage>& stage);

// For partial_stats of kind softmax, whose x and out have been checked.
bool lower_logit_stats(Checker& check, const mortar_partial_stats_args& args,
                       core::SoftmaxTask& task);

// The format that `quant` asks for, with its own bounds and eps.
bool choose_format(Checker& check, const mortar_quant& quant, core::QuantFormat& format);
core::MxRule mx_rule_of(const core::QuantFormat& format);

// The caches and slots of a call on heads, whose k has been checked. v has the tokens of `first`.
bool lower_caches(Checker& check, const mortar_write_cache_args& args, Named first,
                  core::CacheTask& task);

// Optional combined statistics of a kind, for rows that `rows` counts.
bool check_stats(Checker& check, const mortar_tensor* stats, StatsKind kind, const Shape& rows);

}  // namespace mortar::ops
