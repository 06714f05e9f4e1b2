#include <cinttypes>

#include "ops/ops.h"
#include "ops/spectrum.h"

namespace mortar::ops {
namespace {

int64_t table_width(Table layout, int64_t pairs) {
  return layout == Table::column ? 2 * pairs : pairs;
}

// ---- From tables

bool check_table(Checker& check, const char* name, const mortar_tensor* table,
                 const mortar_apply_rope_args& args, int64_t pairs) {
  if (!check.given(name, table) || !check.input(name, table, kFloats)) return false;
  const int64_t width = table_width(Table{args.table}, pairs);
  if (table->rank == 0 || table->shape[table->rank - 1] != width) {
    return check.fail(Status::invalid_shape,
                      "%s must be %" PRId64 " wide, for an entry per %s with rotary_dim %" PRId64
                      ", got shape %s",
                      name, width, Table{args.table} == Table::column ? "column" : "pair",
                      2 * pairs, ShapeText(*table).c_str());
  }
  if (args.position_ids == nullptr) {
    return check.broadcasts(name, table, Shape::of(*args.x).leading().followed_by(width));
  }
  return table->rank == 2 ||
         check.fail(Status::invalid_shape,
                    "%s must be [positions, width] beside position_ids, got shape %s", name,
                    ShapeText(*table).c_str());
}

bool check_ids(Checker& check, const mortar_apply_rope_args& args) {
  const mortar_tensor* ids = args.position_ids;
  if (ids == nullptr) return true;
  const auto in_table = [&](const std::byte* address) {
    const int64_t id = core::load_index(DType{ids->dtype}, address);
    return (id >= 0 && id < args.cos->shape[0]) ||
           check.fail(Status::out_of_range,
                      "position_ids must index the tables' %" PRId64 " rows, got %" PRId64,
                      args.cos->shape[0], id);
  };
  return check.shape("sin", args.sin, Shape::of(*args.cos)) &&
         check.input("position_ids", ids, kIndices) &&
         check.broadcasts("position_ids", ids, Shape::of(*args.x).leading()) &&
         (!check.has_data() || all_elements(*ids, in_table));
}

void bind_table(Lowering& lowering, core::AngleTable& table, const mortar_tensor& given,
                bool gathered) {
  if (!gathered) return lowering.bind(table.view, &given);
  const mortar_tensor entry{given.data, given.dtype, 1, {given.shape[1]}, {given.strides[1]}};
  lowering.bind(table.view, &entry);
  table.entry_stride = given.shape[0] > 1 ? given.strides[0] * size_of(table.view.dtype) : 0;
}

// ---- From positions

// Splits off the position axis, which comes first where the rope has several.
struct Positions {
  mortar_tensor tokens;
  int64_t axis_stride = 0;
};

bool split_positions(Checker& check, const char* name, const mortar_tensor* given,
                     const mortar_rope& rope, Positions& positions) {
  if (!check.given(name, given) || !check.input(name, given, kIndices)) return false;
  mortar_tensor& tokens = positions.tokens = *given;
  if (rope.num_axes == 1) return true;
  if (tokens.rank == 0 || tokens.shape[0] < rope.axes_used || tokens.shape[0] > rope.num_axes) {
    return check.fail(Status::invalid_shape,
                      "%s must have the rope's %" PRId64 " position axes first, got shape %s", name,
                      rope.num_axes, ShapeText(tokens).c_str());
  }
  positions.axis_stride = tokens.shape[0] > 1 ? tokens.strides[0] : 0;
  std::copy_n(given->shape + 1, --tokens.rank, tokens.shape);
  std::copy_n(given->strides + 1, tokens.rank, tokens.strides);
  return true;
}

void bind_positions(Lowering& lowering, core::PositionAngles& angles, const mortar_rope& rope,
                    const Positions& positions) {
  angles.frequencies = rope.frequencies.data();
  angles.turns = rope.turns.data();
  angles.axes = rope.axes.data();
  angles.one_axis = rope.axes_used == 1;
  angles.precision = rope.angles;
  angles.gain = rope.gain;
  lowering.bind_per_row(angles.positions, &positions.tokens);
  angles.positions.column_strides[0] = positions.axis_stride * size_of(angles.positions.dtype);
}

struct LayoutFacts {
  const char* name;
  int rank;
  int batch_axis;  // -1: none
  int token_axis;
};

constexpr LayoutFacts kLayouts[] = {
    {"bshd", 4, 0, 1}, {"bhsd", 4, 0, 2}, {"sbhd", 4, 1, 0}, {"thd", 3, -1, 0}};

// Reshapes [S] or [B, S] to broadcast against the leading axes of x.
bool align_tokens(Checker& check, const char* name, const mortar_tensor& x,
                  const LayoutFacts& layout, mortar_tensor& tokens) {
  const int64_t batch = layout.batch_axis >= 0 ? x.shape[layout.batch_axis] : 1;
  const int64_t length = x.shape[layout.token_axis];
  const bool batched = tokens.rank == 2 && (tokens.shape[0] == batch || tokens.shape[0] == 1);
  if ((tokens.rank != 1 && !batched) || tokens.shape[tokens.rank - 1] != length) {
    return check.fail(Status::invalid_shape,
                      "%s must have shape (%" PRId64 ",) or (%" PRId64 ", %" PRId64
                      ") for x of shape %s in layout %s, got %s",
                      name, length, batch, length, ShapeText(x).c_str(), layout.name,
                      ShapeText(tokens).c_str());
  }
  mortar_tensor aligned{tokens.data, tokens.dtype, layout.rank - 1, {1, 1, 1}, {}};
  aligned.shape[layout.token_axis] = length;
  aligned.strides[layout.token_axis] = tokens.strides[tokens.rank - 1];
  if (batched && layout.batch_axis >= 0) {
    aligned.shape[layout.batch_axis] = tokens.shape[0];
    aligned.strides[layout.batch_axis] = tokens.strides[0];
  }
  tokens = aligned;
  return true;
}

bool check_heads(Checker& check, const mortar_tensor& x, const LayoutFacts& layout,
                 const mortar_rope& rope) {
  return (x.rank == layout.rank && x.shape[x.rank - 1] == rope.head_dim) ||
         check.fail(Status::invalid_shape,
                    "x must have the %d axes of layout %s, the last of size %" PRId64
                    ", got shape %s",
                    layout.rank, layout.name, rope.head_dim, ShapeText(x).c_str());
}

}  // namespace

bool lower(Checker& check, const mortar_apply_rope_args& args, core::HeadTask& task) {
  if (!check.rows("x", args.x, kFloats)) return false;
  const Shape shape = Shape::of(*args.x);
  const int64_t rotary_dim = args.rotary_dim != 0 ? args.rotary_dim : shape.last();
  task.pairing = Pairing{args.pairing};
  task.pairs = rotary_dim / 2;
  task.round_each_step = Rounding{args.rounding} == Rounding::each_step;
  const bool valid =
      check.option("pairing", args.pairing, Pairing::interleave_half) &&
      check.option("table", args.table, Table::pair) &&
      check.rounding(args.rounding, Rounding::each_step) &&
      check_rotary_dim(check, "rotary_dim", rotary_dim, shape.last(), task.pairing) &&
      check_table(check, "cos", args.cos, args, task.pairs) &&
      check_table(check, "sin", args.sin, args, task.pairs) && check.given("out", args.out) &&
      check.output("out", args.out, kFloats, shape, args.x) && check_ids(check, args) &&
      check.disjoint();
  if (!valid) return false;

  core::TableAngles& tables = task.tables.emplace();
  tables.layout = Table{args.table};
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(task.out, args.out);
  bind_table(lowering, tables.cos, *args.cos, args.position_ids != nullptr);
  bind_table(lowering, tables.sin, *args.sin, args.position_ids != nullptr);
  lowering.bind_per_row(tables.ids, args.position_ids);
  lowering.merge_rows();
  lowering.move_heads_last({&tables.cos.view, &tables.sin.view, &tables.ids});
  return true;
}

bool lower(Checker& check, const mortar_rotate_args& args, core::HeadTask& task) {
  const bool shift = args.shift != 0;
  if (shift) check.rename("shift");
  const char* name = shift ? "delta" : "positions";
  Positions positions;
  const bool valid =
      check.given("rope", args.rope) && check.option("layout", args.layout, Layout::thd) &&
      check.rounding(args.rounding, Rounding::each_step) && check.rows("x", args.x, kFloats) &&
      check_heads(check, *args.x, kLayouts[args.layout], *args.rope) &&
      split_positions(check, name, args.positions, *args.rope, positions) &&
      align_tokens(check, name, *args.x, kLayouts[args.layout], positions.tokens) &&
      check.given("out", args.out) &&
      check.output("out", args.out, kFloats, Shape::of(*args.x), args.x) && check.disjoint();
  if (!valid) return false;

  const mortar_rope& rope = *args.rope;
  task.pairing = shift && rope.pairing == Pairing::interleave_half ? Pairing::half : rope.pairing;
  task.pairs = rope.pairs();
  task.round_each_step = Rounding{args.rounding} == Rounding::each_step;
  core::PositionAngles& angles = task.positions.emplace();
  Lowering lowering(task.grid, Shape::of(*args.x), args.x->rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(task.out, args.out);
  bind_positions(lowering, angles, rope, positions);
  if (shift) angles.gain = 1;
  lowering.merge_rows();
  lowering.move_heads_last({&angles.positions});
  return true;
}

bool lower(Checker& check, const mortar_rope_tables_args& args, core::TablesTask& task) {
  Positions positions;
  if (!check.given("rope", args.rope) || !check.option("table", args.table, Table::pair) ||
      !split_positions(check, "positions", args.positions, *args.rope, positions)) {
    return false;
  }
  if (positions.tokens.rank == MORTAR_MAX_RANK) {
    return check.fail(Status::invalid_shape, "positions must have at most %d token axes, got %d",
                      MORTAR_MAX_RANK - 1, MORTAR_MAX_RANK);
  }
  task.pairing = args.rope->pairing;
  task.pairs = args.rope->pairs();
  task.layout = Table{args.table};
  const Shape shape = Shape::of(positions.tokens).followed_by(table_width(task.layout, task.pairs));
  const bool valid = check.given("cos", args.cos) &&
                     check.output("cos", args.cos, kFloats, shape) &&
                     check.given("sin", args.sin) &&
                     check.output("sin", args.sin, kFloats, shape) && check.disjoint();
  if (!valid) return false;

  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.cos, args.cos);
  lowering.bind(task.sin, args.sin);
  bind_positions(lowering, task.angles, *args.rope, positions);
  lowering.merge_rows();
  return true;
}

}  // namespace mortar::ops
