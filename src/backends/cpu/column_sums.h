// Sums down the columns in two steps: a chunk of rows at a time in f32, then the chunks in f64. The
// chunks come from the shape alone, so the bits do not depend on the threads (N9).
#pragma once

#include "backends/cpu/tiles.h"
#include "core/gradients.h"
#include "core/schedule.h"

namespace mortar::cpu {

// Each is padded to whole units, or is null where it is not wanted.
using PartialSums = std::array<float*, 2>;

class ColumnSummer {
 public:
  explicit ColumnSummer(const core::ColumnSums& sums);

  int64_t workspace_bytes() const { return chunks() * 2 * padded_width_ * int64_t{sizeof(float)}; }

  // add_rows(begin, end, partial sums) adds those rows of the task in their order.
  template <class AddRows>
  void run(const Kernels& kernels, const core::Schedule& schedule, const AddRows& add_rows) const {
    const int64_t row_bytes = padded_width_ * int64_t{sizeof(float)};
    const int64_t chunk_bytes = (sums_.summed_rows / chunks_per_sum_ + 1) * row_bytes;
    core::for_each_chunk(schedule, chunks(), chunk_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t first = chunk / chunks_per_sum_ * sums_.summed_rows;
        const auto start = [&](int64_t i) {
          return first +
                 core::share_start(sums_.summed_rows, chunk % chunks_per_sum_ + i, chunks_per_sum_);
        };
        const PartialSums partial = cleared(chunk);
        if (sums_.summed_rows > 0) add_rows(start(0), start(1), partial);
      }
    });
    finish(kernels, schedule);
  }

 private:
  int64_t chunks() const { return sums_.grid.rows.count * chunks_per_sum_; }
  float* partial_sum(int64_t chunk, int64_t which) const;
  PartialSums cleared(int64_t chunk) const;
  void finish(const Kernels& kernels, const core::Schedule& schedule) const;

  const core::ColumnSums& sums_;
  int64_t padded_width_;
  int64_t chunks_per_sum_;
};

}  // namespace mortar::cpu
