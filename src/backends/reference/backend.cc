#include "backends/reference/backend.h"

#include "backends/reference/cache.h"
#include "backends/reference/gradients.h"
#include "backends/reference/norm.h"
#include "backends/reference/quantize.h"
#include "backends/reference/rope.h"

namespace mortar::reference {
namespace {

void run_row(const core::RowTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  if (task.add) add(task, row);
  std::optional<core::NormedRow> normed;
  if (task.norm) normed.emplace(measure(grid, *task.norm, task.input(), row));
  const auto value = [&](int64_t column) {
    const double x = grid.load(task.input(), row, column);
    return normed ? (*normed)(column, x) : x;
  };
  if (task.quant) return quantize(task, row, value);
  for (int64_t column = 0; task.out && column < grid.columns.count; ++column) {
    grid.store(task.out, row, column, value(column));
  }
}

void run_head(const core::HeadTask& task, int64_t row) {
  std::optional<core::NormedRow> normed;
  if (task.norm) normed.emplace(measure(task.grid, *task.norm, task.x, row));
  rotate(task, row, [&](int64_t column) {
    const double x = task.grid.load(task.x, row, column);
    return normed ? core::round_to(task.x.dtype, (*normed)(column, x)) : x;
  });
}

void run_token(const core::QkvTask& task, int64_t token) {
  for (const core::HeadTask* part : {&task.q, &task.k}) {
    for (int64_t head = 0; head < part->heads(); ++head) {
      run_head(*part, token * part->heads() + head);
    }
  }
  const int64_t slot = task.slot(token);
  if (slot >= 0 && task.k_cache) write_cache(*task.k_cache, token, slot);
  if (slot >= 0 && task.v_cache) write_cache(*task.v_cache, token, slot);
}

void add_gradients(const core::NormGradientTask& task, int64_t row, double* dweight,
                   double* dbias) {
  if (task.turn) run_head(*task.turn, row);
  core::RowGradient{task, row, measure(task.grid, task.norm, task.x, row).statistics}.run(dweight,
                                                                                          dbias);
}

void run_gradient(const core::NormGradientTask& task, int64_t row) {
  add_gradients(task, row, nullptr, nullptr);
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
  void run(const core::CombineTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, core::combine);
  }
  void run(const core::DequantizeTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, dequantize);
  }
  void run(const core::HeadTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, run_head);
  }
  void run(const core::QkvTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, run_token);
  }
  void run(const core::TablesTask& task, const core::Schedule& schedule) const override {
    for_each_row(task, schedule, fill_tables);
  }
  void run(const core::NormGradientTask& task, const core::Schedule& schedule) const override {
    if (!task.sums) return for_each_row(task, schedule, run_gradient);
    sum_columns(task.sums, [&](int64_t row, double* dweight, double* dbias) {
      add_gradients(task, row, dweight, dbias);
    });
  }
  void run(const core::TableGradientTask& task, const core::Schedule&) const override {
    sum_columns(task.sums, [&](int64_t row, double* dcos, double* dsin) {
      add_table_gradients(task, row, dcos, dsin);
    });
  }
  int64_t workspace_bytes(const core::ColumnSums& sums) const override {
    return 2 * sums.grid.columns.count * int64_t{sizeof(double)};
  }
};

}  // namespace

std::unique_ptr<core::Backend> make_backend() { return std::make_unique<Reference>(); }

}  // namespace mortar::reference
