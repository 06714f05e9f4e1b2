// The row pipeline:  load -> [add] -> [normalise] -> [smooth] -> [quantise] -> store

#include "backends/cpu/add.h"
#include "backends/cpu/elementwise.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/optional.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {
namespace {

// Summing the next band while this one is stored measured 10-20% faster on wide rows that no near
// cache holds, and slower on narrow ones.
bool gains_by_looking_ahead(const core::RowTask& task) {
  constexpr int64_t kMinWidth = 2048;
  const core::Grid& grid = task.grid;
  return !task.add && grid.rows.rank == 1 && grid.columns.count >= kMinWidth &&
         grid.columns.count % kMaxUnit == 0 && bytes_of(grid, task.x) >= kMinColdInputBytes;
}

class RowPipeline {
 public:
  RowPipeline(const Kernels& kernels, const core::RowTask& task)
      : kernels_(kernels), task_(task), grid_(task.grid), x_(kernels, grid_, task.x, task.x.dtype) {
    if (task.add) {
      x_.prefetch_output_if_under(kMinColdInputBytes, task.add->sum);
      source_ = &adder_.emplace(kernels, task, x_, task.norm || task.quant);
    }
    const DType dtype = task.quant ? task.quant->input_dtype : task.out.dtype;
    if (task.norm) last_ = &norm_.emplace(kernels, grid_, *task.norm, *source_, dtype);
    if (task.quant && task.quant->smooth) {
      const core::View& smooth = task.quant->smooth;
      Reader& factors =
          factors_.emplace(kernels, grid_, smooth, smooth.dtype == dtype ? dtype : DType::f32);
      last_ = &smoother_.emplace(kernels.multiply, rows_as(dtype, unsmoothed_), factors);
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
  template <class Buffer>
  Source& rows_as(DType dtype, Optional<Buffer>& buffer) {
    if (last_ == nullptr && source_->dtype == dtype) return *source_;
    if (last_ == nullptr) last_ = &identity_.emplace(kernels_, *source_);
    return buffer.emplace(grid_, *last_, dtype);
  }

  void quantize(int64_t begin, int64_t end) {
    Optional<Buffer<kBandElements>> buffer;
    Source& rows = rows_as(smoother_ ? DType::f32 : task_.quant->input_dtype, buffer);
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
    if (!adder_) x_.prefetch_output_if_under(kMinStreamedBytes, task_.out);
    const int64_t max_elements = std::min(last_->max_elements(), out.max_elements());
    const bool looks_ahead =
        norm_ && last_ == &*norm_ && max_elements == kAnySize && gains_by_looking_ahead(task_);
    for_each_band(grid_, begin, end, rows_per_band(grid_.columns.count, max_elements),
                  [&](const Block& band) {
                    last_->begin(band);
                    if (looks_ahead && band.row + 2 * band.extent.rows <= end) {
                      return out.write(
                          band, [&](const Tile& tile) { norm_->write_and_look_ahead(band, tile); });
                    }
                    for_each_block(band, max_elements, [&](const Block& block) {
                      out.write(block, [&](const Tile& tile) { last_->write(block, tile); });
                    });
                  });
  }

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::Grid& grid_;
  Reader x_;
  Source* source_ = &x_;
  Stage* last_ = nullptr;  // of those after `source_`
  Optional<Adder> adder_;
  Optional<Normalizer> norm_;
  Optional<Identity> identity_;
  Optional<Buffer<kTileElements>> unsmoothed_;
  Optional<Reader> factors_;
  Optional<Elementwise> smoother_;
};

}  // namespace

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  RowPipeline(kernels, task).run(begin, end);
}

void run(const Kernels&, const core::CombineTask& task, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) core::combine(task, row);
}

}  // namespace mortar::cpu
