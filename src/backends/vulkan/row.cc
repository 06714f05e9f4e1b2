#include "backends/vulkan/pipelines.h"
#include "core/variance.h"

namespace mortar::vulkan {
namespace {

void split(double value, float& high, float& low) {
  high = static_cast<float>(value);
  low = static_cast<float>(value - high);
}

void add_format(Dispatch& dispatch, const core::QuantFormat& format) {
  dispatch.set(kCodeType, format.dtype);
  dispatch.set(kScheme, format.scheme);
  dispatch.set(kCodeRule, format.rule);
  dispatch.call.quant_min = format.min;
  dispatch.call.quant_max = format.max;
  dispatch.call.quant_eps = format.eps;
}

void add_quantizer(Dispatch& dispatch, const core::QuantStage& quant) {
  Call& call = dispatch.call;
  const int64_t groups = call.width / quant.group_size;
  call.group_size = quant.group_size;
  call.group_threads = team_size(quant.group_size);
  dispatch.steps += 20 * divide_up(groups, call.row_threads / call.group_threads);
  dispatch.align_to(quant.group_size);
  dispatch.set(kValueType, quant.input_dtype);
  add_format(dispatch, quant.format);
  add_stats(dispatch, quant.split);
  dispatch.bind_chunks(dispatch.shader == Shader::quantize ? kWeight : kSmooth, quant.smooth);
  if (quant.float_out) dispatch.bind_chunks(kFloatOut, quant.float_out->view);
  dispatch.bind_entries(kStaticScale, quant.static_scale, groups);
  dispatch.bind_entries(kStaticZero, quant.static_zero_point, groups);
  dispatch.bind_entries(kScale, quant.scale, groups);
  dispatch.bind_entries(kZero, quant.zero_point, groups);
  dispatch.bind_entries(kCodeSums, quant.code_sums, groups);
}

void add_activation(Dispatch& dispatch, const core::ActivationStage& stage) {
  const core::ActivationRule& rule = stage.rule;
  Call& call = dispatch.call;
  dispatch.set(kCurve, rule.kind);
  dispatch.set(kRounding, rule.rounding);
  dispatch.set(kLimited, rule.has_limits_or_offset());
  call.alpha = rule.alpha;
  call.x_limit = rule.x_limit;
  call.activation_limit = rule.activation_limit;
  call.up_limit = rule.up_limit;
  call.up_offset = rule.up_offset;
  dispatch.bind_chunks(kUp, stage.up);
}

void add_gate(Dispatch& dispatch, const core::GateStage& gate) {
  dispatch.set(kCurve, gate.kind);
  dispatch.set(kGateFirst, gate.first);
  dispatch.bind_chunks(kGate, gate.view);
}

// The plain norm and quantiser pay nothing for the rarer stages, in code or in storage buffers.
Shader shader_for(const core::RowTask& task) {
  const auto& quant = task.quant;
  if (task.activation) return quant ? Shader::activate_quantize : Shader::activate;
  if (task.gate) return quant ? Shader::gated_quantize : Shader::gated_norm;
  if (task.add && task.add->x_scale) return quant ? Shader::scaled_quantize : Shader::scaled_norm;
  if (!quant) return Shader::norm;
  return quant->float_out || (task.norm && quant->smooth) ? Shader::scaled_quantize
                                                          : Shader::quantize;
}

}  // namespace

void add_stats(Dispatch& dispatch, const core::SplitStats& stats) {
  dispatch.bind_entries(kStats, stats.partial ? stats.partial : stats.combined, MORTAR_STATS_WIDTH);
  if (stats.partial) dispatch.set(kWritesStats, true);
}

void add_norm(Dispatch& dispatch, const core::NormStage& norm, DType result) {
  Call& call = dispatch.call;
  dispatch.set(kNormKind, static_cast<int>(norm.kind) + 1);
  dispatch.set(kStepwiseNorm, norm.round_before_weight);
  dispatch.set(kValueType, result);
  // Other ranks may need a shard's statistics for such a row.
  dispatch.set(kExtendedPrecision,
               (norm.bias && call.width < core::kMinWidthWithBias) || norm.split.partial);
  split(1.0 / call.width, call.share_high, call.share_low);
  const double eps = norm.kind == NormKind::l2_floor ? double{norm.eps} * norm.eps : norm.eps;
  call.eps_exponent = eps > 0 ? std::ilogb(eps) >> 1 : -200;
  split(std::ldexp(eps, -2 * call.eps_exponent), call.eps_high, call.eps_low);
  call.weight_offset = norm.weight ? norm.weight_offset : 0;
  dispatch.bind_chunks(kWeight, norm.weight);
  dispatch.bind_chunks(kBias, norm.bias);
  dispatch.bind_entries(kMean, norm.mean);
  dispatch.bind_entries(kInvStd, norm.inv_std);
  add_stats(dispatch, norm.split);
}

void launch(Launcher& launcher, const core::RowTask& task) {
  Dispatch dispatch(shader_for(task), task.grid);
  dispatch.bind_chunks(kInput, task.input());
  dispatch.bind_chunks(kOut, task.out);
  if (task.add) {
    dispatch.bind_chunks(kAddend, task.x);
    dispatch.bind_chunks(kResidual, task.add->residual);
    if (task.add->x_scale) dispatch.bind_chunks(kXScale, task.add->x_scale->view);
  }
  if (task.activation) add_activation(dispatch, *task.activation);
  if (task.gate) add_gate(dispatch, *task.gate);
  if (task.norm) add_norm(dispatch, *task.norm, task.out.dtype);
  if (task.quant) add_quantizer(dispatch, *task.quant);
  launcher.launch(dispatch);
}

void launch(Launcher& launcher, const core::DequantizeTask& task) {
  Dispatch dispatch(Shader::dequantize, task.grid);
  const int64_t groups = task.grid.columns.count / task.group_size;
  dispatch.call.group_size = task.group_size;
  dispatch.align_to(task.group_size);
  dispatch.bind_chunks(kInput, task.values);
  dispatch.bind_chunks(kOut, task.out);
  dispatch.bind_entries(kScale, task.scale, groups);
  dispatch.bind_entries(kZero, task.zero_point, groups);
  dispatch.steps += 6 * divide_up(groups, dispatch.call.row_threads);
  launcher.launch(dispatch);
}

void launch(Launcher& launcher, const core::CombineTask& task) {
  Dispatch dispatch(Shader::combine, task.grid);
  dispatch.call.row_threads = 1;
  dispatch.sizes[kBlockAxis] = task.count;
  dispatch.bind_entries(kInput, task.parts, MORTAR_STATS_WIDTH).strides[kBlockAxis] =
      task.part_stride;
  dispatch.bind_entries(kOut, task.out, MORTAR_STATS_WIDTH);
  dispatch.steps = 24 * task.count;
  launcher.launch(dispatch);
}

void launch(Launcher& launcher, const ImageTask& task) {
  const bool to_images = !task.scale;
  Dispatch dispatch(
      task.x ? Shader::to_images : (to_images ? Shader::between_images : Shader::from_image),
      task.grid);
  // A workgroup has four rows.
  dispatch.call.row_threads = kWorkgroup / 4;
  dispatch.call.group_threads = kWorkgroup;
  add_format(dispatch, task.format);
  dispatch.bind_chunks(kInput, task.x);
  dispatch.bind_entries(kScale, task.scale);
  dispatch.bind_entries(kZero, task.zero_point);
  std::ranges::copy(task.images, dispatch.images);
  launcher.launch(dispatch);
}

}  // namespace mortar::vulkan
