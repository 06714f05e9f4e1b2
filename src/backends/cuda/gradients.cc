#include <utility>

#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

// About what a large GPU runs at once. Asking the GPU would tie the sums' bits to it (N9).
constexpr int64_t kSummingThreads = int64_t{1} << 16;

constexpr int32_t gradient_team(int64_t width) {
  return team_size(width, kGradientChunks * kChunk);
}

constexpr int64_t kMaxHeld = kMaxThreads * kGradientChunks * kChunk;

// A group is the rows that one column sum is over, and a share those of them that one team adds up.
// Without sums, each row is both.
Shares shares_of(const core::ColumnSums& sums) {
  if (!sums) return {1, 1};
  const int64_t width = sums.grid.columns.count;
  const int64_t wanted = kSummingThreads / gradient_team(width) / sums.grid.rows.count;
  return {std::max<int64_t>(std::min(wanted, sums.summed_rows), 1), sums.summed_rows,
          divide_up(width, kChunk) * kChunk};
}

int64_t sum_count(const core::ColumnSums& sums) { return sums.out[0] && sums.out[1] ? 2 : 1; }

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
        static_cast<int>(std::clamp<int64_t>(params.count * kWarp, kWarp, kMaxThreads));
    launcher.launch(Family::fold,
                    {tiles * params.runs * sum_count(sums), threads, threads * int{sizeof(float)}},
                    params);
    if (params.runs == 1) return;
  }
}

// Whether the shares that meet in a warp all have as many rows.
bool is_even(const Shares& shares, const core::Grid& grid) {
  const int64_t per_warp = std::max(kWarp / gradient_team(grid.columns.count), 1);
  return shares.group_rows % shares.per_group == 0
             ? count_of(shares, grid) % per_warp == 0
             : shares.group_rows % per_warp == 0 && shares.per_group % per_warp == 0;
}

OptionBits options_of(const core::NormGradientTask& task) {
  const int64_t width = task.grid.columns.count;
  const DType dtype = task.x.dtype;
  const DType gate = task.gate ? task.gate->view.dtype : DType::none;
  return type_option(dtype, {task.dy.dtype, task.dx.dtype, gate, task.dgate.dtype}) |
         (task.gate ? cuda::options_of(*task.gate) : 0) |
         (cuda::options_of(task.norm, dtype) & ~kNormalizes) |
         when(width > kMaxHeld, width > 2 * kMaxHeld ? kWide : kLong) |
         when(gradient_team(width) < kWarp, kSubWarp) |
         when(!is_even(shares_of(task.sums), task.grid), kUneven) | when(bool{task.dsum}, kAdds) |
         when(type_option(dtype, {task.dsum.dtype}) == 0, kOtherTypes) |
         when(bool{task.sums.out[1]}, kBias) | when(bool{task.dresidual}, kSideOutputs);
}

template <class L>
GradientParams<L> params_of(const core::NormGradientTask& task, Views<L>& views, Faults faults) {
  const int64_t width = task.grid.columns.count;
  const Shares shares = placed_shares(task.sums);
  return {options_of(task) | views.options(),
          {count_of(shares, task.grid), gradient_team(width)},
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

template <class L>
GatedGradientParams<L> gated_params_of(const core::NormGradientTask& task, Views<L>& views,
                                       Faults faults) {
  return {params_of(task, views, faults),
          views.chunks(task.gate->view),
          views.chunks(task.norm.bias),
          views.chunks(task.dgate),
          {task.gate->kind}};
}

template <class L>
ScaleGradientParams<L> params_of(const core::AddGradientTask& task, Views<L>& views) {
  const int64_t width = task.grid.columns.count;
  const Shares shares = placed_shares(task.sums);
  return {when(width > kMaxHeld, kWide) | views.options(),
          {count_of(shares, task.grid), gradient_team(width)},
          static_cast<typename L::Index>(width),
          views.grid(),
          shares,
          views.chunks(task.dy),
          views.chunks(task.x),
          views.chunks(task.x_scale),
          views.chunks(task.dx)};
}

// Rotates dy back on its way in. False unless the rows of each warp are always of one token.
bool launch_rotated(const Launcher& launcher, const core::NormGradientTask& task) {
  constexpr int64_t kWidth = RotatedGradientParams::kWidth;
  constexpr int64_t kRowsPerWarp = kWarp / gradient_team(kWidth);
  const core::HeadTask& rotation = *task.rotation;
  if (task.grid.columns.count != kWidth || 2 * rotation.pairs != kWidth ||
      rotation.pairing != Pairing::half || rotation.x.dtype != task.x.dtype || !task.dx) {
    return false;
  }
  Views<Aligned> rows(task.grid);
  Views<Aligned> heads(rotation.grid);
  RotatedGradientParams params{params_of(task, rows, launcher.faults()), heads.grid(),
                               heads.entries(rotation.positions->positions)};
  params.dy = heads.chunks(rotation.x);
  const Shares& shares = params.shares;
  const bool in_step = rotation.heads() % kRowsPerWarp == 0 &&
                       (shares.group_rows == 1 || (shares.group_rows == task.grid.rows.count &&
                                                   shares.per_group % kRowsPerWarp == 0));
  if (!rows.fit() || !heads.fit() || !in_step ||
      kernel_for(Family::rotated_gradient, params.options) == nullptr)
    return false;
  fill(params.spectrum, *rotation.positions, 0, rotation.pairs);
  launcher.launch(Family::rotated_gradient, params);
  return true;
}

void launch_rows(const Launcher& launcher, const core::NormGradientTask& task) {
  if (task.rotation && launch_rotated(launcher, task)) return;
  if (task.rotation) launch(launcher, *task.rotation);
  if (task.gate) {
    return launch_fitting(launcher, Family::gated_gradient, task.grid, [&](auto& views) {
      return gated_params_of(task, views, launcher.faults());
    });
  }
  launch_fitting(launcher, Family::gradient, task.grid,
                 [&](auto& views) { return params_of(task, views, launcher.faults()); });
}

}  // namespace

int64_t workspace_bytes(const core::ColumnSums& sums) {
  return sum_count(sums) * floats_per_sum(sums) * int64_t{sizeof(float)};
}

void launch(const Launcher& launcher, const core::NormGradientTask& task) {
  if (task.grid.rows.count > 0) launch_rows(launcher, task);
  if (task.sums) fold(launcher, task.sums);
}

void launch(const Launcher& launcher, const core::AddGradientTask& task) {
  if (task.grid.rows.count > 0) {
    launch_fitting(launcher, Family::scale_gradient, task.grid,
                   [&](auto& views) { return params_of(task, views); });
  }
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
    launcher.launch(Family::table_gradient, params);
  }
  fold(launcher, task.sums);
}

}  // namespace mortar::cuda
