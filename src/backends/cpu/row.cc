// The row pipeline, as core::RowTask draws it.

#include "backends/cpu/activation.h"
#include "backends/cpu/add.h"
#include "backends/cpu/block_scales.h"
#include "backends/cpu/elementwise.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/optional.h"
#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {
namespace {

bool reads_zipped(const core::RowTask& task) {
  return task.activation && are_zipped(task.grid, task.x, task.activation->up);
}

// The input beside x, if there is one.
const core::View* partner_of(const core::RowTask& task) {
  if (task.activation) return &task.activation->up;
  if (task.gate) return &task.gate->view;
  return task.add ? &task.add->residual : nullptr;
}

// The stages share what the promised stack has left.
struct Rooms {
  Rooms(const core::RowTask& task, std::span<std::byte> scratch) : rest(scratch) {
    constexpr int64_t kBand = kBandElements * sizeof(float);
    const int64_t row = task.grid.columns.count * int64_t{sizeof(float)};
    if (task.quant) take_for_rare_stages(*task.quant);
    if (task.gate) {
      const int64_t wanted = task.gate->first ? std::clamp(row, kBand / 2, kBand) : kBand / 2;
      gated = take(std::min(wanted, std::ssize(rest) - 2 * Scratch<>::kBytes));
    }
    if (!task.quant) return;
    const core::QuantStage& quant = *task.quant;
    const bool changes = task.norm || task.activation || quant.input_dtype != task.input().dtype;
    // An activation is too dear to compute twice, so its row may take more than a band.
    const int64_t held =
        task.grid.columns.count * size_of(quant.smooth ? DType::f32 : quant.input_dtype);
    if (quant.smooth || (changes && !quant.float_out))
      quantized = take(task.activation && held <= std::ssize(rest) ? std::max(held, kBand) : kBand);
  }

  void take_for_rare_stages(const core::QuantStage& quant) {
    if (quant.float_out) floats = take(sizeof(Stored));
    if (quant.smooth) factors = take(sizeof(Reader));
    if (quant.smooth) unsmoothed = take(Scratch<>::kBytes);
    rest = rest.first(rest.size() & -Scratch<>::kBytes);  // a buffer is cut into whole tiles
  }

  std::span<std::byte> take(int64_t bytes) {
    const int64_t lines = core::divide_up(bytes, kCacheLine);
    const std::span taken = rest.first(std::min<size_t>(lines * kCacheLine, rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }

  std::span<std::byte> floats;  // these two hold an object, which has nothing to destroy
  std::span<std::byte> factors;
  std::span<std::byte> unsmoothed;
  std::span<std::byte> gated;      // the rows between a gate and the norm
  std::span<std::byte> quantized;  // those that the quantiser reads
  std::span<std::byte> rest;       // for panels, or else a copy of the sums
};

class RowPipeline {
 public:
  RowPipeline(const Kernels& kernels, const core::RowTask& task, const Rooms& rooms)
      : kernels_(kernels),
        task_(task),
        grid_(task.grid),
        rooms_(rooms),
        x_(kernels, grid_, task.x, task.x.dtype, reads_zipped(task)) {
    if (task.add) {
      Reader* scale = task.add->x_scale ? &read_operand(task.add->x_scale->view) : nullptr;
      source_ = &adder_.emplace(kernels, task, x_, scale, task.norm || task.quant, rooms.rest);
    }
    if (const auto& stage = task.activation)
      last_ = &activator_.emplace(kernels, stage->rule, x_, read_operand(stage->up),
                                  reads_zipped(task));
    const DType dtype = task.quant ? task.quant->input_dtype : task.out.dtype;
    if (task.norm) add_norm(dtype);
    if (task.quant && task.quant->float_out) {
      source_ =
          new (rooms.floats.data()) Stored(kernels, grid_, *last_, task.quant->float_out->view);
      last_ = nullptr;
    }
    if (task.quant && task.quant->smooth) {
      const core::View& smooth = task.quant->smooth;
      Reader& factors = *new (rooms.factors.data()) Reader(
          kernels, grid_, smooth, smooth.dtype == dtype ? dtype : DType::f32);
      last_ = &smoother_.emplace(kernels.multiply, rows_as(dtype, unsmoothed_, rooms.unsmoothed),
                                 factors);
    }
  }

  void run(int64_t begin, int64_t end) {
    if (task_.quant)
      return task_.quant->blocks ? quantize<BlockQuantizer>(begin, end)
                                 : quantize<Quantizer>(begin, end);
    if (last_ != nullptr && task_.out) return store(begin, end);
    for_each_band(
        grid_, begin, end, rows_per_band(grid_.columns.count, source_->max_elements()),
        [&](const Block& band) { last_ != nullptr ? last_->begin(band) : source_->begin(band); });
  }

 private:
  Reader& read_operand(const core::View& view) {
    return operand_.emplace(kernels_, grid_, view, view.dtype, reads_zipped(task_));
  }

  void add_gate(Source& gated) {
    last_ = &activator_.emplace(kernels_, core::ActivationRule{task_.gate->kind},
                                read_operand(task_.gate->view), gated);
  }

  void add_norm(DType dtype) {
    const core::NormStage& norm = *task_.norm;
    if (!task_.gate) {
      last_ = &norm_.emplace(kernels_, grid_, norm, *source_, dtype);
    } else if (task_.gate->first) {
      add_gate(x_);
      last_ = &norm_.emplace(kernels_, grid_, norm, rows_as(DType::f32, gated_, rooms_.gated),
                             dtype, x_.dtype);
    } else {
      const DType between = norm.round_before_weight ? x_.dtype : DType::f32;
      last_ = &norm_.emplace(kernels_, grid_, norm, x_, between);
      add_gate(rows_as(between, gated_, rooms_.gated));
    }
  }

  // What the stages so far give, for a further one to read.
  Source& rows_as(DType dtype, Optional<Buffer>& buffer, std::span<std::byte> scratch) {
    if (last_ == nullptr && source_->dtype == dtype) return *source_;
    if (last_ == nullptr) last_ = &identity_.emplace(kernels_, *source_);
    return buffer.emplace(grid_, *last_, dtype, scratch);
  }

  // This and `store` are out of line, so that the stack holds one of them.
  template <class Ending>
  [[gnu::noinline]] void quantize(int64_t begin, int64_t end) {
    Optional<Buffer> buffer;
    Source& rows =
        rows_as(smoother_ ? DType::f32 : task_.quant->input_dtype, buffer, rooms_.quantized);
    Ending quantizer(kernels_, task_, rows);
    // A busy core drops some of the add's prefetches, so the quantiser's passes ask for x again.
    const bool prefetches = adder_ && buffer && task_.x.dense && task_.x.dtype == rows.dtype;
    for_each_band(grid_, begin, end, quantizer.band_rows(), [&](const Block& band) {
      if (prefetches) buffer->lead_by(x_.distance_to_next(band, buffer->held()));
      rows.begin(band);
      quantizer.run(band);
    });
  }

  [[gnu::noinline]] void store(int64_t begin, int64_t end) {
    const core::View* partner = partner_of(task_);
    Writer out(
        kernels_, grid_, task_.out, grid_.columns.count,
        should_bypass(grid_, task_.out, {&task_.x, partner != nullptr ? partner : &task_.x}));
    const int64_t max_elements = std::min(last_->max_elements(), out.max_elements());
    const int64_t band_rows = rows_per_band(grid_.columns.count, max_elements);
    const auto store_band = [&](const Block& band) {
      last_->begin(band);
      for_each_block(band, max_elements, [&](const Block& block) {
        out.write(block, [&](const Tile& tile) { last_->write(block, tile); });
      });
    };
    const bool in_runs = norm_ && !task_.gate && task_.x.dense && max_elements == kAnySize &&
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
  const Rooms& rooms_;
  Reader x_;
  Source* source_ = &x_;
  Stage* last_ = nullptr;     // of those after `source_`
  Optional<Reader> operand_;  // x_scale, up or the gate
  Optional<Adder> adder_;
  Optional<Activator> activator_;
  Optional<Buffer> gated_;
  Optional<Normalizer> norm_;
  Optional<Identity> identity_;
  Optional<Buffer> unsmoothed_;
  Optional<Elementwise> smoother_;
};

BulkViews bulk_of(const core::RowTask& task) {
  const bool is_half_as_wide = task.quant && task.quant->format.dtype == DType::fp4_e2m1;
  const core::View* out = is_half_as_wide ? nullptr : &task.out;
  if (reads_zipped(task)) return {{}, {out}};
  return {{&task.x, partner_of(task)}, {out, task.add ? &task.add->sum : nullptr}};
}

// Out of line, so that the stack holds one pipeline.
[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::RowTask& task, int64_t begin,
                                int64_t end, const Rooms& rooms) {
  RowPipeline(kernels, task, rooms).run(begin, end);
}

}  // namespace

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  Scratch<12 << 10> scratch;
  Rooms rooms(task, scratch.all());
  run_in_panels(kernels, task, bulk_of, begin, end, rooms.rest,
                [&](const core::RowTask& part, int64_t first, int64_t last) {
                  if (&part != &task) rooms.rest = {};
                  run_rows(kernels, part, first, last, rooms);
                });
  if (task.quant && task.quant->padded)
    zero_padding(*task.quant->padded, task.quant->scale, begin, end);
}

void run(const Kernels&, const core::CombineTask& task, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) core::combine(task, row);
}

}  // namespace mortar::cpu
