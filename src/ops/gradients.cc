#include "ops/gradients.h"

#include "ops/ops.h"
#include "ops/positions.h"

namespace mortar::ops {
namespace {

// So that the size of the workspace can't overflow.
constexpr int64_t kMaxSums = int64_t{1} << 48;

// For the gradients of two operands whose rows, from `axis` on, were broadcast to `whole`. It
// orders the task's rows to suit, so every view must have been bound. `summed` gets the gradients'
// shape.
bool lower_sums(Checker& check, std::array<Named, 2> gradients, const Shape& whole, int axis,
                Lowering& lowering, core::ColumnSums& sums, Shape* summed = nullptr) {
  const Named first = gradients[gradients[0].tensor != nullptr ? 0 : 1];
  if (first.tensor == nullptr) return true;
  if (first.tensor->rank < 0 || first.tensor->rank > MORTAR_MAX_RANK) {
    return check.input(first.name, first.tensor, kFloats);
  }
  for (const Named& each : gradients) {
    if (!check.output(each.name, each.tensor, kFloats, Shape::of(*first.tensor))) return false;
  }
  if (!check.broadcasts(first.name, first.tensor, whole)) return false;
  const Shape shape = Shape::of(*first.tensor).padded_to(whole.rank);
  if (!std::equal(&shape.sizes[axis], shape.sizes.data() + shape.rank, &whole.sizes[axis])) {
    return check.fail(Status::invalid_shape, "%s must have the whole rows of shape %s, got %s",
                      first.name, ShapeText(whole).c_str(), ShapeText(*first.tensor).c_str());
  }
  Lowering own(sums.grid, shape, axis);
  if (sums.grid.rows.count > kMaxSums) {
    return check.fail(Status::overflow, "%s must have at most 2^48 rows, got shape %s", first.name,
                      ShapeText(*first.tensor).c_str());
  }
  own.bind(sums.out[0], gradients[0].tensor);
  own.bind(sums.out[1], gradients[1].tensor);
  own.merge_rows();
  sums.summed_rows = 1;
  for (int i = 0; i < axis; ++i) sums.summed_rows *= shape.sizes[i] == 1 ? whole.sizes[i] : 1;
  lowering.move_summed_last(shape);
  if (summed != nullptr) *summed = shape;
  return true;
}

bool check_split(Checker& check, const mortar_norm_backward_args& args, const Shape& rows) {
  const bool split = args.stats != nullptr;
  const bool needs_sums = split && (args.dx != nullptr || args.dresidual != nullptr ||
                                    (args.dgate != nullptr && args.gate_first != 0));
  return check_stats(check, args.stats, core::stats_kind(NormKind{args.kind}), rows) &&
         check.goes_with({"row_sums", args.row_sums}, "stats", split) &&
         check.goes_with({"row_sums_out", args.row_sums_out}, "stats", split) &&
         (!needs_sums || check.given("row_sums", args.row_sums)) &&
         check.input("row_sums", args.row_sums, kF32) &&
         check.shape("row_sums", args.row_sums, rows.followed_by(2)) &&
         check.output("row_sums_out", args.row_sums_out, kF32, rows.followed_by(2));
}

// The operands of q or of k.
struct HeadGradient {
  Named dy;
  Named x;
  Named weight;
  Named dx;
  Named dweight;
};

bool lower_heads(Checker& check, const mortar_qk_norm_rope_backward_args& args,
                 const Positions& positions, const HeadGradient& given,
                 std::optional<core::HeadTask>& alone,
                 std::optional<core::NormGradientTask>& normed) {
  if (given.dx.tensor == nullptr && given.dweight.tensor == nullptr) return true;
  const LayoutFacts& layout = kLayouts[args.layout];
  const mortar_tensor x = in_bshd(*given.x.tensor, layout);
  const Shape shape = Shape::of(x);
  const Shape per_head{2, {x.shape[kHeadAxis], x.shape[kColumnAxis]}};
  const bool valid =
      check.given(given.dy.name, given.dy.tensor) &&
      check.like(given.dy.name, given.dy.tensor, Shape::of(*given.x.tensor)) &&
      check.output(given.dx.name, given.dx.tensor, kFloats, Shape::of(*given.x.tensor)) &&
      check.goes_with(given.weight, "the norm", args.norm != 0) &&
      check.goes_with(given.dweight, "the norm", args.norm != 0) &&
      check.beside(given.weight.name, given.weight.tensor, per_head);
  if (!valid) return false;

  const mortar_tensor dy = in_bshd(*given.dy.tensor, layout);
  const mortar_tensor dx = given.dx.tensor != nullptr
                               ? in_bshd(*given.dx.tensor, layout)
                               : mortar_contiguous(nullptr, x.dtype, x.rank, x.shape);
  core::HeadTask& rotation = args.norm != 0 ? normed.emplace().rotation.emplace() : alone.emplace();
  rotation.pairing = args.rope->pairing;
  rotation.pairs = args.rope->pairs();
  rotation.transposed = true;
  rotation.read_back = args.norm != 0;
  Lowering rotating(rotation.grid, shape, kColumnAxis);
  rotating.bind(rotation.x, &dy);
  rotating.bind(rotation.out, &dx);
  positions.bind(rotating, *args.rope, rotation.positions.emplace());
  if (args.norm == 0) return true;

  core::NormGradientTask& task = *normed;
  task.norm = {.kind = NormKind::rms, .eps = args.eps, .weight_offset = args.weight_offset};
  Lowering lowering(task.grid, shape, kColumnAxis);
  lowering.bind(task.dy, &dx);
  lowering.bind(task.x, &x);
  lowering.bind(task.norm.weight, given.weight.tensor);
  lowering.bind(task.dx, given.dx.tensor != nullptr ? &dx : nullptr);
  Shape summed = Shape{}.padded_to(shape.rank);
  if (!lower_sums(check, {given.dweight}, shape, kColumnAxis, lowering, task.sums, &summed) ||
      !check.broadcasts(given.dweight.name, given.dweight.tensor, per_head)) {
    return false;
  }
  lowering.merge_rows();
  if (summed.sizes[kHeadAxis] != 1) {
    rotating.move_summed_last(summed);
    rotating.append_unit_axis();
  }
  return true;
}

}  // namespace

bool lower(Checker& check, const mortar_norm_backward_args& args, Backward& backward) {
  int32_t axis = args.axis != nullptr ? *args.axis : -1;
  if (!check.option<NormKind>("kind", args.kind) || !check.rows("x", args.x, kFloats, axis)) {
    return false;
  }
  const Shape shape = Shape::of(*args.x);
  if (axis < 0) axis += shape.rank;
  const bool valid =
      check.not_negative("eps", args.eps) && check.finite("weight_offset", args.weight_offset) &&
      check.given("dy", args.dy) && check.like("dy", args.dy, shape) &&
      check.like("dsum", args.dsum, shape) && check.beside("weight", args.weight, shape) &&
      check.beside("bias", args.bias, shape) &&
      check.goes_with({"dgate", args.dgate}, "gate", args.gate != nullptr) &&
      check.output("dgate", args.dgate, kFloats, shape) &&
      check.output("dx", args.dx, kFloats, shape) &&
      check.output("dresidual", args.dresidual, kFloats, shape) &&
      check_split(check, args, shape.first(axis));
  if (!valid) return false;

  core::NormGradientTask& task = backward.norms[0].emplace();
  task.norm = {.kind = NormKind{args.kind}, .eps = args.eps, .weight_offset = args.weight_offset};
  Lowering lowering(task.grid, shape, axis);
  if (!lower_gate(check, {args.gate, args.gate_kind, args.gate_first}, task.norm.kind,
                  args.dsum != nullptr || args.dresidual != nullptr, shape, lowering, task.gate)) {
    return false;
  }
  lowering.bind(task.dy, args.dy);
  lowering.bind(task.x, args.x);
  lowering.bind(task.norm.weight, args.weight);
  if (task.gate && !task.gate->first) lowering.bind(task.norm.bias, args.bias);
  lowering.bind(task.dgate, args.dgate);
  lowering.bind(task.dsum, args.dsum);
  lowering.bind(task.dx, args.dx);
  lowering.bind(task.dx ? task.dresidual : task.dx, args.dresidual);
  lowering.bind_records(task.norm.split.combined, args.stats);
  lowering.bind_records(task.row_sums, args.row_sums);
  lowering.bind_records(task.row_sums_out, args.row_sums_out);
  if (!lower_sums(check, {Named{"dweight", args.dweight}, {"dbias", args.dbias}}, shape, axis,
                  lowering, task.sums)) {
    return false;
  }
  lowering.merge_rows();
  if (!task.dx && !task.dgate && !task.sums && !task.row_sums_out) backward.norms[0].reset();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_add_backward_args& args, Backward& backward) {
  if (!check.rows("x", args.x, kFloats)) return false;
  const Shape shape = Shape::of(*args.x);
  const bool valid = check.given("dy", args.dy) && check.like("dy", args.dy, shape) &&
                     check.given("x_scale", args.x_scale) &&
                     check.beside("x_scale", args.x_scale, shape) &&
                     check.output("dx", args.dx, kFloats, shape);
  if (!valid) return false;

  core::AddGradientTask& task = backward.add.emplace();
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.dy, args.dy);
  lowering.bind(task.x, args.x);
  lowering.bind(task.x_scale, args.x_scale);
  lowering.bind(task.dx, args.dx);
  if (!lower_sums(check, {Named{"dx_scale", args.dx_scale}}, shape, shape.rank - 1, lowering,
                  task.sums))
    return false;
  lowering.merge_rows();
  if (!task.dx && !task.sums) backward.add.reset();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_apply_rope_backward_args& args, Backward& backward) {
  const mortar_apply_rope_args forward{.x = args.dy,
                                       .cos = args.cos,
                                       .sin = args.sin,
                                       .position_ids = args.position_ids,
                                       .rotary_dim = args.rotary_dim,
                                       .pairing = args.pairing,
                                       .table = args.table,
                                       .out = args.dx};
  core::HeadTask& rotation = backward.rotations[0].emplace();
  rotation.transposed = true;
  if (!lower(check, forward, rotation)) return false;
  if (args.dcos == nullptr && args.dsin == nullptr) return true;

  const Shape shape = Shape::of(*args.dy);
  if (!check.given("x", args.x) || !check.like("x", args.x, shape)) return false;
  core::TableGradientTask& task = backward.tables.emplace();
  task.pairing = rotation.pairing;
  task.pairs = rotation.pairs;
  task.layout = Table{args.table};
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.dy, args.dy);
  lowering.bind(task.x, args.x);
  const Shape entries = shape.leading().followed_by(Shape::of(*args.cos).last());
  if (!lower_sums(check, {Named{"dcos", args.dcos}, {"dsin", args.dsin}}, entries, shape.rank - 1,
                  lowering, task.sums)) {
    return false;
  }
  lowering.merge_rows();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_rope_backward_args& args, Backward& backward) {
  const mortar_rope_rotate_args forward{.rope = args.rope,
                                        .x = args.dy,
                                        .positions = args.positions,
                                        .layout = args.layout,
                                        .shift = args.shift,
                                        .out = args.dx};
  core::HeadTask& rotation = backward.rotations[0].emplace();
  rotation.transposed = true;
  return lower(check, forward, rotation);
}

bool lower(Checker& check, const mortar_qk_norm_rope_backward_args& args, Backward& backward) {
  if (!check.given("rope", args.rope) || !check.option<Layout>("layout", args.layout)) return false;
  const LayoutFacts& layout = kLayouts[args.layout];
  Positions positions;
  const bool valid = check.option("norm", args.norm, 1) && check.not_negative("eps", args.eps) &&
                     check.finite("weight_offset", args.weight_offset) &&
                     check_heads(check, "q", args.q, layout, *args.rope) &&
                     check_heads(check, "k", args.k, layout, *args.rope) &&
                     check_tokens(check, {"k", args.k}, {"q", args.q}, layout) &&
                     positions.read(check, "positions", args.positions, *args.rope) &&
                     positions.align(check, "q", *args.q, layout);
  if (!valid) return false;
  positions.tokens = in_bshd(positions.tokens, layout);
  const HeadGradient q{{"dq_out", args.dq_out},
                       {"q", args.q},
                       {"q_weight", args.q_weight},
                       {"dq", args.dq},
                       {"dq_weight", args.dq_weight}};
  const HeadGradient k{{"dk_out", args.dk_out},
                       {"k", args.k},
                       {"k_weight", args.k_weight},
                       {"dk", args.dk},
                       {"dk_weight", args.dk_weight}};
  return lower_heads(check, args, positions, q, backward.rotations[0], backward.norms[0]) &&
         lower_heads(check, args, positions, k, backward.rotations[1], backward.norms[1]) &&
         check.disjoint();
}

}  // namespace mortar::ops
