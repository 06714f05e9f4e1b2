#include "backends/cuda/pipelines.h"
#include "core/zipped.h"

namespace mortar::cuda {
namespace {

// The threads that share a group: the row's whole team, or at most a warp of it.
int32_t group_threads_of(const core::QuantStage& quant, int64_t width) {
  const int32_t team = row_team(width);
  if (quant.group_size == width || row_team(quant.group_size) > kWarp) return team;
  return std::min({team_size(quant.group_size, kChunk), team, kWarp});
}

// Whether the groups can stay in registers: all are whole, and have a thread for each chunk.
bool holds_groups(const core::QuantStage& quant, int64_t width) {
  const int32_t threads = group_threads_of(quant, width);
  return quant.group_size == threads * kChunk && threads <= kWarp &&
         (threads >= kRowChunks || quant.blocks) && width % quant.group_size == 0;
}

OptionBits block_options(const core::QuantStage& quant, int64_t width) {
  const bool is_nvfp4 = quant.blocks->is_nvfp4();
  const bool in_pairs = quant.group_size == 16 && group_threads_of(quant, width) == 2;
  return (is_nvfp4 ? kNvfp4 : kMx) | (in_pairs ? kGroupsOf16 : kOtherGroups) |
         when(quant.format.dtype == DType::fp4_e2m1, kFp4) |
         when(is_nvfp4 && !quant.blocks->static_outer_scale, kOwnOuterScale) |
         when(quant.padded.has_value(), kPaddedScales) | when(!holds_groups(quant, width), kWide);
}

OptionBits scheme_options(const core::QuantStage& quant, int64_t width) {
  const bool grouped = quant.group_size != width;
  const bool of_128 = quant.group_size == 128 && group_threads_of(quant, width) == 16;
  const bool split = quant.split.partial || quant.split.combined;
  const bool plain = quant.format.scheme == Scheme::symmetric && quant.format.fits && !split;
  return when(grouped, of_128 ? kGroupsOf128 : kOtherGroups) |
         when(grouped && !holds_groups(quant, width), kWide) | when(!plain, kOtherScheme) |
         when(quant.format.rule != core::CodeRule::reciprocal, kOtherCodeRule) |
         when(bool{quant.code_sums}, kCodeSums) | when(bool{quant.zero_point}, kZeroPoint) |
         when(split, kSplit);
}

OptionBits options_of(const core::QuantStage& quant, int64_t width) {
  return (quant.blocks ? block_options(quant, width) : scheme_options(quant, width)) |
         when(quant.format.dtype == DType::fp8_e4m3, kE4m3) |
         when(quant.format.dtype == DType::fp8_e5m2, kE5m2) | when(bool{quant.smooth}, kSmooth) |
         when(quant.float_out.has_value(), kFloatOut);
}

OptionBits options_of(const core::ActivationRule& rule, const core::View& up) {
  return when(rule.kind != Activation::silu, kOtherFunction) | when(rule.alpha != 1, kAlpha) |
         when(rule.has_limits_or_offset(), kLimits) | when(bool{up}, kUp) |
         when(rule.rounding == Rounding::before_up, kRoundsBeforeUp) |
         when(rule.rounding == Rounding::each_step, kRoundsEachStep);
}

OptionBits options_of(Packing packing) {
  return when(packing != Packing::apart, kAlternate) | when(packing == Packing::up_first, kUpFirst);
}

OptionBits options_of(const core::RowTask& task) {
  const int64_t width = task.grid.columns.count;
  DType result = task.quant ? task.quant->input_dtype : task.out.dtype;
  // Rounding to f32 changes no value that was only loaded, so that type need not match x's.
  if (!task.norm && !task.activation && result == DType::f32) result = DType::none;
  DType beside = task.add && task.add->x_scale ? task.add->x_scale->view.dtype : DType::none;
  if (task.activation) beside = task.activation->up.dtype;
  if (task.gate) beside = task.gate->view.dtype;
  return type_option(task.x.dtype, {task.input().dtype, beside, result}) | width_options(width) |
         when(task.add.has_value(), kAdds) | when(task.add && task.add->x_scale, kScalesX) |
         (task.norm ? cuda::options_of(*task.norm, task.x.dtype) : 0) |
         (task.quant ? options_of(*task.quant, width) | when(!task.out, kNoCodes) : 0);
}

// Of x and up, or of their gradients.
template <class L>
ViewPair<L> pair_of(const core::Grid& grid, const core::View& x, const core::View& up,
                    Views<L>& views) {
  const bool x_first = core::zips_before(grid, x, up);
  if (std::is_same_v<L, Strided> || !(x_first || core::zips_before(grid, up, x)))
    return {views.chunks(x), views.chunks(up), Packing::apart};
  core::View both = x_first ? x : up;
  both.dense = true;
  return {views.chunks(both), {}, x_first ? Packing::x_first : Packing::up_first};
}

template <class L>
RowParams<L> params_of(const core::RowTask& task, const typename L::View& x, Views<L>& views,
                       Faults faults) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  RowParams<L> params{.options = options_of(task) | views.options(),
                      .teams = {task.grid.rows.count, row_team(width)},
                      .width = static_cast<Index>(width),
                      .grid = views.grid(),
                      .x = x,
                      .out = views.chunks(task.out),
                      .faults = faults};
  if (const auto& add = task.add) {
    params.residual = views.chunks(add->residual);
    params.sum = views.chunks(add->sum);
    if (add->x_scale) params.x_scale = views.chunks(add->x_scale->view);
  }
  if (const auto& norm = task.norm) {
    params.rule = rule_of(*norm, width);
    params.norm = {views.chunks(norm->weight),         views.chunks(norm->bias),
                   views.entries(norm->mean),          views.entries(norm->inv_std),
                   views.entries(norm->split.partial), views.entries(norm->split.combined)};
  }
  if (const auto& quant = task.quant) {
    params.quant = {quant->format,
                    quant->input_dtype,
                    static_cast<Index>(quant->group_size),
                    group_threads_of(*quant, width),
                    views.chunks(quant->smooth),
                    views.entries(quant->static_scale),
                    views.entries(quant->static_zero_point),
                    views.entries(quant->scale),
                    views.entries(quant->zero_point),
                    views.entries(quant->code_sums),
                    views.entries(quant->split.partial),
                    views.entries(quant->split.combined)};
    if (quant->float_out) params.quant.float_out = views.chunks(quant->float_out->view);
    if (quant->padded) params.quant.padded = *quant->padded;
    if (const auto& blocks = quant->blocks) {
      params.quant.static_outer_scale = views.entries(blocks->static_outer_scale);
      params.quant.outer_scale = views.entries(blocks->outer_scale);
      params.quant.mx = blocks->mx;
    }
  }
  return params;
}

template <class L>
GatedParams<L> gated_params_of(const core::RowTask& task, Views<L>& views, Faults faults) {
  const auto& stage = task.activation;
  const ViewPair<L> in = stage ? pair_of(task.grid, task.x, stage->up, views)
                               : ViewPair<L>{views.chunks(task.x), views.chunks(task.gate->view)};
  GatedParams<L> params{params_of(task, in.first, views, faults), in.second, in.packing,
                        stage ? stage->rule : core::ActivationRule{task.gate->kind}};
  params.options |= (stage ? options_of(stage->rule, stage->up) : cuda::options_of(*task.gate)) |
                    options_of(in.packing) | (task.quant ? kQuantizes : kFloatOut);
  if (!task.quant) {
    params.quant.float_out = params.out;
    params.quant.input_dtype = task.out.dtype;
  }
  return params;
}

// Forward, y is the output. Backward it is dy, and the outputs are dx and dup.
void launch_activation(const Launcher& launcher, Family family, const core::Grid& grid,
                       const core::ActivationRule& rule, const core::View& x, const core::View& up,
                       const core::View& y, const core::View& dx = {}, const core::View& dup = {}) {
  const int64_t chunks = divide_up(grid.columns.count, kChunk);
  const Teams teams{grid.rows.count * chunks, 1};
  const auto params_in = [&]<class L>(Views<L>& views) {
    const ViewPair<L> in = pair_of(grid, x, up, views);
    const ViewPair<L> gradients = pair_of(grid, dx, dup, views);
    const OptionBits options = type_option(x.dtype, {up.dtype, y.dtype, dx.dtype, dup.dtype}) |
                               options_of(rule, up) | options_of(in.packing) |
                               options_of(gradients.packing) | views.options();
    return ActivationParams<L>{.options = options,
                               .teams = teams,
                               .chunks = Divisor::of(chunks),
                               .grid = views.grid(),
                               .in = in,
                               .y = views.chunks(y),
                               .gradients = gradients,
                               .rule = rule};
  };
  launch_fitting(launcher, family, grid, params_in, teams.count <= INT32_MAX);
}

template <class L>
DequantizeParams<L> params_of(const core::DequantizeTask& task, Views<L>& views) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  return {views.options() | when(task.codes == DType::fp4_e2m1, kFp4) |
              when(task.padded && task.is_block_scaled(), kPaddedScales),
          {task.grid.rows.count, row_team(width)},
          static_cast<Index>(width),
          static_cast<Index>(task.group_size),
          Divisor::of(task.group_size),
          views.grid(),
          views.chunks(task.values),
          views.entries(task.scale),
          views.entries(task.zero_point),
          views.entries(task.outer_scale),
          views.chunks(task.out),
          task.padded.value_or(core::PaddedScales{})};
}

template <class L>
RescaleParams<L> params_of(const core::RescaleTask& task, Views<L>& views, Faults faults) {
  const int64_t width = task.grid.columns.count;
  return {
      views.options(),
      {task.grid.rows.count, row_team(width)},
      static_cast<typename L::Index>(width),
      views.grid(),
      views.chunks(task.product),
      views.entries(task.scale),
      views.entries(task.zero_point),
      views.entries(task.code_sums),
      task.weight_scale.column_strides[0] == 0 ? views.entries(task.weight_scale)
                                               : views.chunks(task.weight_scale),
      views.entries(task.weight_sums),  // these two may be one number, or the low words of int64
      views.entries(task.weight_zero_point),
      views.chunks(task.bias),
      views.chunks(task.out),
      static_cast<int32_t>(task.depth),
      faults};
}

void launch_padding(const Launcher& launcher, const core::PaddedScales& padded,
                    const core::View& scale) {
  const int64_t first = padded.first_padded_row();
  if (first == padded.padded_rows) return;
  PaddingParams params{{padded.padded_rows - first, team_size(padded.padded_groups, kChunk)},
                       first,
                       padded,
                       scale.data,
                       size_of(scale.dtype)};
  launcher.launch(Family::padding, params);
}

}  // namespace

NormRule rule_of(const core::NormStage& norm, int64_t width) {
  const core::NormRule exact(norm, width);
  const double share = exact.max_counted > 1 ? 1 : exact.inverse_width;
  const auto high = static_cast<float>(share);
  // The factors of 2 keep clear of the bounds, which the f64 path then decides exactly.
  const double least = std::max(
      {core::kTiny, 2 * core::kMinVarianceOverEps * exact.eps, 2 * exact.floor * exact.floor});
  const bool may_cancel = norm.bias && width < core::kMinWidthWithBias;
  core::RowScale constant{};
  core::RowStatistics unused{};
  const bool suits_f32 =
      exact.try_scale_in_f32(core::RowMoments{exact.width, 0, 0}, constant, unused);
  return {exact,
          {high, static_cast<float>(share - high)},
          static_cast<float>(exact.eps),
          may_cancel ? FLT_MAX : static_cast<float>(std::min<double>(least, FLT_MAX)),
          suits_f32 && !may_cancel ? constant.scale : 0,
          norm.weight_offset,
          core::tag_of(core::stats_kind(norm.kind)),
          may_cancel};
}

OptionBits options_of(const core::NormStage& norm, DType dtype) {
  return kNormalizes | when(norm.kind == NormKind::layer, kCentres) |
         when(bool{norm.weight}, kWeight) | when(norm.weight_offset != 0, kWeightOffset) |
         when(bool{norm.bias}, kBias) | when(norm.round_before_weight, kRoundsBeforeWeight) |
         when(type_option(dtype, {norm.weight.dtype, norm.bias.dtype}) == 0, kOtherTypes) |
         when(norm.mean || norm.inv_std, kSideOutputs) |
         when(norm.split.partial || norm.split.combined, kSplit);
}

void launch(const Launcher& launcher, const core::RowTask& task) {
  const core::Grid& grid = task.grid;
  if (const auto& stage = task.activation; stage && !task.quant) {
    return launch_activation(launcher, Family::activation, grid, stage->rule, task.x, stage->up,
                             task.out);
  }
  const bool may_align = !task.quant || task.quant->group_size % kChunk == 0;
  const Faults faults = launcher.faults();
  if (task.activation || task.gate) {
    const auto gated = [&](auto& views) { return gated_params_of(task, views, faults); };
    launch_fitting(launcher, Family::gated, grid, gated, may_align);
  } else {
    const auto plain = [&](auto& views) {
      return params_of(task, views.chunks(task.x), views, faults);
    };
    launch_fitting(launcher, task.quant ? Family::quantize : Family::norm, grid, plain, may_align);
  }
  if (task.quant && task.quant->padded)
    launch_padding(launcher, *task.quant->padded, task.quant->scale);
}

void launch(const Launcher& launcher, const core::ActivationGradientTask& task) {
  launch_activation(launcher, Family::activation_gradient, task.grid, task.rule, task.x, task.up,
                    task.dy, task.dx, task.dup);
}

void launch(const Launcher& launcher, const core::DequantizeTask& task) {
  const auto params_in = [&](auto& views) { return params_of(task, views); };
  launch_fitting(launcher, Family::dequantize, task.grid, params_in, task.group_size % kChunk == 0);
}

void launch(const Launcher& launcher, const core::RescaleTask& task) {
  launch_fitting(launcher, Family::rescale, task.grid,
                 [&](auto& views) { return params_of(task, views, launcher.faults()); });
}

void launch(const Launcher& launcher, const core::CombineTask& task) {
  CombineParams params{task, launcher.faults()};
  launcher.launch(Family::combine, Blocks::of({task.grid.rows.count, 1}), params);
}

}  // namespace mortar::cuda
