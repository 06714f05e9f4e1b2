#include "backends/cpu/panel.h"

namespace mortar::cpu {
namespace {

void point_at(const core::Grid& grid, const Tile& panel, const core::View& own) {
  auto& view = const_cast<core::View&>(own);
  view.data = panel.data;
  view.dense = true;
  view.row_strides[0] = panel.stride;
  int64_t packed = size_of(view.dtype);
  for (int axis = grid.columns.rank - 1; axis >= 0; --axis) {
    view.column_strides[axis] = packed;
    packed *= grid.columns.shape[axis];
  }
}

}  // namespace

Panels::Panels(const Kernels& kernels, const core::Grid& grid, const BulkViews& views,
               std::span<std::byte> scratch)
    : kernels_(kernels), grid_(grid), views_(views) {
  const core::View* x = views.inputs[0];
  const core::View* out = views.outputs[0];
  for (const core::View* output : views.outputs) {
    const auto is_it = [&](const core::View* in) {
      return in != nullptr && in->data == output->data;
    };
    if (output != nullptr && is_strided(x) && output->dense && output->dtype == x->dtype &&
        std::ranges::none_of(views.inputs, is_it)) {
      holder_ = output;
    }
  }

  const bool in_place =
      holder_ == nullptr && is_strided(x) && is_strided(out) && out->dtype == x->dtype;
  const auto for_each_panel = [&](const auto& visit) {
    for (size_t i = holder_ != nullptr ? 1 : 0; i < inputs_.size(); ++i) {
      if (is_strided(views.inputs[i])) visit(inputs_[i], views.inputs[i]->dtype);
    }
    for (size_t i = in_place ? 1 : 0; i < outputs_.size(); ++i) {
      if (is_strided(views.outputs[i])) visit(outputs_[i], views.outputs[i]->dtype);
    }
  };
  const int64_t width = grid.columns.count;
  int64_t row_bytes = 0;
  for_each_panel([&](Tile&, DType dtype) { row_bytes += width * size_of(dtype); });
  // Two whole cache lines of each column of a transposed view, where so many rows fit.
  const int64_t line_rows = 2 * kCacheLine / size_of(x != nullptr ? x->dtype : DType::f32);
  const int64_t wanted = std::max(line_rows, 2 * kBandElements / width);
  const int64_t room = std::max<int64_t>(std::ssize(scratch) - 5 * kCacheLine, 0);
  rows_ = static_cast<int64_t>(std::bit_floor(
      static_cast<uint64_t>(row_bytes == 0 ? wanted : std::min(wanted, room / row_bytes))));

  std::byte* next = scratch.data();
  for_each_panel([&](Tile& panel, DType dtype) {
    panel = {next, width * size_of(dtype), dtype};
    next += core::divide_up(rows_ * panel.stride, kCacheLine) * kCacheLine;
  });
  if (in_place) outputs_[0] = inputs_[0];
}

Tile Panels::panel_of_input(size_t i, const Block& band) const {
  if (i > 0 || holder_ == nullptr) return inputs_[i];
  return Operand(kernels_, grid_, *holder_).locate(band);
}

void Panels::load(const Block& band, const BulkViews& own) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tile panel = panel_of_input(i, band);
    if (panel.data == nullptr) continue;
    Operand(kernels_, grid_, *views_.inputs[i]).gather_into(band, panel);
    point_at(grid_, panel, *own.inputs[i]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].data != nullptr) point_at(grid_, outputs_[i], *own.outputs[i]);
  }
}

void Panels::store(const Block& band) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].data == nullptr) continue;
    Operand(kernels_, grid_, *views_.outputs[i]).scatter(outputs_[i], band);
  }
}

}  // namespace mortar::cpu
