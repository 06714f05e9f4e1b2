#include "backends/cpu/angles.h"

#include <array>
#include <span>

#include "backends/cpu/pipelines.h"
#include "core/angles.h"

namespace mortar::cpu {
namespace {

void form_phases(const core::PositionAngles& angles, const std::byte* positions, PairRange range,
                 uint32_t* phases) {
  const auto form = [&](const auto& position_of) {
    for (int64_t i = 0, k = range.first; i < range.pairs; ++i, ++k) {
      phases[i] = angles.precision == Angles::exact
                      ? core::exact_phase(angles.revolutions[k], position_of(k))
                      : core::f32_phase(static_cast<float>(angles.frequencies[k]),
                                        static_cast<float>(position_of(k)));
    }
  };
  const core::View& view = angles.positions;
  if (angles.one_axis) {
    return form([position = core::load_index(view.dtype, positions)](int64_t) { return position; });
  }
  form([&](int64_t k) {
    return core::load_index(view.dtype, positions + angles.axes[k] * view.column_strides[0]);
  });
}

// An entry per pair, for the tokens whose positions lie `step` bytes apart.
void form_angles(const Kernels& kernels, const core::PositionAngles& angles, const std::byte* first,
                 int64_t step, int64_t tokens, PairRange range, float* cos, float* sin) {
  std::array<uint32_t, kTileElements + kSlack> phases;
  const core::View& view = angles.positions;
  if (angles.one_axis && angles.precision == Angles::exact) {
    std::array<int64_t, kTileRows> positions;
    for (int64_t i = 0; i < tokens; ++i) {
      positions[i] = core::load_index(view.dtype, first + i * step);
    }
    kernels.phases(angles.revolutions + range.first, positions.data(), {tokens, range.pairs},
                   phases.data());
  } else {
    for (int64_t token = 0; token < tokens; ++token) {
      form_phases(angles, first + token * step, range, phases.data() + token * range.pairs);
    }
  }
  kernels.cos_sin(phases.data(), tokens * range.pairs, static_cast<float>(angles.gain), cos, sin);
}

}  // namespace

// The block's rows are tokens with consecutive ids, where there are any.
void AngleCache::load_entries(const core::AngleTable& table, const Block& tokens, int64_t id,
                              PairRange range, const Tile& to) const {
  const Operand operand(kernels_, task_.grid, table.view);
  const auto load_run = [&](int64_t column, int64_t count, const Tile& place) {
    Scratch<> scratch;
    const Block run = tokens.columns(column, count);
    Tile entries = operand.gather(run, scratch, id * table.entry_stride);
    if (table.view.dense) {
      if (task_.tables->ids) entries.stride = table.entry_stride;
      entries.prefetch_offset = entries.stride * run.extent.rows;
    }
    widen(entries, place, run.extent);
  };
  if (layout() == Table::pair) return load_run(range.first, range.pairs, to);
  if (task_.pairing == Pairing::interleave) {
    Scratch<kTileElements + kSlack> scratch;
    const Tile zipped = scratch.tile(DType::f32, 2 * range.pairs);
    load_run(2 * range.first, 2 * range.pairs, zipped);
    for (int64_t i = 0; i < tokens.extent.rows; ++i) {
      kernels_.unzip(zipped.row<float>(i), range.pairs, to.row<float>(i));
    }
    return;
  }
  range.for_each_run(
      core::written_columns(task_.pairing, task_.pairs, range.first), task_.pairs,
      [&](int64_t column, int64_t at, int64_t count) { load_run(column, count, to.from(0, at)); });
}

void AngleCache::load_tables(const Block& tokens, PairRange range, const Tile& cos,
                             const Tile& sin) const {
  const core::TableAngles& tables = *task_.tables;
  const Tile ids = tables.ids ? Operand(kernels_, task_.grid, tables.ids).locate(tokens) : Tile{};
  const auto id_of = [&](int64_t i) { return core::load_index(ids.dtype, ids.row<std::byte>(i)); };
  const bool joins_ids = tables.cos.view.dense && tables.sin.view.dense;
  for (int64_t i = 0, count = 0; i < tokens.extent.rows; i += count) {
    const int64_t id = tables.ids ? id_of(i) : 0;
    count = tables.ids ? 1 : tokens.extent.rows;
    while (joins_ids && i + count < tokens.extent.rows && id_of(i + count) == id + count) ++count;
    const Block run = rows_of(task_.grid, tokens, i, count);
    load_entries(tables.cos, run, id, range, cos.from(i, 0));
    load_entries(tables.sin, run, id, range, sin.from(i, 0));
  }
}

void AngleCache::fill(int64_t first_token, int64_t tokens, PairRange range) {
  const Block band{first_token * task_.heads(), 0, {tokens, width(range.pairs)}, 1};
  const Tile cos = cos_.tile(DType::f32, band.extent.columns);
  const Tile sin = sin_.tile(DType::f32, band.extent.columns);
  if (task_.tables) {
    load_tables(band, range, cos, sin);
  } else {
    const Tile positions = Operand(kernels_, task_.grid, task_.positions->positions).locate(band);
    form_angles(kernels_, *task_.positions, positions.data, positions.stride, tokens, range,
                cos_.floats, sin_.floats);
    for (const Tile& table : {cos, sin}) {
      if (deals()) kernels_.deal(table, table, {1, tokens * range.pairs});
    }
  }
  const Extent all{1, tokens * band.extent.columns};
  if (task_.transposed) {
    for (float& sine : std::span(sin_.floats, all.columns)) sine = -sine;
  }
  if (!task_.round_each_step || task_.x.dtype == DType::f32) return;
  for (const Tile& table : {cos, sin}) {
    Scratch<> scratch;
    const Tile narrow = scratch.tile(task_.x.dtype, all.columns);
    kernels_.convert(table, narrow, all);
    kernels_.convert(narrow, table, all);
  }
}

// Whole units need no slack, and f32 arithmetic is not upset by a NaN's payload.
bool AngleCache::can_read_in_place() const {
  if (!task_.tables || task_.tables->ids || task_.transposed) return false;
  const auto is_ready = [&](const core::View& table) {
    const int axis = task_.grid.rows.rank - 2;
    return table.dense && table.dtype == DType::f32 &&
           table.row_strides[axis] == task_.tables->cos.view.row_strides[axis];
  };
  return task_.x.dtype == DType::f32 && task_.pairing == Pairing::half &&
         task_.pairs % kMaxUnit == 0 && is_ready(task_.tables->cos.view) &&
         is_ready(task_.tables->sin.view);
}

Rotation AngleCache::load(int64_t first_token, int64_t tokens, PairRange range) {
  if (range.pairs == task_.pairs && can_read_in_place()) {
    const Block token{first_token * task_.heads(), 0, {}, 1};
    const Tile cos = Operand(kernels_, task_.grid, task_.tables->cos.view).locate(token);
    const Tile sin = Operand(kernels_, task_.grid, task_.tables->sin.view).locate(token);
    return {cos.row<float>(0),
            sin.row<float>(0),
            cos.stride / size_of(DType::f32),
            layout(),
            task_.pairing,
            task_.round_each_step,
            false,
            false};
  }
  if (first_token < first_token_ || first_token + tokens > end_token_ ||
      range.first != first_pair_) {
    fill(first_token, tokens, range);
    first_token_ = first_token;
    end_token_ = first_token + tokens;
    first_pair_ = range.first;
  }
  const Rotation all{cos_.floats,   sin_.floats,           width(range.pairs), layout(),
                     task_.pairing, task_.round_each_step, task_.transposed,   deals()};
  return all.from_token(first_token - first_token_);
}

void run(const Kernels& kernels, const core::TablesTask& task, int64_t begin, int64_t end) {
  const auto store = [&](const core::View& view, int64_t row, PairRange range, Scratch<>& entries) {
    const Operand table(kernels, task.grid, view);
    const auto store_at = [&](int64_t column, int64_t count) {
      table.store(entries.tile(DType::f32, count), {row, column, {1, count}});
    };
    if (task.layout == Table::pair) return store_at(range.first, range.pairs);
    const core::ColumnPair start = core::written_columns(task.pairing, task.pairs, range.first);
    if (task.pairing == Pairing::interleave) {
      for (int64_t i = 2 * range.pairs - 1; i > 0; --i) entries.floats[i] = entries.floats[i / 2];
      return store_at(start.a, 2 * range.pairs);
    }
    store_at(start.a, range.pairs);
    store_at(start.b, range.pairs);
  };
  for (int64_t row = begin; row < end; ++row) {
    for_each_pair_range(task.pairing, task.pairs, [&](PairRange range) {
      Scratch<> cos;
      Scratch<> sin;
      form_angles(kernels, task.angles, task.grid.address(task.angles.positions, row), 0, 1, range,
                  cos.floats, sin.floats);
      store(task.cos, row, range, cos);
      store(task.sin, row, range, sin);
    });
  }
}

}  // namespace mortar::cpu
