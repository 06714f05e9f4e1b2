#include "backends/cuda/layouts.h"
#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

// A team of several warps can't be split into crews of several.
int32_t crew_size(const core::QuantStage& quant, int64_t width) {
  const int32_t team = row_team(width);
  if (quant.group_size == width || row_team(quant.group_size) > kWarp) return team;
  return std::min({team_size(quant.group_size, kChunk), team, kWarp});
}

template <class L>
RowParams<L> params_of(const core::RowTask& task, Views<L>& views, Faults faults) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  RowParams<L> params{.teams = {task.grid.rows.count, row_team(width)},
                      .width = static_cast<Index>(width),
                      .normalizes = task.norm.has_value(),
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
    params.quant = {quant->book,
                    quant->input_dtype,
                    static_cast<Index>(quant->group_size),
                    crew_size(*quant, width),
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

Variant aligned_variant(const RowParams<Aligned>& params, bool quantizes) {
  const QuantParams<Aligned>& quant = params.quant;
  const bool holds_groups =
      !quantizes || quant.group_size == params.width || quant.group_size == quant.crew * kChunk;
  if (params.width > kMostThreads * kRowChunks * kChunk || !holds_groups) return Variant::wide;
  if (params.norm.partial || params.norm.combined || quant.partial || quant.combined ||
      quant.smooth || quant.book.rule != core::CodeRule::reciprocal) {
    return Variant::mixed;
  }
  DType result = quantizes ? quant.input_dtype : params.out.dtype;
  if (!params.normalizes && result == DType::f32) result = DType::none;  // it changes no value
  return variant_of(params.x.dtype, {params.sum.dtype, result});
}

template <class L>
DequantizeParams<L> params_of(const core::DequantizeTask& task, Views<L>& views) {
  using Index = typename L::Index;
  const int64_t width = task.grid.columns.count;
  return {{task.grid.rows.count, row_team(width)}, static_cast<Index>(width),
          static_cast<Index>(task.group_size),     views.grid(),
          views.chunks(task.values, kCodeChunk),   views.entries(task.scale),
          views.entries(task.zero_point),          views.chunks(task.out)};
}

}  // namespace

NormRule rule_of(const core::NormStage& norm, int64_t width) {
  const core::NormRule exact(norm, width);
  const double share = exact.most_counted > 1 ? 1 : exact.inverse_width;
  const auto high = static_cast<float>(share);
  // The factors of 2 keep clear of the bounds, which the f64 path then decides exactly.
  const double least =
      std::max({core::kTiny, 2 * core::kFaint * exact.eps, 2 * exact.floor * exact.floor});
  return {exact,
          {high, static_cast<float>(share - high)},
          static_cast<float>(exact.eps),
          static_cast<float>(std::min<double>(least, FLT_MAX)),
          norm.weight_offset,
          core::tag_of(core::stats_kind(norm.kind)),
          norm.kind == NormKind::layer,
          norm.round_before_weight,
          norm.bias && width < core::kLeastWidthWithBias};
}

void launch(const Launcher& launcher, const core::RowTask& task) {
  const Family family = task.quant ? Family::quantize : Family::norm;
  Views<Aligned> aligned(task.grid);
  auto params = params_of(task, aligned, launcher.faults());
  if (aligned.fit() && params.quant.group_size % kChunk == 0) {
    return launcher.launch(family, aligned_variant(params, task.quant.has_value()), params);
  }
  Views<Strided> strided(task.grid);
  auto any = params_of(task, strided, launcher.faults());
  launcher.launch(family, Variant::strided, any);
}

void launch(const Launcher& launcher, const core::DequantizeTask& task) {
  Views<Aligned> aligned(task.grid);
  auto params = params_of(task, aligned);
  if (aligned.fit() && task.group_size % kCodeChunk == 0) {
    return launcher.launch(Family::dequantize, Variant::mixed, params);
  }
  Views<Strided> strided(task.grid);
  auto any = params_of(task, strided);
  launcher.launch(Family::dequantize, Variant::strided, any);
}

void launch(const Launcher& launcher, const core::CombineTask& task) {
  CombineParams params{task, launcher.faults()};
  launcher.launch(Family::combine, Variant::strided, Blocks::of({task.grid.rows.count, 1}), params);
}

}  // namespace mortar::cuda
