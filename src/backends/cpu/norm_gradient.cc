// The norms' backward pass.
#include <utility>

#include "backends/cpu/activation.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/optional.h"
#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

// What stands between a gated norm and its operands. Its rows are f32: with a gate that comes first
// the norm's input, and otherwise the gradient of the norm's result, which dgate is found with.
class Gate final : public Stage {
 public:
  // `gated` is x or dy, accordingly.
  Gate(const Kernels& kernels, const core::NormGradientTask& task, Source& gated, Normalizer* norm,
       std::span<std::byte> scratch)
      : kernels_(kernels.activation),
        rule_{task.gate->kind},
        first_(task.gate->first),
        gated_(gated),
        norm_(norm),
        gate_(kernels, task.grid, task.gate->view, task.gate->view.dtype),
        dgate_(kernels, task.grid, task.dgate, task.grid.columns.count,
               should_bypass(task.grid, task.dgate)),
        rows_(task.grid, *this, DType::f32, scratch) {}

  Source& rows() { return rows_; }

  int64_t max_elements() const override {
    return std::min({gated_.max_elements(), gate_.max_elements(), dgate_.max_elements(),
                     first_ ? kAnySize : norm_->max_elements()});
  }
  void begin(const Block&) override {}
  void write(const Block& block, const Tile& out) override {
    const Tile gate = gate_.read(block, Pass::only);
    const Tile gated = gated_.read(block, Pass::only);
    if (first_) return kernels_.activate({gate, gated}, out, block.extent, rule_);
    norm_->write(block, out);
    dgate_.write(block, [&](const Tile& dgate) {
      kernels_.gradient(gated, {gate, out}, {dgate, out}, block.extent, rule_);
    });
  }

  // For a gate that comes first, from the gradient of its rows.
  void write_gradients(const Block& block, const Tile& drows, const Tile& dx) {
    dgate_.write(block, [&](const Tile& dgate) {
      kernels_.gradient(drows, {gate_.read(block, Pass::none), gated_.read(block, Pass::none)},
                        {dgate, dx}, block.extent, rule_);
    });
  }

 private:
  const ActivationKernels& kernels_;
  core::ActivationRule rule_;
  bool first_;
  Source& gated_;
  Normalizer* norm_;
  Reader gate_;
  Writer dgate_;
  Buffer rows_;
};

// The dtypes in which the kernels read. Each is f32, or the one that they read dy in.
struct ReadAs {
  explicit ReadAs(const core::NormGradientTask& task)
      : dy(task.gate && !task.gate->first ? DType::f32 : task.dy.dtype),
        x(task.gate || beside_dy(task.dsum) == DType::f32 ? DType::f32 : beside_dy(task.x)) {}

  DType beside_dy(const core::View& view) const {
    return !view || view.dtype == dy ? dy : DType::f32;
  }

  DType dy;
  DType x;
};

// Three passes over a band: one from memory for x's statistics, and two from the cache.
class NormGradient {
 public:
  NormGradient(const Kernels& kernels, const core::NormGradientTask& task, PartialSums partial,
               std::span<std::byte> for_gate)
      : kernels_(kernels),
        task_(task),
        grid_(task.grid),
        partial_(partial),
        as_(task),
        gate_first_(task.gate && task.gate->first),
        given_dy_(kernels, grid_, task.dy, task.dy.dtype),
        given_x_(kernels, grid_, task.x, gate_first_ ? task.x.dtype : as_.x),
        weight_(kernels, grid_, task.norm.weight, as_.beside_dy(task.norm.weight)),
        dsum_(kernels, grid_, task.dsum, as_.x),
        x_(gate_first_ ? gate_.emplace(kernels, task, given_x_, nullptr, for_gate).rows()
                       : given_x_),
        norm_(kernels, grid_, task.norm, x_, DType::none),
        dy_(task.gate && !gate_first_
                ? gate_.emplace(kernels, task, given_dy_, &norm_, for_gate).rows()
                : given_dy_),
        dx_(kernels, grid_, task.dx, grid_.columns.count,
            should_bypass(grid_, task.dx, {&task.dy})),
        dresidual_(kernels, grid_, task.dresidual, grid_.columns.count,
                   should_bypass(grid_, task.dresidual)),
        via_scratch_(gate_first_ || task.dresidual ||
                     (task.dx && !writes_natively(as_.dy, task.dx.dtype))),
        max_elements_(std::min({dy_.max_elements(), x_.max_elements(), weight_.max_elements(),
                                dsum_.max_elements(), dx_.max_elements(),
                                via_scratch_ ? kTileElements : kAnySize})) {}

  void run(int64_t begin, int64_t end) {
    const int64_t band_rows = rows_per_band(grid_.columns.count, max_elements_);
    for_each_band(grid_, begin, end, band_rows, [&](const Block& band) {
      norm_.begin(band);
      dy_.begin(band);
      if (norm_.f64_rows() == 0) return run_in_f32(band, 0, false);
      for (int64_t i = 0; i < band.extent.rows; ++i) {
        const Block row = rows_of(grid_, band, i);
        const bool needs_f64 = ((norm_.f64_rows() >> i) & 1) != 0;
        const core::RowStatistics statistics = norm_.statistics()[i];
        if (!needs_f64 || task_.gate ||
            (statistics.inv_std >= FLT_MIN && statistics.inv_std <= FLT_MAX)) {
          run_in_f32(row, i, needs_f64);
        } else {
          core::RowGradient{task_, row.row, statistics}.run(partial_[0], partial_[1]);
        }
      }
    });
  }

 private:
  // x and dy each take two passes to prefetch. With `statistics`, x comes normalised in f64.
  GradientTiles read(const Block& block, bool last, const core::RowStatistics* statistics) {
    GradientTiles in{dy_.read(block, last ? Pass::second : Pass::first),
                     x_.read(block, Pass::second),
                     weight_.read(block, Pass::none),
                     last ? dsum_.read(block, Pass::none) : Tile{},
                     task_.norm.weight_offset,
                     task_.norm.kind == NormKind::layer};
    if (statistics == nullptr) return in;
    const Tile x = std::exchange(in.x, normalized_.tile(DType::f32, block.extent.columns));
    kernels_.normalize_in_f64(x, in.x, block.extent, statistics, {});
    if (in.dsum.data == nullptr) return in;
    const Tile dsum = std::exchange(in.dsum, wide_dsum_.tile(DType::f32, block.extent.columns));
    kernels_.convert(dsum, in.dsum, block.extent);
    return in;
  }

  // `first` is the place of the rows' first in the band that was measured.
  void run_in_f32(const Block& rows, int64_t first, bool normalizes_in_f64) {
    static constexpr RowScale kAsItIs{0, 1, -0.0F};
    const core::RowStatistics* statistics = norm_.statistics() + first;
    const core::RowStatistics* in_f64 = normalizes_in_f64 ? statistics : nullptr;
    const RowScale* scales = normalizes_in_f64 ? &kAsItIs : norm_.scales() + first;
    const int64_t max_elements = normalizes_in_f64 ? kTileElements : max_elements_;
    std::array<core::RowSums, kTileRows> sums;
    std::fill_n(sums.begin(), rows.extent.rows, core::RowSums{});
    if (!task_.row_sums || task_.row_sums_out || task_.sums) {
      for_each_block(rows, max_elements, [&](const Block& block) {
        const auto from = [&](float* sum) { return sum != nullptr ? sum + block.column : nullptr; };
        kernels_.gradient_sums(read(block, false, in_f64), block.extent, scales, sums.data(),
                               from(partial_[0]), from(partial_[1]));
      });
    }
    std::array<GradientMeans, kTileRows> row_means;
    for (int64_t i = 0; i < rows.extent.rows; ++i) {
      const core::GradientMeans means =
          core::means_of(task_, rows.row + i, statistics[i].inv_std, sums[i]);
      row_means[i] = {canonical_f32(means.level), canonical_f32(means.slope),
                      canonical_f32(statistics[i].inv_std)};
    }
    if (!task_.dx && !(gate_first_ && task_.dgate)) return;
    for_each_block(rows, max_elements, [&](const Block& block) {
      const auto produce = [&](const Tile& dx) {
        kernels_.gradient(read(block, true, in_f64), dx, block.extent, scales, row_means.data());
      };
      if (!via_scratch_) return dx_.write(block, produce);
      Scratch<> scratch;
      const Tile wide = scratch.tile(DType::f32, block.extent.columns);
      const auto store = [&](const Tile& out) {
        gate_first_ ? gate_->write_gradients(block, wide, out)
                    : copy(kernels_, wide, out, block.extent);
      };
      produce(wide);
      dx_.write(block, store);
      if (task_.dresidual) dresidual_.write(block, store);
    });
  }

  const Kernels& kernels_;
  const core::NormGradientTask& task_;
  const core::Grid& grid_;
  PartialSums partial_;
  ReadAs as_;
  bool gate_first_;
  Reader given_dy_;
  Reader given_x_;
  Reader weight_;
  Reader dsum_;
  Optional<Gate> gate_;
  Source& x_;
  Normalizer norm_;
  Source& dy_;
  Writer dx_;
  Writer dresidual_;
  bool via_scratch_;
  int64_t max_elements_;
  Scratch<> normalized_;
  Scratch<> wide_dsum_;
};

// A gate's rows have the panels' scratch.
BulkViews bulk_of(const core::NormGradientTask& task) {
  if (task.gate) return {};
  return {{&task.dy, &task.x, &task.dsum}, {&task.dx, &task.dresidual}};
}

[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::NormGradientTask& task,
                                int64_t begin, int64_t end, PartialSums partial,
                                std::span<std::byte> for_gate) {
  NormGradient(kernels, task, partial, for_gate).run(begin, end);
}

// Out of line, so that its scratch and the rotation's are never on the stack together.
[[gnu::noinline]] void run_norm(const Kernels& kernels, const core::NormGradientTask& task,
                                int64_t begin, int64_t end, PartialSums partial) {
  Scratch<6 << 10> scratch;  // what the promised stack has left
  run_in_panels(kernels, task, bulk_of, begin, end, scratch.all(),
                [&](const core::NormGradientTask& part, int64_t first, int64_t last) {
                  run_rows(kernels, part, first, last, partial, scratch.all());
                });
}

}  // namespace

void run(const Kernels& kernels, const core::NormGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial) {
  // What has been rotated back is still in the second-level cache when the norm reads it.
  constexpr int64_t kRotatedElements = int64_t{1} << 15;
  const int64_t step = task.rotation ? kRotatedElements / task.grid.columns.count + 1 : end - begin;
  for (; begin < end; begin += step) {
    const int64_t last = std::min(begin + step, end);
    if (task.rotation) run(kernels, *task.rotation, begin, last);
    run_norm(kernels, task, begin, last, partial);
  }
}

}  // namespace mortar::cpu
