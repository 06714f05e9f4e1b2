// A panel is a dense copy of some whole rows of a view whose columns are not adjacent. Such a view
// is then moved once, however many passes follow, and a transposed one many rows at a time.
#pragma once

#include "backends/cpu/tiles.h"
#include "core/members.h"

namespace mortar::cpu {

// The views that hold most of a task's bytes. Any may be null or absent.
struct BulkViews {
  std::array<const core::View*, 3> inputs;
  std::array<const core::View*, 2> outputs;  // either may replace the first input
};

inline bool is_strided(const core::View* view) { return view != nullptr && *view && !view->dense; }

class Panels {
 public:
  Panels(const Kernels& kernels, const core::Grid& grid, const BulkViews& views,
         std::span<std::byte> scratch);

  // 0 where a row is too wide for the scratch.
  int64_t rows() const { return rows_; }

  // Fills the inputs' panels, and points the band's own views, which are not const, at the panels.
  void load(const Block& band, const BulkViews& own) const;
  void store(const Block& band) const;

 private:
  Tile panel_of_input(size_t i, const Block& band) const;

  const Kernels& kernels_;
  const core::Grid& grid_;
  BulkViews views_;
  const core::View* holder_ = nullptr;  // a dense output that serves as the first input's panel
  int64_t rows_ = 0;
  std::array<Tile, 3> inputs_;
  std::array<Tile, 2> outputs_;
};

// A band of a task's rows, as a task.
template <class Task>
Task narrowed(const Task& task, const Block& band) {
  Task part = task;
  if constexpr (requires { part.rotation; }) {  // these have grids of their own, and are not used
    part.rotation.reset();
    for (core::View& sum : part.sums.out) sum.data = nullptr;
  }
  if constexpr (requires { part.quant; }) {
    if (part.quant && part.quant->padded) part.quant->padded->first_row = band.row;
  }
  part.grid.rows = {1, band.extent.rows, {band.extent.rows}};
  core::walk(part, [&]<class Member>(Member&& view) {
    if constexpr (std::is_same_v<Member, core::View&>) {
      if (view.data == nullptr) return;
      view.data += task.grid.rows.offset(view.row_strides, band.row);
      view.row_strides[0] = view.row_strides[task.grid.rows.rank - 1];
    }
  });
  return part;
}

// Calls run(task, begin, end) on rows [begin, end), with dense views wherever the scratch allows.
template <class Task, class Run>
void run_in_panels(const Kernels& kernels, const Task& task, BulkViews (*bulk_of)(const Task&),
                   int64_t begin, int64_t end, std::span<std::byte> scratch, const Run& run) {
  const BulkViews views = bulk_of(task);
  if (std::ranges::none_of(views.inputs, is_strided) &&
      std::ranges::none_of(views.outputs, is_strided))
    return run(task, begin, end);
  const Panels panels(kernels, task.grid, views, scratch);
  if (panels.rows() == 0) return run(task, begin, end);
  for_each_band(task.grid, begin, end, panels.rows(), [&](const Block& band) {
    Task part = narrowed(task, band);
    panels.load(band, bulk_of(part));
    run(part, 0, band.extent.rows);
    panels.store(band);
  });
}

}  // namespace mortar::cpu
