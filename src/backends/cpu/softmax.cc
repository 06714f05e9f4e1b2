// Softmax, the loss and their gradients.
#include "backends/cpu/softmax.h"

#include <cstring>

#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"
#include "core/gpu.h"
#include "core/loss.h"

namespace mortar::cpu {
namespace {

// A row is measured this many columns at a time, which stay in the first-level cache between their
// two passes. So a vocabulary is read from memory once.
constexpr int64_t kStretch = 4 * kSumSegment;

class SoftmaxPipeline {
 public:
  SoftmaxPipeline(const Kernels& kernels, const core::SoftmaxTask& task)
      : kernels_(kernels.softmax),
        task_(task),
        grid_(task.grid),
        width_(grid_.columns.count),
        x_(kernels, grid_, task.x, task.x.dtype),
        out_(kernels, grid_, task.out, width_, should_bypass(grid_, task.out, {&task.x})),
        max_elements_(std::min(x_.max_elements(), out_.max_elements())),
        how_{task.logits, {}, task.out.dtype},
        result_(task.loss ? ExpResult::gradient
                          : (task.log ? ExpResult::logarithm : ExpResult::probability)) {
    if (width_ > kStretch) {
      x_.lead_by(kStretch * size_of(task.x.dtype));
    } else if (task.out && result_ == ExpResult::probability && !task.split.combined) {
      how_.kept = kept_.tile(DType::f32, core::divide_up(width_, kMaxUnit) * kMaxUnit);
    }
  }

  void run(int64_t begin, int64_t end) {
    for_each_band(
        grid_, begin, end, rows_per_band(width_, std::min(max_elements_, kStretch)),
        [&](const Block& band) {
          const uint64_t ignored = ignored_rows(band);
          for_each_streak(
              first_bits(band.extent.rows) & ~(task_.split.partial ? 0 : ignored),
              [&](int64_t first, int64_t count) { run_rows(rows_of(grid_, band, first, count)); });
          for_each_streak(ignored, [&](int64_t first, int64_t count) {
            write_zeros(rows_of(grid_, band, first, count));
          });
        });
  }

 private:
  int64_t target_of(int64_t row) const {
    const core::View& targets = task_.loss->targets;
    return core::load_index(targets.dtype, grid_.address(targets, row));
  }

  // In this shard, or -1.
  int64_t target_column(int64_t row) const {
    const int64_t target = task_.loss ? target_of(row) : -1;
    if (target < 0 || target < task_.loss->first_column) return -1;
    return target - task_.loss->first_column < width_ ? target - task_.loss->first_column : -1;
  }

  uint64_t ignored_rows(const Block& band) const {
    uint64_t ignored = 0;
    for (int64_t i = 0; task_.loss && i < band.extent.rows; ++i)
      ignored |= uint64_t{target_of(band.row + i) == task_.loss->ignore_index} << i;
    return ignored;
  }

  float capped(float value) const {
    return task_.logits.softcap != 0 ? kernels_.capped(value) : value;
  }

  void measure(const Block& rows) {
    const bool wants_depth =
        task_.split.partial || (task_.loss && task_.loss->label_smoothing != 0);
    for_each_block(rows, kStretch, [&](const Block& stretch) {
      std::array<float, kTileRows> peaks;
      std::array<ExpSums, kTileRows> sums;
      std::fill_n(peaks.begin(), rows.extent.rows, -INFINITY);
      std::fill_n(sums.begin(), rows.extent.rows, ExpSums{});
      for_each_block(stretch, max_elements_, [&](const Block& block) {
        kernels_.peaks(x_.read(block, Pass::none), block.extent, task_.logits.factor, peaks.data());
      });
      for (int64_t i = 0; i < rows.extent.rows; ++i) peaks[i] = capped(peaks[i]);
      for_each_block(stretch, max_elements_, [&](const Block& block) {
        kernels_.sum(x_.read(block, Pass::only), block.extent, how_at(block), wants_depth,
                     peaks.data(), sums.data());
      });
      for (int64_t i = 0; i < rows.extent.rows; ++i) {
        const auto count = static_cast<double>(stretch.extent.columns);
        const core::RowLogits own{count,
                                  task_.logits.gain,
                                  peaks[i],
                                  sums[i].rest + static_cast<double>(sums[i].ties - 1),
                                  sums[i].depth / count,
                                  NAN};
        logits_[i] = stretch.column == 0 ? own : core::combined(logits_[i], own, core::OwnExp{});
      }
    });
    for (int64_t i = 0; task_.loss && i < rows.extent.rows; ++i) {
      const int64_t column = target_column(rows.row + i);
      if (column >= 0)
        logits_[i].target = capped(static_cast<float>(grid_.load(task_.x, rows.row + i, column)) *
                                   task_.logits.factor);
    }
  }

  void run_rows(const Block& rows) {
    if (!task_.split.combined) measure(rows);
    for (int64_t i = 0; i < rows.extent.rows; ++i) {
      const int64_t row = rows.row + i;
      if (task_.split.combined)
        logits_[i] = core::StatsRecord(grid_, task_.split.combined, row).logits();
      if (task_.split.partial) core::StatsRecord(grid_, task_.split.partial, row).store(logits_[i]);
      terms_[i] = {canonical_f32(logits_[i].peak)};
      if (task_.loss) {
        find_loss(row, i);
      } else if (task_.log) {
        terms_[i].level = canonical_f32(core::log1p_of(logits_[i].rest));
      } else {
        terms_[i].weight = canonical_f32(1 / (1 + logits_[i].rest));
      }
    }
    if (!task_.out) return;
    for_each_block(rows, max_elements_, [&](const Block& block) {
      out_.write(block, [&](const Tile& tile) {
        const Tile x = how_.kept.data != nullptr
                           ? x_.locate(block)
                           : x_.read(block, width_ > kStretch || task_.split.combined ? Pass::only
                                                                                      : Pass::none);
        kernels_.write(x, tile, block.extent, how_at(block), result_, terms_.data());
        if (task_.loss) write_targets(block, tile);
      });
    });
  }

  void find_loss(int64_t row, int64_t i) {
    const core::LossStage& stage = *task_.loss;
    const core::RowLoss loss(logits_[i], stage.label_smoothing, stage.z_loss);
    grid_.store(stage.out, row, 0, loss.loss());
    if (!stage.dloss) return;
    const core::LossGradient gradient = loss.gradient();
    const double outer = grid_.load(stage.dloss, row) * task_.logits.scale;
    const double u = logits_[i].target;
    terms_[i] = {terms_[i].peak, canonical_f32(gradient.weight), gradient.level,
                 canonical_f32(outer)};
    at_targets_[i] = outer * gradient.at_target * (task_.logits.softcap != 0 ? 1 - u * u : 1);
  }

  void write_targets(const Block& block, const Tile& tile) const {
    for (int64_t i = 0; i < block.extent.rows; ++i) {
      const int64_t column = target_column(block.row + i) - block.column;
      if (column >= 0 && column < block.extent.columns)
        core::store(tile.dtype, tile.from(i, column).data, at_targets_[i]);
    }
  }

  void write_zeros(const Block& rows) {
    for (int64_t i = 0; i < rows.extent.rows; ++i) grid_.store(task_.loss->out, rows.row + i, 0, 0);
    if (!task_.out) return;
    for_each_block(rows, max_elements_, [&](const Block& block) {
      out_.write(block, [&](const Tile& tile) {
        for (int64_t i = 0; i < block.extent.rows; ++i)
          std::memset(tile.row<std::byte>(i), 0, block.extent.columns * size_of(tile.dtype));
      });
    });
  }

  Exponentials how_at(const Block& block) const {
    return {how_.rule, how_.kept.from(0, block.column), how_.out};
  }

  const SoftmaxKernels& kernels_;
  const core::SoftmaxTask& task_;
  const core::Grid& grid_;
  int64_t width_;
  Reader x_;
  Writer out_;
  int64_t max_elements_;
  Exponentials how_;
  ExpResult result_;
  std::array<core::RowLogits, kTileRows> logits_;
  std::array<ExpTerms, kTileRows> terms_;
  std::array<double, kTileRows> at_targets_;
  Scratch<kStretch + kTileRows * kMaxUnit> kept_;
};

// These two are out of line, so that the stack holds one pipeline.
[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::SoftmaxTask& task,
                                int64_t begin, int64_t end) {
  SoftmaxPipeline(kernels, task).run(begin, end);
}

[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::SoftmaxGradientTask& task,
                                int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  Reader dy(kernels, grid, task.dy, task.dy.dtype);
  Reader y(kernels, grid, task.y, task.y.dtype);
  Writer dx(kernels, grid, task.dx, grid.columns.count,
            should_bypass(grid, task.dx, {&task.dy, &task.y}));
  const int64_t max_elements = std::min({dy.max_elements(), y.max_elements(), dx.max_elements()});
  for_each_band(
      grid, begin, end, rows_per_band(grid.columns.count, std::min(max_elements, kStretch)),
      [&](const Block& band) {
        std::array<double, kTileRows> own;
        std::fill_n(own.begin(), band.extent.rows, 0);
        if (!task.row_sums || task.row_sums_out) {
          for_each_block(band, max_elements, [&](const Block& block) {
            kernels.softmax.dot(dy.read(block, Pass::only),
                                task.log ? Tile{} : y.read(block, Pass::none), block.extent,
                                own.data());
          });
        }
        std::array<float, kTileRows> sums;
        for (int64_t i = 0; i < band.extent.rows; ++i) {
          grid.store(task.row_sums_out, band.row + i, 0, own[i]);
          sums[i] = canonical_f32(task.row_sums ? grid.load(task.row_sums, band.row + i) : own[i]);
        }
        if (!task.dx) return;
        for_each_block(band, max_elements, [&](const Block& block) {
          dx.write(block, [&](const Tile& tile) {
            kernels.softmax.gradient(dy.read(block, Pass::none), y.read(block, Pass::only), tile,
                                     block.extent, task.scale, task.log, sums.data());
          });
        });
      });
}

BulkViews bulk_of(const core::SoftmaxTask& task) { return {{&task.x}, {&task.out}}; }
BulkViews bulk_of(const core::SoftmaxGradientTask& task) {
  return {{&task.dy, &task.y}, {&task.dx}};
}

template <class Task>
void run_any(const Kernels& kernels, const Task& task, int64_t begin, int64_t end) {
  Scratch<16 << 10> scratch;
  run_in_panels(
      kernels, task, bulk_of, begin, end, scratch.all(),
      [&](const Task& part, int64_t first, int64_t last) { run_rows(kernels, part, first, last); });
}

}  // namespace

void run(const Kernels& kernels, const core::SoftmaxTask& task, int64_t begin, int64_t end) {
  run_any(kernels, task, begin, end);
}

void run(const Kernels& kernels, const core::SoftmaxGradientTask& task, int64_t begin,
         int64_t end) {
  run_any(kernels, task, begin, end);
}

}  // namespace mortar::cpu
