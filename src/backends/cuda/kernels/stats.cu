// Combines the statistics of a split row, a thread for each row.
#include "backends/cuda/kernels/place.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace mortar::cuda {

MORTAR_DEVICE bool is_of_one_kind(const core::CombineTask& task, int64_t row) {
  float common = 0;
  for (int64_t i = 0; i < task.count; ++i) {
    const float tag = core::StatsRecord(task.grid, task.parts, row, i * task.part_stride).tag();
    if (common == 0) common = tag;
    if (tag != 0 && tag != common) return false;
  }
  return common == 0 || (common >= core::tag_of(StatsKind::rms) &&
                         common <= core::tag_of(StatsKind::softmax) && common == rintf(common));
}

MORTAR_DEVICE void combine(const CombineParams& p) {
  on_device(p.task.parts.data);  // for the emulator, as these two go through no Place
  on_device(p.task.out.data);
  for_each_team<Strided>({p.task.grid.rows.count, 1}, [&](const Team&, int64_t row) {
    if (is_of_one_kind(p.task, row)) return core::combine(p.task, row);
    raise(p.faults, core::Fault::stats);
    core::StatsRecord(p.task.grid, p.task.out, row).store(kNaN, {kNaN, kNaN, kNaN});
  });
}

MORTAR_ENTRY(combine_strided, CombineParams, 128) { combine(params); }

}  // namespace mortar::cuda
