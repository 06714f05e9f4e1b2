#include "backends/cpu/kv_cache.h"

#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {

SlotWriter::SlotWriter(const Kernels& kernels, const core::CacheStage& stage, bool bypass)
    : kernels_(kernels),
      stage_(stage),
      source_(kernels, stage.grid, stage.source, stage.source.dtype),
      cache_(kernels, stage.cache_grid, stage.cache, stage.grid.columns.count, bypass),
      max_elements_(std::min(source_.max_elements(), cache_.max_elements())),
      band_rows_(rows_per_band(stage.grid.columns.count, max_elements_)) {
  source_.lead_by(stage.source.row_strides[1]);
}

void SlotWriter::write(int64_t token, int64_t slot) {
  const int64_t heads = stage_.heads();
  for (int64_t head = 0; head < heads; head += band_rows_) {
    const Extent extent{std::min(band_rows_, heads - head), stage_.grid.columns.count};
    for_each_block({token * heads + head, 0, extent}, max_elements_, [&](const Block& block) {
      const Tile x = source_.read(block, Pass::only);
      cache_.write({slot * heads + head, block.column, block.extent}, [&](const Tile& to) {
        core::is_float(to.dtype) ? copy(kernels_, x, to, block.extent) : quantize(block, x, to);
      });
    });
  }
}

void SlotWriter::quantize(const Block& block, const Tile& x, const Tile& codes) const {
  // The ranges only tell which heads are rare.
  Ranges ranges;
  GroupParams params;
  kernels_.range(x, block.extent, block.extent.columns, false, ranges);
  const RareGroups rare = kernels_.choose(stage_.format, ranges, block.extent.rows, params);
  const Tile scales =
      stage_.scale ? Operand(kernels_, stage_.grid, stage_.scale).locate(block) : Tile{};
  for (int64_t i = 0; i < block.extent.rows; ++i) {
    params.scale[i] = stage_.scale ? *scales.row<float>(i) : 1;
  }
  encode(kernels_, stage_.format, x, codes, block.extent, block.extent.columns, params, rare);
}

CacheWriter::CacheWriter(const Kernels& kernels, const core::CacheTask& task, bool bypass)
    : task_(task) {
  if (task.k) k_.emplace(kernels, *task.k, bypass);
  if (task.v) v_.emplace(kernels, *task.v, bypass);
}

void CacheWriter::write(int64_t token) {
  const int64_t slot = task_.slot(token);
  if (slot >= 0 && k_) k_->write(token, slot);
  if (slot >= 0 && v_) v_->write(token, slot);
}

void run(const Kernels& kernels, const core::CacheTask& task, int64_t begin, int64_t end) {
  CacheWriter caches(kernels, task, should_bypass(task.k->grid, task.k->cache));
  for (int64_t token = begin; token < end; ++token) caches.write(token);
}

}  // namespace mortar::cpu
