// The tables' gradients, and the fold of any shares into their outputs. There are no atomics, so
// the sums are repeatable (N9).
#include "backends/cuda/kernels/place.cuh"
#include "backends/cuda/kernels/team.cuh"
#include "core/pairing.h"

namespace mortar::cuda {

MORTAR_DEVICE void sum_table_gradients(const TableGradientParams& p) {
  const Shares& shares = p.shares;
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t share) {
    const int64_t first = share / shares.per_group * shares.group_rows;
    for (int64_t k = team.lane; k < p.pairs; k += team.size) {
      const core::ColumnPair from = core::read_columns(p.pairing, p.pairs, k);
      const core::ColumnPair to = core::written_columns(p.pairing, p.pairs, k);
      float2 dcos{};
      float2 dsin{};
      for (int64_t i = share % shares.per_group; i < shares.group_rows; i += shares.per_group) {
        const Place<Strided> at(p.grid, first + i);
        const float2 x{load_entry(at, p.x, from.a), load_entry(at, p.x, from.b)};
        const float2 dy{load_entry(at, p.dy, to.a), load_entry(at, p.dy, to.b)};
        dcos = {fmaf(dy.x, x.x, dcos.x), fmaf(dy.y, x.y, dcos.y)};
        dsin = {fmaf(-dy.x, x.y, dsin.x), fmaf(dy.y, x.x, dsin.y)};
      }
      const auto store = [&](float* partials, float2 sums) {
        if (partials == nullptr) return;
        float* row = on_device(partials) + share * shares.pitch;
        if (p.layout == Table::pair) {
          row[k] = sums.x + sums.y;
        } else {
          row[to.a] = sums.x;
          row[to.b] = sums.y;
        }
      };
      store(shares.partials[0], dcos);
      store(shares.partials[1], dsin);
    }
  });
}

// A block has a run's shares in 32 columns of one sum, and its warps take the shares in turn.
MORTAR_DEVICE void fold(const FoldParams& p) {
  constexpr int kMaxPerWarp = kFoldedShares / (kMaxThreads / kWarp);
  const Shares& shares = p.shares;
  const int64_t tiles = (p.grid.columns.count + kWarp - 1) / kWarp;
  const int64_t per_sum = p.grid.rows.count * p.runs * tiles;
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const auto warps = static_cast<int>(blockDim.x / kWarp);
  auto* of_warps = reinterpret_cast<float*>(shared_memory);
  const int64_t end = p.out[1] ? 2 * per_sum : per_sum;
  for (int64_t next = (p.out[0] ? 0 : per_sum) + blockIdx.x; next < end; next += gridDim.x) {
    const int which = next < per_sum ? 0 : 1;
    const int64_t item = next - which * per_sum;
    const int64_t column = item % tiles * kWarp + threadIdx.x % kWarp;
    const int64_t begin = item / tiles % p.runs * kFoldedShares;
    const int64_t group = item / tiles / p.runs;
    const bool has_column = column < p.grid.columns.count;
    const auto count =
        static_cast<int>(has_column ? min(p.count - begin, int64_t{kFoldedShares}) : 0);
    const int64_t first = (group * shares.per_group + begin * p.stride) * shares.pitch + column;
    const int64_t step = p.stride * shares.pitch;
    float* partials = on_device(shares.partials[which]);
    std::byte* out = on_device(p.out[which].data) +
                     p.grid.rows.offset(p.out[which].row_strides, group) +
                     p.grid.columns.offset(p.out[which].column_strides, has_column ? column : 0);
    wait_for_earlier_kernels();

    // All loads are issued before any is used.
    float values[kMaxPerWarp];
#pragma unroll
    for (int i = 0; i < kMaxPerWarp; ++i) {
      const int share = warp + i * warps;
      values[i] = share < count ? partials[first + share * step] : 0;
    }
    float sum = 0;
    for (const float value : values) sum += value;
    of_warps[threadIdx.x] = sum;
    __syncthreads();
    if (warp == 0 && has_column) {
      for (int other = 1; other < warps; ++other) sum += of_warps[other * kWarp + threadIdx.x];
      if (p.runs > 1) {
        partials[first] = sum;
      } else {
        store_float(p.out[which].dtype, out, sum);
      }
    }
    __syncthreads();
  }
}

MORTAR_ENTRY(table_gradient_strided, TableGradientParams, 128) { sum_table_gradients(params); }
MORTAR_ENTRY(fold_strided, FoldParams, 64) { fold(params); }

}  // namespace mortar::cuda
