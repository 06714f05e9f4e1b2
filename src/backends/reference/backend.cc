#include "backends/reference/backend.h"

#include "backends/reference/gradients.h"
#include "backends/reference/kv_cache.h"
#include "backends/reference/norm.h"
#include "backends/reference/quantize.h"
#include "backends/reference/rope.h"
#include "backends/reference/softmax.h"

namespace mortar::reference {
namespace {

void run_row(const core::RowTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  if (task.add) add(task, row);
  const NormInput input{grid, task.input(), row, task.gate ? &*task.gate : nullptr};
  std::optional<core::NormedRow> normed;
  if (task.norm) normed.emplace(measure(*task.norm, input));
  const auto value = [&](int64_t column) {
    if (task.activation) return activated(task, row, column);
    if (!normed) return input(column);
    const double y = (*normed)(column, input(column));
    return task.gate && !task.gate->first
               ? normed->rounded(y) * gate_at(grid, *task.gate, row, column).value
               : y;
  };
  const auto store = [&](const core::View& out) {
    for (int64_t column = 0; out && column < grid.columns.count; ++column)
      grid.store(out, row, column, value(column));
  };
  if (!task.quant) return store(task.out);
  if (!task.quant->float_out) return quantize(task, row, value);
  const core::View& floats = task.quant->float_out->view;
  store(floats);
  quantize(task, row, [&](int64_t column) { return grid.load(floats, row, column); });
}

void run_row(const core::HeadTask& task, int64_t row) {
  std::optional<core::NormedRow> normed;
  if (task.norm) normed.emplace(measure(*task.norm, {task.grid, task.x, row}));
  rotate(task, row, [&](int64_t column) {
    const double x = task.grid.load(task.x, row, column);
    return normed ? core::round_to(task.x.dtype, (*normed)(column, x)) : x;
  });
}

void run_row(const core::CacheTask& task, int64_t token) {
  const int64_t slot = task.slot(token);
  if (slot >= 0 && task.k) write_cache(*task.k, token, slot);
  if (slot >= 0 && task.v) write_cache(*task.v, token, slot);
}

void run_row(const core::QkvTask& task, int64_t token) {
  for (const core::HeadTask* part : {&task.q, &task.k}) {
    for (int64_t head = 0; head < part->heads(); ++head) {
      run_row(*part, token * part->heads() + head);
    }
  }
  run_row(task.caches, token);
}

using reference::add_gradients;
void add_gradients(const core::NormGradientTask& task, int64_t row, double* dweight,
                   double* dbias) {
  if (task.gate) return add_gated_gradients(task, row, dweight, dbias);
  if (task.rotation) run_row(*task.rotation, row);
  core::RowGradient{task, row, measure(task.norm, {task.grid, task.x, row}).statistics}.run(dweight,
                                                                                            dbias);
}

void run_row(const core::NormGradientTask& task, int64_t row) {
  add_gradients(task, row, nullptr, nullptr);
}

void run_row(const core::AddGradientTask& task, int64_t row) {
  add_gradients(task, row, nullptr, nullptr);
}
void run_row(const core::ActivationGradientTask& task, int64_t row) { write_gradients(task, row); }
void run_row(const core::SoftmaxGradientTask& task, int64_t row) { write_gradients(task, row); }
void run_row(const core::SoftmaxTask& task, int64_t row) { SoftmaxRow(task, row).run(); }
void run_row(const core::CombineTask& task, int64_t row) {
  core::combine(task, row, [](double t) { return std::exp(t); });
}
void run_row(const core::DequantizeTask& task, int64_t row) { dequantize(task, row); }
void run_row(const core::RescaleTask& task, int64_t row) { rescale(task, row); }
void run_row(const core::TablesTask& task, int64_t row) { fill_tables(task, row); }

template <class Task>
void run_task(const Task& task, const core::Schedule& schedule) {
  if constexpr (requires { task.sums; }) {
    const auto add_row = [&](int64_t row, double* first, double* second) {
      add_gradients(task, row, first, second);
    };
    if (task.sums) return sum_columns(task.sums, add_row);
  }
  if constexpr (!std::is_same_v<Task, core::TableGradientTask>) {  // which is only sums
    const int64_t bytes = task.grid.columns.count * int64_t{sizeof(double)};
    core::for_each_chunk(schedule, task.grid.rows.count, bytes, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) run_row(task, row);
    });
  }
}

constexpr core::Features kServed{core::Stages::up_to(core::Stage::rescale),
                                 core::DTypes::up_to(DType::fp4_e2m1),
                                 core::Schemes::up_to(Scheme::nvfp4_vllm)};

class Reference final : public core::Backend {
 public:
  Reference() : Backend(kServed) {}

  const char* isa() const override { return "f64"; }

  void run(core::Task task, const core::Schedule& schedule) const override {
    std::visit([&](const auto* one) { run_task(*one, schedule); }, task);
  }
  int64_t workspace_bytes(const core::ColumnSums& sums) const override {
    return 2 * sums.grid.columns.count * int64_t{sizeof(double)};
  }
};

}  // namespace

std::unique_ptr<core::Backend> make_backend() { return std::make_unique<Reference>(); }

}  // namespace mortar::reference
