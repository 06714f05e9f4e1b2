#include "backends/cpu/column_sums.h"

namespace mortar::cpu {
namespace {

// With fewer rows in a chunk, its partial sums would be a noticeable share of the traffic.
constexpr int64_t kMinChunkRows = 32;
constexpr int64_t kMinChunkElements = int64_t{1} << 16;
constexpr int64_t kChunksForThreads = 256;
// The error of an f32 sum grows with its length.
constexpr int64_t kMaxChunkRows = 1024;

int64_t chunks_for(int64_t rows, int64_t width) {
  const int64_t min_rows = std::max(kMinChunkRows, kMinChunkElements / width);
  return std::max(std::clamp<int64_t>(rows / min_rows, 1, kChunksForThreads),
                  core::divide_up(rows, kMaxChunkRows));
}

}  // namespace

ColumnSummer::ColumnSummer(const core::ColumnSums& sums)
    : sums_(sums),
      padded_width_(core::divide_up(sums.grid.columns.count, kMaxUnit) * kMaxUnit),
      chunks_per_sum_(chunks_for(sums.summed_rows, padded_width_)) {}

float* ColumnSummer::partial_sum(int64_t chunk, int64_t which) const {
  return reinterpret_cast<float*>(sums_.workspace) + (2 * chunk + which) * padded_width_;
}

PartialSums ColumnSummer::cleared(int64_t chunk) const {
  PartialSums partial{};
  for (const int64_t which : {0, 1}) {
    if (!sums_.out[which]) continue;
    partial[which] = partial_sum(chunk, which);
    std::fill_n(partial[which], padded_width_, 0);
  }
  return partial;
}

void ColumnSummer::finish(const Kernels& kernels, const core::Schedule& schedule) const {
  const int64_t width = sums_.grid.columns.count;
  const int64_t tiles = core::divide_up(width, kTileElements);
  const auto add_up = [&](const Block& block, int64_t which) {
    const int64_t count = block.extent.columns;
    std::array<double, kTileElements> totals;
    std::fill_n(totals.begin(), count, 0);
    for (int64_t i = 0; i < chunks_per_sum_; ++i) {
      const float* partial = partial_sum(block.row * chunks_per_sum_ + i, which) + block.column;
      for (int64_t column = 0; column < count; ++column) totals[column] += partial[column];
    }
    Scratch<> rounded;
    std::copy_n(totals.begin(), count, rounded.floats);
    Operand(kernels, sums_.grid, sums_.out[which]).store(rounded.tile(DType::f32, count), block);
  };
  const int64_t tile_bytes =
      chunks_per_sum_ * std::min(width, kTileElements) * int64_t{sizeof(float)};
  core::for_each_chunk(
      schedule, sums_.grid.rows.count * tiles, tile_bytes, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t first = i % tiles * kTileElements;
          const Block block{i / tiles, first, {1, std::min(kTileElements, width - first)}};
          if (sums_.out[0]) add_up(block, 0);
          if (sums_.out[1]) add_up(block, 1);
        }
      });
}

}  // namespace mortar::cpu
