#include "backends/reference/backend.h"

#include "backends/reference/quantize.h"
#include "backends/reference/rope.h"
#include "core/normed_row.h"

namespace mortar::reference {
namespace {

void run_row(const core::RowTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  std::optional<core::NormedRow> normed;
  if (task.norm) normed.emplace(grid, *task.norm, task.x, row);
  const auto value = [&](int64_t column) {
    return normed ? (*normed)[column] : grid.load(task.x, row, column);
  };
  if (task.quant) return quantize(task, row, value);
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    grid.store(task.out, row, column, value(column));
  }
}

template <class Task>
void for_each_row(const Task& task, const core::Schedule& schedule,
                  void (*run)(const Task&, int64_t)) {
  const int64_t row_bytes = task.grid.columns.count * int64_t{sizeof(double)};
  core::for_each_chunk(schedule, task.grid.rows.count, row_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) run(task, row);
  });
}

class Reference final : public core::Backend {
  const char* isa() const override { return "f64"; }

  void run(const core::RowTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, run_row);
  }
  void run(const core::DequantizeTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, dequantize);
  }
  void run(const core::HeadTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, rotate);
  }
  void run(const core::TablesTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, fill_tables);
  }
};

}  // namespace

std::unique_ptr<core::Backend> make_backend() { return std::make_unique<Reference>(); }

}  // namespace mortar::reference
