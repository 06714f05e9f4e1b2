#include "backends/cpu/angles.h"

#include <array>
#include <span>

#include "backends/cpu/pipelines.h"
#include "core/angles.h"

namespace mortar::cpu {
namespace {

// An entry per pair, for the token of `row`.
void form_angles(const Kernels& kernels, const core::Grid& grid, const core::PositionAngles& angles,
                 int64_t row, Piece piece, float* cos, float* sin) {
  std::array<uint32_t, kTileElements / 2 + kSlack> phases;
  const auto form_phases = [&](const auto& position_of) {
    for (int64_t i = 0, k = piece.first; i < piece.pairs; ++i, ++k) {
      phases[i] = angles.precision == Angles::exact
                      ? core::exact_phase(angles.turns[k], position_of(k))
                      : core::f32_phase(static_cast<float>(angles.frequencies[k]),
                                        static_cast<float>(position_of(k)));
    }
  };
  const core::View& view = angles.positions;
  const std::byte* positions = grid.address(view, row);
  if (angles.one_axis) {
    form_phases([position = core::load_index(view.dtype, positions)](int64_t) { return position; });
  } else {
    form_phases([&](int64_t k) {
      return core::load_index(view.dtype, positions + angles.axes[k] * view.column_strides[0]);
    });
  }
  kernels.cos_sin(phases.data(), piece.pairs, static_cast<float>(angles.gain), cos, sin);
}

}  // namespace

void AngleCache::load_entry(const core::AngleTable& table, int64_t row, Piece piece,
                            const Tile& to) const {
  const core::View& ids = task_.tables->ids;
  const int64_t id = ids ? core::load_index(ids.dtype, task_.grid.address(ids, row)) : 0;
  const Operand operand(kernels_, task_.grid, table.view);
  const int64_t token_stride = table.view.row_strides[task_.grid.rows.rank - 2];
  const auto load_run = [&](int64_t column, int64_t count, const Tile& place) {
    Scratch<> scratch;
    const Block run{row, column, {1, count}};
    Tile entries = operand.gather(run, scratch, id * table.entry_stride);
    // The next token most likely has the next id.
    if (table.view.dense) entries.ahead = ids ? table.entry_stride : token_stride;
    kernels_.convert(entries, place, run.extent);
  };
  if (layout() == Table::pair) return load_run(piece.first, piece.pairs, to);
  if (task_.pairing == Pairing::interleave) {
    Scratch<kTileElements + kSlack> zipped;
    load_run(2 * piece.first, 2 * piece.pairs, zipped.tile(DType::f32, 2 * piece.pairs));
    return kernels_.unzip(zipped.floats, piece.pairs, to.row<float>(0));
  }
  piece.for_each_run(
      core::written_columns(task_.pairing, task_.pairs, piece.first), task_.pairs,
      [&](int64_t column, int64_t at, int64_t count) { load_run(column, count, to.from(0, at)); });
}

void AngleCache::load_token(int64_t row, Piece piece, const Tile& cos, const Tile& sin) const {
  if (task_.tables) {
    load_entry(task_.tables->cos, row, piece, cos);
    load_entry(task_.tables->sin, row, piece, sin);
  } else {
    form_angles(kernels_, task_.grid, *task_.positions, row, piece, cos.row<float>(0),
                sin.row<float>(0));
  }
  const Extent entry{1, width(piece.pairs)};
  if (task_.transposed) {
    for (float& sine : std::span(sin.row<float>(0), entry.columns)) sine = -sine;
  }
  if (!task_.round_each_step || task_.x.dtype == DType::f32) return;
  for (const Tile& table : {cos, sin}) {
    Scratch<> scratch;
    const Tile narrow = scratch.tile(task_.x.dtype, entry.columns);
    kernels_.convert(table, narrow, entry);
    kernels_.convert(narrow, table, entry);
  }
}

Rotation AngleCache::load(int64_t first_token, int64_t tokens, Piece piece) {
  const Extent entry{1, width(piece.pairs)};
  const std::array wanted{first_token, tokens, piece.first};
  for (int64_t i = 0; i < tokens && wanted != loaded_; ++i) {
    load_token((first_token + i) * task_.heads(), piece,
               cos_.tile(DType::f32, entry.columns).from(i, 0),
               sin_.tile(DType::f32, entry.columns).from(i, 0));
  }
  loaded_ = wanted;
  return {cos_.floats,   sin_.floats,           entry.columns,   layout(),
          task_.pairing, task_.round_each_step, task_.transposed};
}

void run(const Kernels& kernels, const core::TablesTask& task, int64_t begin, int64_t end) {
  const auto store = [&](const core::View& view, int64_t row, Piece piece, Scratch<>& entries) {
    const Operand table(kernels, task.grid, view);
    const auto store_at = [&](int64_t column, int64_t count) {
      table.store(entries.tile(DType::f32, count), {row, column, {1, count}});
    };
    if (task.layout == Table::pair) return store_at(piece.first, piece.pairs);
    const core::ColumnPair start = core::written_columns(task.pairing, task.pairs, piece.first);
    if (task.pairing == Pairing::interleave) {
      for (int64_t i = 2 * piece.pairs - 1; i > 0; --i) entries.floats[i] = entries.floats[i / 2];
      return store_at(start.a, 2 * piece.pairs);
    }
    store_at(start.a, piece.pairs);
    store_at(start.b, piece.pairs);
  };
  for (int64_t row = begin; row < end; ++row) {
    for_each_piece(task.pairing, task.pairs, [&](Piece piece) {
      Scratch<> cos;
      Scratch<> sin;
      form_angles(kernels, task.grid, task.angles, row, piece, cos.floats, sin.floats);
      store(task.cos, row, piece, cos);
      store(task.sin, row, piece, sin);
    });
  }
}

}  // namespace mortar::cpu
