#include <utility>

#include "backends/cuda/layouts.h"
#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

// About twice what a large GPU runs at once. Asking the GPU would tie the sums' bits to it (N9).
constexpr int64_t kSummingThreads = int64_t{1} << 17;

constexpr int32_t gradient_team(int64_t width) {
  return team_size(width, kGradientChunks * kChunk);
}

// Without sums, each row is a group and a share.
Shares shares_of(const core::ColumnSums& sums) {
  if (!sums) return {1, 1};
  const int64_t width = sums.grid.columns.count;
  const int64_t wanted = kSummingThreads / gradient_team(width) / sums.grid.rows.count;
  return {std::max<int64_t>(std::min(wanted, sums.summed_rows), 1), sums.summed_rows,
          divide_up(width, kChunk) * kChunk};
}

int64_t floats_per_sum(const core::ColumnSums& sums) {
  const Shares shares = shares_of(sums);
  return sums.grid.rows.count * shares.per_group * shares.pitch;
}

Shares placed_shares(const core::ColumnSums& sums) {
  Shares shares = shares_of(sums);
  if (!sums || sums.workspace == nullptr) return shares;
  auto* next = reinterpret_cast<float*>(sums.workspace);
  for (int which = 0; which < 2; ++which) {
    if (sums.out[which]) shares.partials[which] = std::exchange(next, next + floats_per_sum(sums));
  }
  return shares;
}

int64_t count_of(const Shares& shares, const core::Grid& grid) {
  return grid.rows.count / shares.group_rows * shares.per_group;
}

void fold(const Launcher& launcher, const core::ColumnSums& sums) {
  FoldParams params{.shares = placed_shares(sums),
                    .stride = 1,
                    .grid = sums.grid,
                    .out = {sums.out[0], sums.out[1]}};
  params.count = std::min(params.shares.per_group, sums.summed_rows);
  const int64_t tiles = sums.grid.rows.count * divide_up(sums.grid.columns.count, kWarp);
  for (;; params.stride *= kFoldedShares, params.count = params.runs) {
    params.runs = std::max<int64_t>(divide_up(params.count, kFoldedShares), 1);
    const auto threads =
        static_cast<int>(std::clamp<int64_t>(params.count * kWarp, kWarp, kMostThreads));
    launcher.launch(Family::fold, Variant::strided,
                    {tiles * params.runs, threads, threads * int{sizeof(float)}}, params);
    if (params.runs == 1) return;
  }
}

template <class L>
GradientParams<L> params_of(const core::NormGradientTask& task, Views<L>& views, Faults faults) {
  const int64_t width = task.grid.columns.count;
  const Shares shares = placed_shares(task.sums);
  return {{count_of(shares, task.grid), gradient_team(width)},
          static_cast<typename L::Index>(width),
          views.grid(),
          shares,
          views.chunks(task.x),
          views.chunks(task.dy),
          views.chunks(task.norm.weight),
          views.chunks(task.dx),
          views.chunks(task.dsum),
          views.chunks(task.dresidual),
          views.entries(task.norm.split.combined),
          views.entries(task.row_sums),
          views.entries(task.row_sums_out),
          rule_of(task.norm, width),
          faults};
}

Variant aligned_variant(const GradientParams<Aligned>& params) {
  if (params.width > kMostThreads * kGradientChunks * kChunk) return Variant::wide;
  if (params.combined) return Variant::mixed;
  return variant_of(params.x.dtype, {params.dy.dtype, params.dx.dtype});
}

void launch_rows(const Launcher& launcher, const core::NormGradientTask& task) {
  if (task.turn) launch(launcher, *task.turn);
  Views<Aligned> aligned(task.grid);
  auto params = params_of(task, aligned, launcher.faults());
  if (aligned.fit()) return launcher.launch(Family::gradient, aligned_variant(params), params);
  Views<Strided> strided(task.grid);
  auto any = params_of(task, strided, launcher.faults());
  launcher.launch(Family::gradient, Variant::strided, any);
}

}  // namespace

int64_t workspace_bytes(const core::ColumnSums& sums) {
  const int64_t wanted = sums.out[0] && sums.out[1] ? 2 : 1;
  return wanted * floats_per_sum(sums) * int64_t{sizeof(float)};
}

void launch(const Launcher& launcher, const core::NormGradientTask& task) {
  if (task.grid.rows.count > 0) launch_rows(launcher, task);
  if (task.sums) fold(launcher, task.sums);
}

void launch(const Launcher& launcher, const core::TableGradientTask& task) {
  if (task.grid.rows.count > 0) {
    const Shares shares = placed_shares(task.sums);
    TableGradientParams params{{count_of(shares, task.grid), team_size(task.pairs, 1)},
                               task.grid,
                               shares,
                               task.x,
                               task.dy,
                               task.pairing,
                               task.layout,
                               task.pairs};
    launcher.launch(Family::table_gradient, Variant::strided, params);
  }
  fold(launcher, task.sums);
}

}  // namespace mortar::cuda
