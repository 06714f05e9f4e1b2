#include "core/stats.h"

#include <cinttypes>

#include "ops/ops.h"

namespace mortar::ops {
namespace {

// Null for what is no tag.
const char* kind_name(float tag) {
  for (int32_t kind = 0; kind < std::ssize(detail::kWords<StatsKind>); ++kind) {
    if (tag == core::tag_of(StatsKind{kind})) return word(StatsKind{kind});
  }
  return nullptr;
}

template <class Visit>
bool all_tags(const Checker& check, mortar_tensor stats, const Visit& visit) {
  --stats.rank;
  return !check.sees_values() || all_elements(stats, [&](const std::byte* address) {
    return visit(core::read<float>(address));
  });
}

bool refuse_tag(Checker& check, const char* name, const char* kind, float tag) {
  const char* got = kind_name(tag);
  return check.fail(
      Status::invalid_argument, "%s must be %s statistics, got %s%s", name, kind,
      got != nullptr ? got : "numbers that partial_stats and combine_stats never write",
      got != nullptr ? " statistics" : "");
}

bool lower_range(Checker& check, const mortar_partial_stats_args& args, Lowering& lowering,
                 core::RowTask& task) {
  const Shape shape = Shape::of(*args.x);
  const mortar_dtype rounded_to = args.out_dtype != 0 ? args.out_dtype : args.x->dtype;
  if (!check.dtype("out_dtype", rounded_to, kFloats) ||
      !check.beside("smooth", args.smooth, shape)) {
    return false;
  }
  core::QuantStage& quant = task.quant.emplace();
  quant.input_dtype = DType{rounded_to};
  quant.group_size = shape.last();
  lowering.bind(quant.smooth, args.smooth);
  lowering.bind_records(quant.split.partial, args.out);
  return true;
}

// Each kind has options of its own.
bool check_options(Checker& check, const mortar_partial_stats_args& args, int axis) {
  const auto kind = StatsKind{args.kind};
  const auto only_for = [&](StatsKind owner, const char* names, bool given) {
    return !given || kind == owner ||
           check.fail(Status::invalid_argument, "%s must go with kind %s, got %s", names,
                      word(owner), word(kind));
  };
  return only_for(StatsKind::range, "smooth and out_dtype",
                  args.smooth != nullptr || args.out_dtype != 0) &&
         only_for(StatsKind::softmax, "scale, softcap, targets and first_column",
                  args.scale != nullptr || args.softcap != nullptr || args.targets != nullptr ||
                      args.first_column != 0) &&
         (axis == args.x->rank - 1 || (kind != StatsKind::range && kind != StatsKind::softmax) ||
          check.fail(Status::unsupported, "axis must be the last for a %s, got %d", word(kind),
                     *args.axis));
}

}  // namespace

bool check_stats(Checker& check, const mortar_tensor* stats, StatsKind kind, const Shape& rows) {
  return stats == nullptr || (check.input("stats", stats, kF32) &&
                              check.shape("stats", stats, rows.followed_by(MORTAR_STATS_WIDTH)) &&
                              all_tags(check, *stats, [&](float tag) {
                                return tag == core::tag_of(kind) ||
                                       refuse_tag(check, "stats", word(kind), tag);
                              }));
}

bool lower(Checker& check, const mortar_partial_stats_args& args, PartialStats& stats) {
  int32_t axis = args.axis != nullptr ? *args.axis : -1;
  if (!check.option<StatsKind>("kind", args.kind) || !check.rows("x", args.x, kFloats, axis)) {
    return false;
  }
  const Shape shape = Shape::of(*args.x);
  if (axis < 0) axis += shape.rank;
  if (!check.given("out", args.out) ||
      !check.output("out", args.out, kF32, shape.first(axis).followed_by(MORTAR_STATS_WIDTH)) ||
      !check_options(check, args, axis)) {
    return false;
  }
  if (StatsKind{args.kind} == StatsKind::softmax)
    return lower_logit_stats(check, args, stats.softmax.emplace());
  core::RowTask& task = stats.others;
  Lowering lowering(task.grid, shape, axis);
  lowering.bind(task.x, args.x);
  if (StatsKind{args.kind} == StatsKind::range) {
    if (!lower_range(check, args, lowering, task)) return false;
  } else {
    core::NormStage& norm = task.norm.emplace();
    norm.kind = NormKind{args.kind};
    lowering.bind_records(norm.split.partial, args.out);
  }
  lowering.merge_rows();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_combine_stats_args& args, core::CombineTask& task) {
  if (!check.given("parts", args.parts) || !check.input("parts", args.parts, kF32)) return false;
  const mortar_tensor& parts = *args.parts;
  if (parts.rank < 2 || parts.shape[0] == 0 || parts.shape[parts.rank - 1] != MORTAR_STATS_WIDTH) {
    return check.fail(Status::invalid_shape,
                      "parts must be one or more statistics, with shape (parts, ..., %d), got %s",
                      MORTAR_STATS_WIDTH, ShapeText(parts).c_str());
  }
  const mortar_tensor first = without_first_axis(parts);
  const Shape shape = Shape::of(first);
  float common = 0;
  const auto of_one_kind = [&](float tag) {
    if (common == 0 && kind_name(tag) != nullptr) common = tag;
    return tag == 0 || tag == common ||
           refuse_tag(check, "parts", common != 0 ? kind_name(common) : "partial", tag);
  };
  const bool valid = check.given("out", args.out) && check.output("out", args.out, kF32, shape) &&
                     check.disjoint() && all_tags(check, parts, of_one_kind);
  if (!valid) return false;

  task.count = parts.shape[0];
  task.part_stride = task.count > 1 ? parts.strides[0] * size_of(DType::f32) : 0;
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind_records(task.parts, &first);
  lowering.bind_records(task.out, args.out);
  lowering.merge_rows();
  return true;
}

}  // namespace mortar::ops
