#include "backends/vulkan/pipelines.h"

namespace mortar::vulkan {
namespace {

// A team forms its angles once for this many heads, unless that leaves too few teams to fill a GPU.
constexpr int64_t kLongestRun = 8;
constexpr int64_t kInvocationsWanted = 1 << 14;

uint32_t as_entries(int64_t count) {
  if (count > INT32_MAX)
    fail(Status::unsupported, "a table or a cache is too long",
         "Vulkan takes fewer than 2^31 entries");
  return static_cast<uint32_t>(count);
}

void add_pairs(Dispatch& dispatch, Pairing pairing, int64_t pairs) {
  dispatch.set(kPairing, pairing);
  dispatch.call.pairs = pairs;
  dispatch.align_to(pairing == Pairing::quarter ? pairs / 2 : pairs);
}

void add_angles(Dispatch& dispatch, const core::PositionAngles& angles) {
  dispatch.angles = &angles;
  dispatch.call.gain = static_cast<float>(angles.gain);
  dispatch.set(kExactAngles, angles.precision == Angles::exact);
  dispatch.bind_entries(kIndices, angles.positions,
                        1 + *std::max_element(angles.axes, angles.axes + dispatch.call.pairs));
}

void add_tables(Dispatch& dispatch, const core::TableAngles& tables) {
  dispatch.set(kTableLayout, tables.layout);
  dispatch.bind_entries(kIndices, tables.ids);
  if (tables.ids) dispatch.sizes[kBlockAxis] = dispatch.call.entries = as_entries(tables.entries);
  const int64_t width = dispatch.call.pairs * int64_t{tables.layout == Table::column ? 2 : 1};
  for (const auto& [binding, table] : {std::pair{kCos, &tables.cos}, {kSin, &tables.sin}}) {
    Operand& operand = dispatch.bind_chunks(binding, table->view, width);
    if (!tables.ids) continue;
    operand.strides[kBlockAxis] = table->entry_stride;
    dispatch.align_to(table->entry_stride / operand.element_bytes);
    if (tables.entries == 0) operand = {};  // every id is refused
  }
  dispatch.sizes[kBlockAxis] = std::max<int64_t>(dispatch.sizes[kBlockAxis], 1);
}

void add_slots(Dispatch& dispatch, const core::CacheTask& task) {
  if (!task.slots) return;
  dispatch.bind_entries(kSlots, task.slots);
  dispatch.call.entries = as_entries(task.slot_count);
}

void launch_unzip(Launcher& launcher, const core::HeadTask& task) {
  core::Grid rotated = task.grid;
  rotated.columns = {1, 2 * task.pairs, {2 * task.pairs}};
  Dispatch dispatch(Shader::unzip, rotated);
  dispatch.call.pairs = task.pairs;
  dispatch.set(kAligned, false);
  dispatch.bind_chunks(kInput, task.out);
  dispatch.steps = 2 * std::bit_width(dispatch.call.pairs) *
                   (divide_up(2 * task.pairs, dispatch.call.row_threads) + 2);
  launcher.launch(dispatch);
}

void launch_heads(Launcher& launcher, const core::HeadTask& task, const core::CacheTask& caches) {
  if (task.grid.rows.count == 0) return;
  Dispatch dispatch(Shader::head, task.grid);
  const bool unzips = task.pairing == Pairing::interleave_half && task.x.data == task.out.data;
  dispatch.set(kKeepsZipped, unzips);
  dispatch.set(kStepwiseRope, task.round_each_step);
  dispatch.bind_chunks(kInput, task.x);
  dispatch.bind_chunks(kOut, task.out);
  add_pairs(dispatch, task.pairing, task.pairs);
  if (task.norm) add_norm(dispatch, *task.norm, task.x.dtype);
  task.positions ? add_angles(dispatch, *task.positions) : add_tables(dispatch, *task.tables);
  add_slots(dispatch, caches);
  if (dispatch.call.row_threads < kWorkgroup) {
    const int64_t affordable =
        task.grid.rows.count / (kInvocationsWanted / dispatch.call.row_threads);
    dispatch.call.run = std::clamp<int64_t>(affordable, 1, kLongestRun);
  }
  launcher.launch(dispatch);
  if (unzips) launch_unzip(launcher, task);
}

void launch_scatter(Launcher& launcher, const core::CacheStage& stage,
                    const core::CacheTask& caches) {
  if (stage.grid.rows.count == 0 || stage.cache_grid.rows.count == 0) return;
  Dispatch dispatch(Shader::scatter, stage.grid);
  add_slots(dispatch, caches);
  dispatch.bind_chunks(kInput, stage.source);
  dispatch.bind_entries(kStaticScale, stage.scale);
  // The cache's first two axes are stepped by the slot, and not by the batch and the token.
  PerAxis& strides = dispatch.bind_chunks(kOut, stage.cache).strides;
  for (const int axis : {0, 1}) {
    std::swap(strides[axis], strides[kBlockAxis + axis]);
    dispatch.sizes[kBlockAxis + axis] = as_entries(stage.cache_grid.rows.shape[axis]);
  }
  dispatch.call.block_size = dispatch.sizes[kEntryAxis];
  launcher.launch(dispatch);
}

}  // namespace

void launch(Launcher& launcher, const core::HeadTask& task) { launch_heads(launcher, task, {}); }

void launch(Launcher& launcher, const core::CacheTask& task) {
  if (task.k) launch_scatter(launcher, *task.k, task);
  if (task.v) launch_scatter(launcher, *task.v, task);
}

void launch(Launcher& launcher, const core::QkvTask& task) {
  launch_heads(launcher, task.q, task.caches);
  launch_heads(launcher, task.k, task.caches);
  launch(launcher, task.caches);
}

void launch(Launcher& launcher, const core::TablesTask& task) {
  Dispatch dispatch(Shader::tables, task.grid);
  dispatch.set(kTableLayout, task.layout);
  dispatch.bind_chunks(kCos, task.cos);
  dispatch.bind_chunks(kSin, task.sin);
  add_pairs(dispatch, task.pairing, task.pairs);
  add_angles(dispatch, task.angles);
  launcher.launch(dispatch);
}

}  // namespace mortar::vulkan
