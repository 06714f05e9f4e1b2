// The row pipeline:  load -> [add] -> [normalise] -> [smooth] -> [quantise] -> store

#include "backends/cpu/add.h"
#include "backends/cpu/elementwise.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/optional.h"
#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {
namespace {

class RowPipeline {
 public:
  // One scratch holds the rows that the quantiser reads, and the other a copy of the sums.
  RowPipeline(const Kernels& kernels, const core::RowTask& task, std::span<std::byte> for_rows,
              std::span<std::byte> for_sums)
      : kernels_(kernels),
        task_(task),
        grid_(task.grid),
        for_rows_(for_rows),
        x_(kernels, grid_, task.x, task.x.dtype) {
    if (task.add) source_ = &adder_.emplace(kernels, task, x_, task.norm || task.quant, for_sums);
    const DType dtype = task.quant ? task.quant->input_dtype : task.out.dtype;
    if (task.norm) last_ = &norm_.emplace(kernels, grid_, *task.norm, *source_, dtype);
    if (task.quant && task.quant->smooth) {
      const core::View& smooth = task.quant->smooth;
      Reader& factors =
          factors_.emplace(kernels, grid_, smooth, smooth.dtype == dtype ? dtype : DType::f32);
      last_ = &smoother_.emplace(kernels.multiply,
                                 rows_as(dtype, unsmoothed_, for_unsmoothed_.all()), factors);
    }
  }

  void run(int64_t begin, int64_t end) {
    if (task_.quant) return quantize(begin, end);
    if (last_ != nullptr && task_.out) return store(begin, end);
    for_each_band(
        grid_, begin, end, rows_per_band(grid_.columns.count, source_->max_elements()),
        [&](const Block& band) { last_ != nullptr ? last_->begin(band) : source_->begin(band); });
  }

 private:
  // What the stages so far give, for a further one to read.
  Source& rows_as(DType dtype, Optional<Buffer>& buffer, std::span<std::byte> scratch) {
    if (last_ == nullptr && source_->dtype == dtype) return *source_;
    if (last_ == nullptr) last_ = &identity_.emplace(kernels_, *source_);
    return buffer.emplace(grid_, *last_, dtype, scratch);
  }

  void quantize(int64_t begin, int64_t end) {
    Optional<Buffer> buffer;
    Source& rows = rows_as(smoother_ ? DType::f32 : task_.quant->input_dtype, buffer, for_rows_);
    Quantizer quantizer(kernels_, task_, rows);
    // A busy core drops some of the add's prefetches, so the quantiser's passes ask for x again.
    const bool prefetches = adder_ && buffer && task_.x.dense && task_.x.dtype == rows.dtype;
    for_each_band(grid_, begin, end, quantizer.band_rows(), [&](const Block& band) {
      if (prefetches) buffer->lead_by(x_.distance_to_next(band, buffer->held()));
      rows.begin(band);
      quantizer.run(band);
    });
  }

  void store(int64_t begin, int64_t end) {
    const core::View& residual = task_.add ? task_.add->residual : task_.x;
    Writer out(kernels_, grid_, task_.out, grid_.columns.count,
               should_bypass(grid_, task_.out, {&task_.x, &residual}));
    const int64_t max_elements = std::min(last_->max_elements(), out.max_elements());
    const int64_t band_rows = rows_per_band(grid_.columns.count, max_elements);
    const auto store_band = [&](const Block& band) {
      last_->begin(band);
      for_each_block(band, max_elements, [&](const Block& block) {
        out.write(block, [&](const Tile& tile) { last_->write(block, tile); });
      });
    };
    const bool in_runs = norm_ && task_.x.dense && max_elements == kAnySize &&
                         norm_->can_write_runs() && (!adder_ || adder_->can_lend());
    if (!in_runs) return for_each_band(grid_, begin, end, band_rows, store_band);
    for_each_band(grid_, begin, end, kAnySize, [&](const Block& all) {
      for (int64_t done = 0; done < all.extent.rows;) {
        const Progress run = store_run(rows_of(grid_, all, done, all.extent.rows - done), out);
        done += run.normalized;
        // The rows that stopped the run make a band.
        const int64_t rows = run.added > run.normalized
                                 ? run.added - run.normalized
                                 : std::min(band_rows, all.extent.rows - done);
        if (rows > 0) store_band(rows_of(grid_, all, done, rows));
        done += rows;
      }
    });
  }

  Progress store_run(const Block& rows, const Writer& out) {
    RunTiles run{.x = x_.stream(rows), .out = out.in_place(rows)};
    if (adder_) adder_->lend(rows, run);
    const Progress progress = norm_->write_run(rows, run);
    if (adder_) adder_->skip_until(rows.row + progress.added);
    return progress;
  }

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::Grid& grid_;
  std::span<std::byte> for_rows_;
  Reader x_;
  Source* source_ = &x_;
  Stage* last_ = nullptr;  // of those after `source_`
  Optional<Adder> adder_;
  Optional<Normalizer> norm_;
  Optional<Identity> identity_;
  Optional<Buffer> unsmoothed_;
  Scratch<> for_unsmoothed_;
  Optional<Reader> factors_;
  Optional<Elementwise> smoother_;
};

BulkViews bulk_of(core::RowTask& task) {
  return {{&task.x, task.add ? &task.add->residual : nullptr},
          {&task.out, task.add ? &task.add->sum : nullptr}};
}

// Out of line, so that the stack holds one pipeline.
[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::RowTask& task, int64_t begin,
                                int64_t end, std::span<std::byte> for_rows,
                                std::span<std::byte> for_sums) {
  RowPipeline(kernels, task, for_rows, for_sums).run(begin, end);
}

}  // namespace

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  Scratch<12 << 10> scratch;  // what the promised stack has left
  const bool strided = is_strided(task.x) || is_strided(task.out) ||
                       (task.add && (is_strided(task.add->residual) || is_strided(task.add->sum)));
  const bool buffers = task.quant && (task.norm || task.quant->smooth ||
                                      task.quant->input_dtype != task.input().dtype);
  const std::span for_rows = scratch.all().first(buffers ? kBandElements * sizeof(float) : 0);
  const std::span rest = scratch.all().subspan(for_rows.size());
  if (!strided) return run_rows(kernels, task, begin, end, for_rows, rest);
  core::RowTask rows = task;
  run_in_panels(kernels, rows, bulk_of, begin, end, rest,
                [&](const core::RowTask& part, int64_t first, int64_t last) {
                  run_rows(kernels, part, first, last, for_rows, {});
                });
}

void run(const Kernels&, const core::CombineTask& task, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) core::combine(task, row);
}

}  // namespace mortar::cpu
