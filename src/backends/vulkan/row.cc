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

void add_padded_scales(Dispatch& dispatch, const core::PaddedScales& padded, core::View scale) {
  Call& call = dispatch.call;
  dispatch.set(kScaleLayout, padded.layout);
  call.rows = padded.rows;
  call.groups = padded.groups;
  call.padded_rows = padded.padded_rows;
  call.padded_groups = padded.padded_groups;
  scale.row_strides.fill(0);
  scale.column_strides[0] = size_of(scale.dtype);
  dispatch.bind_entries(kScale, scale, padded.padded_rows * padded.padded_groups);
}

void add_scales(Dispatch& dispatch, const core::View& scale,
                const std::optional<core::PaddedScales>& padded, int64_t groups) {
  if (padded && scale.dtype != DType::f32) return add_padded_scales(dispatch, *padded, scale);
  dispatch.bind_entries(kScale, scale, groups);
}

void add_blocks(Dispatch& dispatch, const core::BlockStage& blocks, int64_t groups) {
  Call& call = dispatch.call;
  call.group_threads = call.row_threads;  // for the row's largest value
  call.mx_nudge = blocks.mx.nudge;
  call.mx_emax = blocks.mx.emax;
  call.mx_least = blocks.mx.least;
  dispatch.steps += divide_up(groups, call.row_threads) * (2 * call.group_size + 4);
  dispatch.bind_entries(kStaticOuterScale, blocks.static_outer_scale);
  dispatch.bind_entries(kOuterScale, blocks.outer_scale);
}

void add_quantizer(Dispatch& dispatch, const core::QuantStage& quant) {
  Call& call = dispatch.call;
  const int64_t groups = divide_up(call.width, quant.group_size);
  const bool is_plain = dispatch.shader == kPlainRow.codes || dispatch.shader == kPlainRow.blocks;
  call.group_size = quant.group_size;
  dispatch.align_to(quant.group_size);
  dispatch.set(kValueType, quant.input_dtype);
  add_format(dispatch, quant.format);
  add_scales(dispatch, quant.scale, quant.padded, groups);
  dispatch.bind_chunks(is_plain ? kWeight : kSmooth, quant.smooth);
  if (quant.float_out) dispatch.bind_chunks(kFloatOut, quant.float_out->view);
  if (quant.blocks) return add_blocks(dispatch, *quant.blocks, groups);

  call.group_threads = team_size(quant.group_size);
  dispatch.steps += 20 * divide_up(groups, call.row_threads / call.group_threads);
  add_stats(dispatch, quant.split);
  dispatch.bind_entries(kStaticScale, quant.static_scale, groups);
  dispatch.bind_entries(kStaticZero, quant.static_zero_point, groups);
  dispatch.bind_entries(kZero, quant.zero_point, groups);
  dispatch.bind_entries(kCodeSums, quant.code_sums, groups);
}

// Two fp4 codes share a byte.
int64_t stored_columns(DType codes, const core::Grid& grid) {
  return grid.columns.count / (codes == DType::fp4_e2m1 ? 2 : 1);
}

void launch_padding(Launcher& launcher, const core::PaddedScales& padded, const core::View& scale) {
  if (padded.first_padded_row() == padded.padded_rows) return;
  const core::Grid grid{{1, padded.padded_rows, {padded.padded_rows}},
                        {1, padded.padded_groups, {padded.padded_groups}}};
  Dispatch dispatch(Shader::padding, grid);
  add_padded_scales(dispatch, padded, scale);
  launcher.launch(dispatch);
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
const RowShaders& shaders_for(const core::RowTask& task) {
  if (task.activation) return kActivatedRow;
  if (task.gate) return kGatedRow;
  const auto& quant = task.quant;
  const bool scales_x = task.add && task.add->x_scale;
  const bool smooths_a_norm = quant && quant->smooth && task.norm;
  return scales_x || smooths_a_norm || (quant && quant->float_out) ? kScaledRow : kPlainRow;
}

Shader shader_for(const core::RowTask& task) {
  const RowShaders& shaders = shaders_for(task);
  if (!task.quant) return shaders.floats;
  return task.quant->blocks ? shaders.blocks : shaders.codes;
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
  const DType result = task.quant ? task.quant->format.dtype : task.out.dtype;
  dispatch.bind_chunks(kInput, task.input());
  dispatch.bind_chunks(kOut, task.out, stored_columns(result, task.grid));
  if (task.add) {
    dispatch.bind_chunks(kAddend, task.x);
    dispatch.bind_chunks(kResidual, task.add->residual);
    if (task.add->x_scale) dispatch.bind_chunks(kXScale, task.add->x_scale->view);
  }
  dispatch.is_elementwise = task.activation && !task.quant;
  if (task.activation) add_activation(dispatch, *task.activation);
  if (task.gate) add_gate(dispatch, *task.gate);
  if (task.norm) add_norm(dispatch, *task.norm, task.out.dtype);
  if (task.quant) add_quantizer(dispatch, *task.quant);
  launcher.launch(dispatch);
  if (task.quant && task.quant->padded)
    launch_padding(launcher, *task.quant->padded, task.quant->scale);
}

void launch(Launcher& launcher, const core::DequantizeTask& task) {
  Dispatch dispatch(Shader::dequantize, task.grid);
  const int64_t groups = divide_up(task.grid.columns.count, task.group_size);
  dispatch.call.group_size = task.group_size;
  dispatch.align_to(task.group_size);
  dispatch.set(kCodeType, task.codes);
  dispatch.bind_chunks(kInput, task.values, stored_columns(task.codes, task.grid));
  dispatch.bind_chunks(kOut, task.out);
  add_scales(dispatch, task.scale, task.padded, groups);
  dispatch.bind_entries(kStaticOuterScale, task.outer_scale);
  dispatch.bind_entries(kZero, task.zero_point, groups);
  dispatch.steps += 6 * divide_up(groups, dispatch.call.row_threads);
  launcher.launch(dispatch);
}

void launch(Launcher& launcher, const core::RescaleTask& task) {
  Dispatch dispatch(Shader::rescale, task.grid);
  dispatch.call.depth = static_cast<int>(task.depth);
  dispatch.bind_chunks(kInput, task.product);
  dispatch.bind_entries(kScale, task.scale);
  dispatch.bind_entries(kZero, task.zero_point);
  dispatch.bind_entries(kCodeSums, task.code_sums);
  dispatch.bind_chunks(kWeight, task.weight_scale);
  dispatch.bind_chunks(kWeightSums, task.weight_sums);
  dispatch.bind_chunks(kWeightZero, task.weight_zero_point);
  dispatch.bind_chunks(kBias, task.bias);
  dispatch.bind_chunks(kOut, task.out);
  launcher.launch(dispatch);
}

void launch(Launcher& launcher, const core::CombineTask& task) {
  Dispatch dispatch(Shader::combine, task.grid);
  dispatch.call.row_threads = 1;
  dispatch.sizes[kBlockAxis] = task.count;
  dispatch.needs_all_blocks = true;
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
  dispatch.row_multiple = 4;  // a workgroup has the rows whose results share a texel
  dispatch.call.row_threads = kWorkgroup / dispatch.row_multiple;
  dispatch.call.group_threads = kWorkgroup;
  add_format(dispatch, task.format);
  dispatch.bind_chunks(kInput, task.x);
  dispatch.bind_entries(kScale, task.scale);
  dispatch.bind_entries(kZero, task.zero_point);
  std::ranges::copy(task.images, dispatch.images);
  launcher.launch(dispatch);
}

}  // namespace mortar::vulkan
