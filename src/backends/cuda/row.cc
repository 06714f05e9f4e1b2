#include "backends/cuda/layouts.h"
#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

// A team of several warps can't be split into smaller teams of several.
int32_t group_threads_of(const core::QuantStage& quant, int64_t width) {
  const int32_t team = row_team(width);
  if (quant.group_size == width || row_team(quant.group_size) > kWarp) return team;
  return std::min({team_size(quant.group_size, kChunk), team, kWarp});
}

OptionBits options_of(const core::QuantStage& quant, int64_t width) {
  const int32_t group_threads = group_threads_of(quant, width);
  const bool grouped = quant.group_size != width;
  const bool split = quant.split.partial || quant.split.combined;
  const bool plain = quant.format.scheme == Scheme::symmetric && quant.format.fits && !split;
  return when(quant.format.dtype == DType::fp8_e4m3, kE4m3) |
         when(quant.format.dtype == DType::fp8_e5m2, kE5m2) |
         when(grouped,
              quant.group_size == 128 && group_threads == 16 ? kGroupsOf128 : kOtherGroups) |
         when(grouped && (quant.group_size != group_threads * kChunk ||
                          group_threads < kRowChunks || group_threads > kWarp),
              kWide) |
         when(!plain, kOtherScheme) |
         when(quant.format.rule != core::CodeRule::reciprocal, kOtherCodeRule) |
         when(bool{quant.code_sums}, kCodeSums) | when(bool{quant.smooth}, kSmooth) |
         when(bool{quant.zero_point}, kZeroPoint) | when(split, kSplit);
}

OptionBits options_of(const core::RowTask& task) {
  const int64_t width = task.grid.columns.count;
  DType result = task.quant ? task.quant->input_dtype : task.out.dtype;
  if (!task.norm && result == DType::f32) result = DType::none;  // it changes no value
  return type_option(task.x.dtype, {task.input().dtype, result}) |
         when(width > kMaxThreads * kRowChunks * kChunk, kWide) |
         when(row_team(width) < kWarp, kSubWarp) | when(task.add.has_value(), kAdds) |
         (task.norm ? cuda::options_of(*task.norm, task.x.dtype) : 0) |
         (task.quant ? options_of(*task.quant, width) | when(!task.out, kNoCodes) : 0);
}

template <class L>
RowParams<L> params_of(const core::RowTask& task, Views<L>& views, Faults faults) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  RowParams<L> params{.options = options_of(task) | views.options(),
                      .teams = {task.grid.rows.count, row_team(width)},
                      .width = static_cast<Index>(width),
                      .grid = views.grid(),
                      .x = views.chunks(task.x),
                      .out = views.chunks(task.out),
                      .faults = faults};
  if (const auto& add = task.add) {
    params.residual = views.chunks(add->residual);
    params.sum = views.chunks(add->sum);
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
  }
  return params;
}

template <class L>
DequantizeParams<L> params_of(const core::DequantizeTask& task, Views<L>& views) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  return {views.options(),
          {task.grid.rows.count, row_team(width)},
          static_cast<Index>(width),
          static_cast<Index>(task.group_size),
          Divisor::of(task.group_size),
          views.grid(),
          views.chunks(task.values),
          views.entries(task.scale),
          views.entries(task.zero_point),
          views.chunks(task.out)};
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
  const Family family = task.quant ? Family::quantize : Family::norm;
  Views<Aligned> aligned(task.grid);
  auto params = params_of(task, aligned, launcher.faults());
  if (aligned.fit() && params.quant.group_size % kChunk == 0) {
    return launcher.launch(family, params);
  }
  Views<Strided> strided(task.grid);
  auto any = params_of(task, strided, launcher.faults());
  launcher.launch(family, any);
}

void launch(const Launcher& launcher, const core::DequantizeTask& task) {
  Views<Aligned> aligned(task.grid);
  auto params = params_of(task, aligned);
  if (aligned.fit() && task.group_size % kChunk == 0) {
    return launcher.launch(Family::dequantize, params);
  }
  Views<Strided> strided(task.grid);
  auto any = params_of(task, strided);
  launcher.launch(Family::dequantize, any);
}

void launch(const Launcher& launcher, const core::CombineTask& task) {
  CombineParams params{task, launcher.faults()};
  launcher.launch(Family::combine, Blocks::of({task.grid.rows.count, 1}), params);
}

}  // namespace mortar::cuda
