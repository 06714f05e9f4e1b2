#include <cinttypes>

#include "ops/ops.h"
#include "ops/positions.h"

namespace mortar::ops {
namespace {

int64_t table_width(Table layout, int64_t pairs) {
  return layout == Table::column ? 2 * pairs : pairs;
}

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
         (!check.sees_values() || all_elements(*ids, in_table));
}

void bind_table(Lowering& lowering, core::AngleTable& table, const mortar_tensor& given,
                bool gathered) {
  if (!gathered) return lowering.bind(table.view, &given);
  const mortar_tensor entry{given.data, given.dtype, 1, {given.shape[1]}, {given.strides[1]}};
  lowering.bind(table.view, &entry);
  table.entry_stride = given.shape[0] > 1 ? given.strides[0] * size_of(table.view.dtype) : 0;
}

bool check_out(Checker& check, const mortar_tensor* out, const Shape& shape,
               const core::HeadTask& task) {
  if (task.transposed) return check.output("dx", out, kFloats, shape);
  return check.given("out", out) && check.output("out", out, kFloats, shape, {"x"});
}

}  // namespace

bool lower(Checker& check, const mortar_apply_rope_args& args, core::HeadTask& task) {
  if (!check.rows(task.transposed ? "dy" : "x", args.x, kFloats)) return false;
  const Shape shape = Shape::of(*args.x);
  const int64_t rotary_dim = args.rotary_dim != 0 ? args.rotary_dim : shape.last();
  task.pairing = Pairing{args.pairing};
  task.pairs = rotary_dim / 2;
  task.round_each_step = Rounding{args.rounding} == Rounding::each_step;
  const bool valid =
      check.option<Pairing>("pairing", args.pairing) && check.option<Table>("table", args.table) &&
      check.rounding(args.rounding, Rounding::each_step) &&
      check_rotary_dim(check, "rotary_dim", rotary_dim, shape.last(), task.pairing) &&
      check_table(check, "cos", args.cos, args, task.pairs) &&
      check_table(check, "sin", args.sin, args, task.pairs) &&
      check_out(check, args.out, shape, task) && check_ids(check, args) && check.disjoint();
  if (!valid) return false;

  core::TableAngles& tables = task.tables.emplace();
  tables.layout = Table{args.table};
  tables.entries = args.cos->shape[0];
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

bool lower(Checker& check, const mortar_rope_rotate_args& args, core::HeadTask& task) {
  const bool shift = args.shift != 0;
  if (shift) check.rename(task.transposed ? "shift_backward" : "shift");
  const char* name = task.transposed ? "dy" : "x";
  Positions positions;
  const bool valid =
      check.given("rope", args.rope) && check.option<Layout>("layout", args.layout) &&
      check.rounding(args.rounding, Rounding::each_step) &&
      check_heads(check, name, args.x, kLayouts[args.layout], *args.rope) &&
      positions.read(check, shift ? "delta" : "positions", args.positions, *args.rope) &&
      positions.align(check, name, *args.x, kLayouts[args.layout]) &&
      check_out(check, args.out, Shape::of(*args.x), task) && check.disjoint();
  if (!valid) return false;

  const mortar_rope& rope = *args.rope;
  task.pairing = shift && rope.pairing == Pairing::interleave_half ? Pairing::half : rope.pairing;
  task.pairs = rope.pairs();
  task.round_each_step = Rounding{args.rounding} == Rounding::each_step;
  core::PositionAngles& angles = task.positions.emplace();
  Lowering lowering(task.grid, Shape::of(*args.x), args.x->rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(task.out, args.out);
  positions.bind(lowering, rope, angles);
  if (shift) angles.gain = 1;
  lowering.merge_rows();
  lowering.move_heads_last({&angles.positions});
  return true;
}

bool lower(Checker& check, const mortar_rope_tables_args& args, core::TablesTask& task) {
  Positions positions;
  if (!check.given("rope", args.rope) || !check.option<Table>("table", args.table) ||
      !positions.read(check, "positions", args.positions, *args.rope)) {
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
  positions.bind(lowering, *args.rope, task.angles);
  lowering.merge_rows();
  return true;
}

}  // namespace mortar::ops
